import tracemalloc
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncredit.envs.snapshot import TaskFile, split
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.seeds import derive_seed

TASKS = [Task(str(number), stratum="abc"[number % 3]) for number in range(30)]


def test_new_data_never_moves_a_task_across_the_split():
    training, held_out = split(TASKS[:20], 0.3)
    more_training, more_held_out = split(TASKS[::-1], 0.3)
    assert training and all(task in more_training for task in training)
    assert held_out and all(task in more_held_out for task in held_out)


def test_the_split_is_the_same_in_every_release():
    assert [task.key for task in split(TASKS, 0.2)[1]] == ["5", "19", "7", "27", "18", "10", "0"]


@pytest.mark.parametrize("data", [{1: "x"}, {"goal": (1, 2)}, {"seen": {1}}])
def test_data_that_a_snapshot_would_change_is_refused(data):
    with pytest.raises(TurncreditError, match="task 'a' must hold only JSON values"):
        split([Task("a", data)], 0.2)


def test_a_repeated_key_is_refused():
    with pytest.raises(TurncreditError, match="two tasks have the key '3'"):
        split([*TASKS, Task("3")], 0.2)


@given(st.integers(0, 99), st.integers(0, 70))
def test_a_stream_resumes_from_its_position_and_meets_each_task_once_an_epoch(seed, position):
    straight = TaskStream(TASKS, seed).take(90)
    assert TaskStream(TASKS, seed, position).take(90 - position) == straight[position:]
    assert sorted(straight[30:60], key=lambda task: int(task.key)) == TASKS
    assert straight[:30] != straight[30:60]
    assert all({task.stratum for task in straight[start : start + 3]} == set("abc") for start in range(0, 90, 3))


def plain_epoch(tasks, random):
    """The order as it was first released, which a half-finished run must resume in."""
    strata, placed = {}, []
    for task in random.sample(tasks, len(tasks)):
        strata.setdefault(task.stratum, []).append(task)
    for members in strata.values():
        offset = random.random()
        placed += [((index + offset) / len(members), task) for index, task in enumerate(members)]
    return [task for _, task in sorted(placed, key=lambda pair: pair[0])]


@given(st.lists(st.sampled_from(["", "a", 'b"stratum": "a', "é"]), min_size=1, max_size=40), st.integers(0, 99))
def test_tasks_on_disk_come_in_the_plain_order(strata, seed):
    stored = split([Task(str(key), {"stratum": "x"}, stratum) for key, stratum in enumerate(strata)], 0)[0]
    expected = [task for epoch in range(2) for task in plain_epoch(list(stored), Random(derive_seed(seed, epoch)))]
    assert TaskStream(stored, seed).take(2 * len(strata)) == expected


def test_tasks_that_share_a_field_stay_on_one_side():
    tasks = [Task(str(number), {"customer": number % 20}) for number in range(100)]
    training, held_out = ({task.data["customer"] for task in side} for side in split(tasks, 0.3, "customer"))
    assert training and held_out and not training & held_out
    with pytest.raises(TurncreditError, match="task 'x' has no 'customer' to split by"):
        split([*tasks, Task("x")], 0.3, "customer")


def test_a_snapshot_is_read_back_even_once_it_is_deleted(tmp_path):
    tasks = split([Task("a", {"text": "é\n\u2028"}, "s", "tasks.csv, line 2"), *TASKS], 0)[0]
    tasks.write(tmp_path / "snapshot")
    assert b"line 2" not in (tmp_path / "snapshot").read_bytes()
    opened = TaskFile.open(tmp_path / "snapshot")
    (tmp_path / "snapshot").unlink()
    assert list(opened) == list(tasks) and list(opened[1::7]) == list(tasks)[1::7]


def test_memory_does_not_grow_with_the_size_of_the_tasks():
    tracemalloc.start()
    training, _ = split((Task(str(number), {"text": "x" * 20_000}) for number in range(2000)), 0.1)
    TaskStream(training, 0).take(8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000  # of 40 MB


def test_the_first_held_out_tasks_come_from_every_held_out_family():
    held_out = split([Task(str(number), {"customer": number % 20}) for number in range(2000)], 0.3, "customer")[1]
    assert {task.data["customer"] for task in held_out[:60]} == {task.data["customer"] for task in held_out}
