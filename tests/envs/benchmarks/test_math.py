import json

import pytest

from playing import Played, heard, write_rows


def problem(tmp_path, answer, **options):
    row = {"problem": "Solve it.", "solution": "So.", "answer": answer, "level": 3, "unique_id": "test/algebra/1.json"}
    return Played("math", write_rows(tmp_path / "test.jsonl", [row]), options=options)


def test_every_gsm8k_reference_passes_and_no_altered_one_does(public_data):
    played = Played("math", public_data / "gsm8k_test.jsonl", options={"attempts": 1})
    rows = map(json.loads, (public_data / "gsm8k_test.jsonl").read_text().splitlines())
    references = {row["question"]: row["answer"] for row in rows}
    right = [(task, [references[task.data["prompt"]]]) for task in played.tasks]
    assert sum(episode.success for episode in played.all(right)) == 1319

    def altered(number, text):
        working, _, result = text.rpartition("#### ")
        value = int(result.replace(",", ""))
        return f"{working}#### {[value + 1, value * 10, -value, value + 0.5][number % 4]}"

    wrong = played.all([(task, [altered(number, text)]) for number, (task, (text,)) in enumerate(right)])
    assert [episode.reward for episode in wrong] == [0] * 1319


@pytest.mark.parametrize(
    ("gold", "reply", "right"),
    [
        (r"\frac{3}{4}", r"So it is \boxed{0.75}.", True),
        (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(3, \pi/2)}", True),
        (r"2\sqrt{3}", r"$\boxed{\sqrt{12}}$", True),
        (r"\text{Evelyn}", r"\boxed{\text{Evelyn}}", True),
        (1200, "She earns $1,200 in all.", True),
        ("5", r"\boxed{4}. Wait, no: \boxed{\frac{10}{2}}", True),
        ("5", r"The final answer is $5$. I hope it is correct. \boxed{3}", False),
        ("5", r"\boxed{4, 5}", False),
        ("5", "", False),
    ],
)
def test_answers_are_compared_as_mathematics(tmp_path, gold, reply, right):
    assert problem(tmp_path, gold)(reply).success == right


def test_each_attempt_is_scored_and_the_best_counts(tmp_path):
    episode = problem(tmp_path, "5")("4", "5", "6")
    assert [turn.score for turn in episode.turns] == [0, 1] and heard(episode) == ["That is not right. Try again."]
    episode = problem(tmp_path, "5", stop_when_solved=False)("5", "5", "6", "5")
    assert [turn.score for turn in episode.turns] == [1, 1, 0] and episode.success
    assert episode.metrics == {"first_turn_success": 1, "last_turn_success": 0}
