import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncredit.envs.tasks import TaskStream, read_tasks, split, write_snapshot
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError

TASKS = [Task(str(number), stratum="abc"[number % 3]) for number in range(30)]


def test_new_data_never_moves_a_task_across_the_split():
    training, held_out = split(TASKS[:20], 0.3)
    more_training, more_held_out = split(TASKS[::-1], 0.3)
    assert training and all(task in more_training for task in training)
    assert held_out and all(task in more_held_out for task in held_out)


def test_the_split_is_the_same_in_every_release():
    assert [task.key for task in split(TASKS, 0.2)[1]] == ["5", "19", "7", "27", "18", "10", "0"]


@pytest.mark.parametrize("data", [{1: "x"}, {"goal": (1, 2)}, {"seen": {1}}])
def test_data_that_a_snapshot_would_change_is_refused(tmp_path, data):
    with pytest.raises(TurncreditError, match="task 'a' must hold only JSON values"):
        write_snapshot([Task("a", data)], tmp_path / "snapshot")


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


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = '{"key": 1, "city": "Łódź\u2028"}\n\n{"key": "b", "stratum": 0}'
    (tmp_path / "tasks").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert list(read_tasks(tmp_path / "tasks")) == [Task("1", {"city": "Łódź\u2028"}), Task("b", {}, "0")]


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b'{"key": 1}\n{"key": ', "line 2 is not a whole JSON object"),
        (b'{"id": 1}', 'line 1 must be an object whose "key"'),
        (b"[" * 100_000, "line 1 is not a whole JSON object"),
        (b"x" * 17_000_000, "line 1 is over the limit"),
        ('{"key": "é"}'.encode("utf-16"), "is not UTF-8"),
    ],
    ids=["cut", "no-key", "deep", "long", "utf-16"],
)
def test_a_bad_file_is_refused_by_its_line(tmp_path, data, error):
    (tmp_path / "tasks").write_bytes(data)
    with pytest.raises(TurncreditError, match=error):
        list(read_tasks(tmp_path / "tasks"))
