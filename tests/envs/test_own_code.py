"""Tools, rewards and scores that users write as plain functions."""

import json
import time

import pytest

from playing import Played, completion, heard, serving, write_rows
from turncredit.config import EnvConfig, config_text, differences, parse_config
from turncredit.envs import Call
from turncredit.errors import TurncreditError
from turncredit.kubeflow.client import config_inputs
from turncredit.stages.parts import make_driver
from turncredit.stages.sources import read_config

TOOLS = '''
from __future__ import annotations
import datetime, time
from turncredit.envs import Attempt, State, Task, tool

@tool
def note(day: datetime.date, state: State, task: Task, times: int = 1) -> list[str]:
    """Note a day. It costs ${{5}}."""
    state.setdefault("days", []).extend([f"{task.data['who']} {day.year}"] * times)
    return state["days"]

@tool
async def clock() -> float:
    """Tell the time."""
    return time.monotonic()

def _hidden(): ...

def score(attempt: Attempt):
    return len(attempt.state.get("days", []))

async def reward(attempt: Attempt):
    return len(attempt.calls) / 2 * (attempt.answer == "Done.")
'''
NOTE = [Call("note", {"day": "2027-01-02"})]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.py").write_text(TOOLS)
    write_rows(tmp_path / "tasks", [{"prompt": "Go.", "who": "Ann", "answer": ["1200", "a lot"]}])
    (tmp_path / "c.yaml").write_text("{model: m, env: {name: tools.py}}")
    return tmp_path


def test_functions_are_tools_with_state_of_their_own_episode(folder):
    played = Played("tools.py", "tasks")
    script = [NOTE, NOTE, [Call("_hidden"), Call("note", {"day": "2027-01-02", "state": {}})], "Done."]
    for episode in played.all([(played.tasks[0], script)] * 3):
        assert heard(episode)[:2] == ['["Ann 2027"]', '["Ann 2027", "Ann 2027"]']
        assert all(text.startswith("Error") for text in heard(episode)[2:])
        assert ([turn.score for turn in episode.turns], episode.reward, episode.success) == ([1, 2, 2, 2], 1, True)
    note, clock = (each["function"] for each in played.driver.environment.schemas)
    assert (list(note["parameters"]["properties"]), note["parameters"]["required"]) == (["day", "times"], ["day"])
    assert clock["description"] == "Tell the time." and played.driver.environment.forking == "never"


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("1,200.", True),
        ("1200.00", True),
        ("A  LOT", True),
        ("So <answer>1200</answer>", True),
        ("12000", False),
        ("1200 or 5", False),
    ],
)
def test_an_exact_match_ignores_only_spelling(folder, reply, right):
    assert Played("tools.py", "tasks", reward="exact")(reply).success == right


def test_a_reward_function_shapes_a_built_in_reward_and_leaves_success_alone(folder):
    (folder / "shaped.py").write_text("def reward(attempt):\n    return attempt.outcome.reward + len(attempt.steps)")
    episode = Played("orders", reward="shaped.py")("No.")
    assert (episode.reward, episode.success) == (1, False)


def test_a_file_travels_in_the_config_and_a_change_to_it_shows(folder):
    before, sent = read_config("c.yaml"), config_inputs("c.yaml", [])["config"]
    (folder / "tools.py").write_text(TOOLS + "# changed")
    (change,) = differences(before, read_config("c.yaml"))
    assert change.startswith("env.code.tools.py was") and len(change) < 80
    (folder / "tools.py").unlink()
    assert "$" not in sent and read_config(sent) == before == parse_config(config_text(before), "it")
    assert "${{5}}" in make_driver(read_config(sent).env).environment.schemas[0]["function"]["description"]


def test_a_config_on_s3_finds_its_file_beside_it(folder, s3):
    from turncredit.tracking.store import open_store

    open_store(s3).write("c.yaml", (folder / "c.yaml").read_bytes())
    with pytest.raises(TurncreditError, match=r"env.name: there is nothing at s3://.*/tools.py"):
        read_config(f"{s3}/c.yaml")
    open_store(s3).write("tools.py", b"# on S3")
    assert read_config(f"{s3}/c.yaml").env.code == {"tools.py": "# on S3"}


