"""`turncredit evaluate` and `turncredit replay`."""

import json
from collections import Counter

import pytest

from playing import completion, serving, write_rows
from runs import begin, finish
from toy_envs import settings
from turncredit.cli import main
from turncredit.episodes.files import read_forest


@pytest.fixture
def command(capsys, tmp_path):
    """On ten Notebook tasks, whose answer is 42."""
    tasks = write_rows(
        tmp_path / "tasks", [{"key": key, "requests": [str(key)], "stratum": key % 2} for key in range(10)]
    )

    def command(name, *arguments):
        env = f"--set=env={{name: 'toy_envs:Notebook', data: {tasks}}}"
        status = main([name, "demo", env, *map(str, arguments)])
        return status, *capsys.readouterr()

    return command


def test_an_endpoint_is_shown_the_tools_and_their_results_and_is_scored(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNCREDIT_ENDPOINT_KEY", "marker-endpoint-key")
    monkeypatch.setenv("OPENAI_API_KEY", "marker-for-another-service")
    requests, seeds = [], Counter()

    def model(route, body, headers):
        """Task n is right on n of its first four samples."""
        requests.append((route, headers["Authorization"], body))
        task = int(body["messages"][1]["content"])
        if len(body["messages"]) == 2:
            return completion("Let me add.", [("add", '{"a": 41}'), ("add", '{"a": ')])
        seeds[task] += 1
        return completion("<think>42?</think> 42" if seeds[task] <= task else "41")

    with serving(model) as url:
        options = "--all", "--samples=4", "--model=m", f"--url={url}/v1", "--set=evaluate.requests=1"
        status, output, _ = command("evaluate", *options, "--out", tmp_path / "out")
    card = json.loads((tmp_path / "out" / "evaluation.json").read_text())
    assert status == 0 and "pass@4" in output and "10 tasks of toy_envs:Notebook, 4 times each" in output
    assert {k: each["mean"] for k, each in card["pass_at"].items()} == pytest.approx(
        {"1": (0 + 1 + 2 + 3 + 6 * 4) / 40, "2": (0 + 1 / 2 + 5 / 6 + 7) / 10, "4": 0.9}
    )
    assert card["per_episode"] == {"turns": 2, "calls": 2, "prompt_tokens": 200, "reply_tokens": 14}
    assert card["valid_calls"] == 0.5 and card["strata"]["0"]["mean"] == 0.7 and card["seconds"]["p50"] > 0
    route, key, body = requests[1]
    assert (route, key, body["temperature"]) == ("/v1/chat/completions", "Bearer marker-endpoint-key", 1)
    assert [tool["function"]["name"] for tool in body["tools"]] == ["note", "add", "trouble"]
    called, *results = body["messages"][2:]
    assert [each["tool_call_id"] for each in results] == [each["id"] for each in called["tool_calls"]]
    assert [each["content"] for each in results] == ['{"sum": 42}', "Error: the call is not well formed"]
    assert len({body["seed"] for *_, body in requests}) == 40
    assert len(list(read_forest(tmp_path / "out" / "episodes.jsonl.gz").episodes())) == 40
    assert "already holds" in command("evaluate", *options, "--out", tmp_path / "out")[2]


def test_errors_count_as_failures_and_limits_are_named(command):
    def model(_, body, __):
        task = int(body["messages"][1]["content"])
        special = {0: (500, "down"), 1: completion("crash"), 2: (400, "This model's maximum context length is 9")}
        return special.get(task) or completion("42", finish="length") if task < 4 else completion("42" * (task < 9))

    with serving(model) as url:
        output = command("evaluate", "--all", "--model=m", f"--url={url}", "--set=sampler.retries=0")[1]
    assert "0.600 (0.313 to 0.832)" in output and "2, counted as failures" in output
    assert "1 by rollout.max_reply_tokens, 1 by rollout.max_context_tokens" in output


def test_a_refused_key_stops_it_at_once(command):
    with serving(lambda *_: (401, "no")) as url:
        status, output, error = command("evaluate", "--model=m", f"--url={url}")
    assert (status, output) == (1, "") and "check TURNCREDIT_ENDPOINT_KEY" in error


def test_a_registered_model_scores_as_it_did_in_its_run_and_trained_tasks_are_flagged(
    tiny_folder, tmp_path, monkeypatch, capsys
):
    changes = {"env__name": "toy_envs:Graded", "evaluate__temperature": 1}
    summary = finish(begin(tmp_path, tiny_folder, **changes))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")

    def card(*options):
        capsys.readouterr()
        sets = (f"--set={each}" for each in settings(tiny_folder, **changes))
        assert main(["evaluate", "demo", *sets, "--json", "--model", summary["registered"], *options]) == 0
        return json.loads(capsys.readouterr().out)

    held_out = card()
    assert (held_out["success"]["mean"], held_out["tasks"]) == (summary["final"]["success"], summary["final"]["n"])
    assert held_out["trained_on"] == 0 and card("--all")["trained_on"] == 40 - held_out["tasks"]


def test_replay_prints_a_line_for_each_episode_in_order(command, tmp_path):
    add = {"name": "add", "arguments": '{"a": 1}'}
    rows = [{"task": 3, "turns": [[add], "42"]}, {"task": "1", "turns": [[add], []]}, {"task": 1, "turns": ["crash"]}]
    status, output, _ = command("replay", write_rows(tmp_path / "episodes", rows))
    good, bad, broken = map(json.loads, output.splitlines())
    assert (good, bad) == (
        {"task": "3", "success": True, "reward": 1.0},
        {"task": "1", "success": False, "reward": 0.0},
    )
    assert status == 1 and broken["reward"] is None and "the scorer crashed" in broken["error"]


@pytest.mark.parametrize(
    ("row", "error"),
    [
        ({"task": "x", "turns": []}, "line 2: toy_envs:Notebook has no task 'x'"),
        ({"task": 1, "turns": [[{}]]}, "line 2: turns.0"),
    ],
)
def test_replay_names_a_bad_line_before_it_plays_any(command, tmp_path, row, error):
    status, output, message = command("replay", write_rows(tmp_path / "episodes", [{"task": 1, "turns": []}, row]))
    assert (status, output) == (1, "") and error in message
