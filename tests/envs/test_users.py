"""Simulated users: scripted, recorded, and behind an endpoint."""

import asyncio
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from playing import Played, completion, heard, serving, write_rows
from scripted import play, rollout
from turncredit.config import EnvConfig
from turncredit.envs import Call, Prompted
from turncredit.episodes.forest import Forest, Fork
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe
from turncredit.evaluation.scorecard import scorecard
from turncredit.stages.parts import make_driver
from turncredit.training.batch import token_paths

SHOP = """
from turncredit.envs import tool

FORKING = "{forking}"

@tool
def look() -> str:
    '''Look.'''
    return "a private result"

def reward(attempt):
    return attempt.answer == "42"

def user(attempt):
    if attempt.answer == "crash":
        raise KeyError("oops")
    if attempt.answer in ("mute", "ramble"):
        return "word " * 1000 * (attempt.answer == "ramble")
    attempt.user_state["said"] = said = attempt.user_state.get("said", 0) + 1
    return "Thanks. [DONE]" if attempt.answer == "42" else f"Message {{said}}."
"""
TASK = {"prompt": "Hello.", "goal": "a hidden wish"}
SCRIPT = {"script": "shop.py"}


def with_user(replies, user, forking="copy", **options):
    env = EnvConfig(name="shop.py", code={"shop.py": SHOP.format(forking=forking)}, user=user, retries=1)
    return replace(rollout(Prompted, replies, **options), driver=make_driver(env))


def test_a_user_speaks_until_its_stop_word_or_its_limit_and_is_never_trained_on():
    run = with_user(["Who?", [Call("look")], "What?", "42", *"abc"], SCRIPT | {"max_turns": 2})
    ended, limited = play(run, 2, **TASK).episodes
    assert (heard(ended), ended.reward) == (["Message 1.", "a private result", "Message 2."], 1)
    assert (heard(limited), limited.end) == (["Message 1.", "Message 2."], "finished")
    (path,) = token_paths(ended.turns, np.ones(sum(len(turn.tokens) for turn in ended.turns), bool))
    assert "Message 2." in run.chat.decode(path.ids) and "Message" not in run.chat.decode(path.ids[path.targets])
    assert "wish" not in run.chat.decode(path.ids)


@pytest.mark.parametrize("forking", ["copy", "replay"])
def test_each_fork_has_the_state_that_the_user_had_there(forking):
    run = with_user(["a", "b", "c", "42", *["x", "y", "42"] * 2], SCRIPT, forking, keep_states=True)
    group = play(run, **TASK)
    (branches,) = asyncio.run(run.fork([Fork(group, group.episodes[0], 1, count=2)], 0))
    assert list(map(heard, branches)) == [["Message 1.", "Message 2.", "Message 3."]] * 2


def test_a_model_sees_its_goal_and_only_what_a_person_would_and_is_not_asked_again_in_a_replay(monkeypatch):
    monkeypatch.setenv("TURNCREDIT_USER_KEY", "a-key")
    requests, numbers = [], itertools.count(1)

    def answer(path, body, headers):
        requests.append(json.loads(body["messages"][1]["content"]))
        assert headers["Authorization"] == "Bearer a-key"
        last = requests[-1]["conversation"][-1]["assistant"]
        return completion("[DONE]" if last == "42" else f"<think>Hm.</think> Reply {next(numbers)}")

    with serving(answer) as url:
        run = with_user([[Call("look")], "Who?", "42", "More?", "42"], {"url": url, "model": "m"}, "replay")
        group = play(run, **TASK)
        ((branch,),) = asyncio.run(run.fork([Fork(group, group.episodes[0], 2)], 0))
    assert requests[0] == {"goal": "a hidden wish", "conversation": [{"you": "Hello."}, {"assistant": "Who?"}]}
    assert heard(branch) == ["a private result", "Reply 1", "Reply 2"] and len(requests) == 4


@pytest.mark.parametrize("reply", ["crash", "mute", "ramble"])
def test_a_users_failure_is_left_out_of_credit_and_of_the_success_rate(reply):
    group = play(with_user([reply, "42", "a", "b"], SCRIPT | {"max_turns": 1}), 3, **TASK)
    assert group.episodes[0].excused and "the simulated user failed" in group.episodes[0].error
    assert [episode.reward for episode in group.scored] == [1, 0]
    assert describe(Forest([group])).items() >= {"success": 0.5, "errors": 1, "user_errors": 1}.items()
    assert scorecard(Forest([group]), lambda task: task.key, None)["success"]["mean"] == 0.5


def test_a_users_failure_excuses_no_episode_that_was_ending_anyway():
    (episode,) = play(with_user(["crash"], SCRIPT, max_turns=1), **TASK).episodes
    assert (episode.excused, episode.reward) == (False, 0)


@pytest.mark.parametrize("response", [(503, {}), (401, {}), completion("I wan", finish="length"), completion(None)])
def test_an_endpoints_failure_is_excused(response):
    with serving(lambda *_: response) as url:
        (episode,) = play(with_user(["42"], {"url": url, "model": "m"}), **TASK).episodes
    assert (episode.excused, episode.reward) == (True, None)


def test_a_recorded_user_says_what_the_transcripts_did_and_a_model_needs_a_goal(tmp_path):
    messages = [{"role": "assistant" if n % 2 else "user", "content": f"m{n}"} for n in range(6)]
    data = write_rows(tmp_path / "day.jsonl", [{"messages": messages}])
    played = Played("prompts", data, transcripts={}, reward="operator:truth", user={"script": "recorded"})
    assert heard(played(*"abcd")) == ["m2", "m4"]
    data = write_rows(tmp_path / "tasks.jsonl", [{"prompt": "Hi", "answer": "a"}])
    with pytest.raises(TurncreditError, match=r"line 1\) has no 'goal' for the simulated user"):
        Played("prompts", data, user={"url": "http://127.0.0.1:1", "model": "m"})