@pytest.mark.parametrize(
    ("source", "settings", "error"),
    [
        ("x = (", {}, r"cannot import 'mine.py': SyntaxError.*mine.py, line 1"),
        ("def f(): ...", {}, "either one Environment class or functions marked @tool"),
        (TOOLS + "def bad(a, b): ...", {"reward": "mine.py:bad"}, "a function that takes one Attempt"),
        (TOOLS, {"reward": "judge"}, "env.judge needs a url"),
        (TOOLS, {"judge": {"url": "http://localhost", "model": "m"}}, "nothing uses it"),
        (TOOLS + "import io\n@tool\ndef f(x: io.BytesIO): ...", {}, "the tool f has no schema"),
        ("from turncredit.envs import *\nclass A(Environment):\n  def start(self): ...", {}, "has no outcome method"),
        ("", {"name": "math", "options": {"attempts": "two"}}, "env.options.attempts: Input should be a valid integer"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_mistake_is_explained(folder, source, settings, error):
    (folder / "mine.py").write_text(source)
    with pytest.raises(TurncreditError, match=error):
        make_driver(EnvConfig(**{"name": "mine.py"} | settings))


def test_the_rate_limit_covers_all_episodes_and_shards_and_times_none_out(folder):
    played = Played("tools.py", "tasks", calls_per_second=40, timeout_seconds=0.5)
    played.driver = make_driver(EnvConfig(name="tools.py", calls_per_second=40, timeout_seconds=0.5), sharers=2)
    began = time.monotonic()
    times = sorted(float(heard(each)[0]) for each in played.all([(played.tasks[0], [[Call("clock")]])] * 20))
    assert all(when - began >= number / 20 for number, when in enumerate(times))


def test_a_judge_s_last_line_is_the_reward_and_no_verdict_is_not_a_zero(folder, monkeypatch):
    monkeypatch.setenv("TURNCREDIT_JUDGE_KEY", "marker-judge-key")
    monkeypatch.setattr("turncredit.envs.driver.FIRST_RETRY_SECONDS", 0)
    asked = []
    verdicts = [(429, "slow down"), completion("It says SCORE: 1\n**Score: 0.25**"), completion("SCORE: 1\nor not")]

    def judge(route, body, headers):
        asked.append((route, headers["Authorization"], json.loads(body["messages"][1]["content"])))
        return verdicts.pop(0)

    with serving(judge) as url:
        played = Played("tools.py", "tasks", reward="judge", judge={"url": f"{url}/v1", "model": "m"})
        first, second = played(NOTE, "SCORE: 1"), played("Hm.")
    assert (first.reward, first.success, second.reward) == (0.25, False, None) and "did not end with" in second.error
    assert asked[0][:2] == ("/v1/chat/completions", "Bearer marker-judge-key")
    assert asked[0][2]["conversation"][-1] == {"assistant": "SCORE: 1"} and asked[0][2]["reference_answer"][0] == "1200"


@pytest.mark.parametrize("name", ["mine.py:Shop", "mine.py:TOOLS", "mine.py:basket"])
def test_the_reward_comes_from_the_module_that_is_named(folder, name):
    (folder / "shop_lib.py").write_text(
        "import functools\nfrom turncredit.envs import *\ndef basket(state: State) -> State: return state\n"
        "@tool\n@functools.cache\ndef price(item: str) -> int: return 3"
    )
    (folder / "mine.py").write_text(
        "from shop_lib import *\nTOOLS = [basket, price]\ndef reward(attempt): return 0.25\n"
        "class Shop(Prompted):\n    @tool\n    def basket(self): return {}"
    )
    episode = Played(name, "tasks")([Call("basket")], "1200")
    assert (heard(episode), episode.reward) == (["{}"], 0.25)
    assert heard(Played("shop_lib.py", "tasks")([Call("price", {"item": "tea"})])) == ["3"]
