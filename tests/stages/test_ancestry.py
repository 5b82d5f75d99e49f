import pytest

from turncredit.envs.columns import content_key
from turncredit.envs.snapshot import split
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.stages.ancestry import marks_of, read_marks, unseen, write_marks

NONE = marks_of([])


def keyless(**more):
    rows = ({"prompt": f"Question {number}?", "answer": number} | more for number in range(200))
    return split((Task(content_key(Task("", row)), row) for row in rows), 0.2)


def test_an_export_with_a_new_column_brings_no_trained_task_into_the_evaluation(tmp_path):
    (trained, _), (_, offered) = keyless(), keyless(exported="today")
    write_marks(marks_of(trained), tmp_path)
    kept = unseen(offered, read_marks(tmp_path), NONE)
    assert kept and not {task.data["prompt"] for task in kept} & {task.data["prompt"] for task in trained}


def test_many_copies_of_a_prompt_are_copies_and_equal_parameters_are_not():
    training, held_out = split([Task(str(number), {"prompt": f"{number % 10}?"}) for number in range(300)], 0.2)
    with pytest.raises(TurncreditError, match="every held-out task"):
        unseen(held_out, NONE, marks_of(training))
    for data in (lambda number: {"level": number % 10}, lambda number: {"prompt": "Help.", "order": number}):
        training, held_out = split([Task(str(number), data(number)) for number in range(300)], 0.2)
        assert len(unseen(held_out, NONE, marks_of(training))) == len(held_out)
