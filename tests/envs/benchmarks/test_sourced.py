"""FTRL and ToolHop."""

import json

import pytest

from playing import Played, heard, write_rows
from turncredit.envs import Call
from turncredit.stages.probe import invent

SOURCE = "def size(city):\n    return {'people': {'Oslo': 709037, 'Bern': 134794, 'Both': '709037 134794'}[city]}"
SCHEMA = {"name": "size", "description": "People.", "parameters": {"type": "object", "properties": {"city": {}}}}


def size(*cities):
    return [Call("size", {"city": city}) for city in cities]


@pytest.mark.parametrize(
    ("calls", "precision", "recall", "f1"),
    [
        ([], 1, 0, 0),
        (size("Oslo", "Bern"), 1, 1, 1),
        (size("Oslo", "Oslo"), 1 / 2, 1 / 2, 2 / 4),
        (size("Both"), 1, 1 / 2, 2 / 3),
        ([*size("Oslo", "134794", "Bern"), Call("other")], 2 / 4, 1, 4 / 6),
    ],
)
def test_ftrl_s_metrics_match_cases_worked_by_hand(tmp_path, calls, precision, recall, f1):
    row = {"messages": [{"role": "user", "content": "Which is larger?"}], "answer": "Oslo"}
    row |= {"tools": json.dumps([{"type": "function", "function": SCHEMA}]), "codes": json.dumps({"size": SOURCE})}
    row |= {"unsolved_set": json.dumps({"size": ["709,037", "134,794"]})}
    episode = Played("ftrl", write_rows(tmp_path / "t", [row]))(*[calls] * bool(calls), "It is OSLO.")
    assert episode.metrics == pytest.approx(
        {"solve_p": precision, "solve_r": recall, "solve_f1": f1, "answer_match": 1}
    )
    assert (episode.reward, episode.success) == (pytest.approx(f1), recall == 1)


def test_every_tool_of_the_real_ftrl_tasks_runs(public_data):
    played = Played("ftrl", public_data / "ftrl_test_half.parquet")
    episodes = played.all([(task, [[invent(tool, task) for tool in task.data["tools"]]]) for task in played.tasks])
    results = [text for episode in episodes for text in heard(episode)]
    assert len(episodes) == 100 and not any(episode.error for episode in episodes)
    # Some raise at made-up arguments. None may fail to load, or meet the sandbox.
    assert not [
        text
        for text in results
        if text.startswith(("Error: it ", "Error: Permission", "Error: Module", "Error: Syntax"))
    ]
    print(len(results), sum(text.startswith("Error: ") for text in results))
    assert sum(not text.startswith("Error: ") for text in results) > 0.8 * len(results)


@pytest.mark.parametrize(
    ("gold", "reply", "right", "accepted"),
    [
        (709037, "It has <answer>709037</answer> people.", True, 1),
        (709037, "<answer>1709037</answer>", False, 1),
        (7, "", False, 0),
        ("Ada Lovelace", "<answer>ada lovelace, of course</answer>", True, 1),
        ("Ada Lovelace", "Not Ada Lovelace: <answer>Byron</answer>", False, 0),
    ],
)
def test_toolhop_rewards_only_the_final_answer(tmp_path, gold, reply, right, accepted):
    row = {"id": 0, "question": "How many?", "answer": gold, "sub_task": {"How many?": gold}}
    row |= {"tools": {"How many?": SCHEMA}, "functions": [f"{SOURCE}\n\n# Example usage\nprint(size('Nowhere'))"]}
    (tmp_path / "ToolHop.json").write_text(json.dumps([row], indent=4))
    episode = Played("toolhop", tmp_path / "ToolHop.json")(size("Oslo"), reply)
    assert heard(episode) == ['{"people": 709037}']
    assert (episode.success, episode.metrics["answer_correctness"]) == (right, accepted)
