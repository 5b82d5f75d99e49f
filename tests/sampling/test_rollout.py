import asyncio
import itertools
import sqlite3
import threading
import time
import urllib.request
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scripted import call, play, rollout
from toy_envs import Live, Notebook
from turncredit.credit import returns_to_go
from turncredit.envs import Message, Task, driver
from turncredit.episodes.forest import Forest, Fork
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe


def heard(episode):
    return [message.text for turn in episode.turns for message in turn.observations]


def tagged(body):
    return f"<tool_call>{body}</tool_call>"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ('<tool_call>{"name": "note", "arguments": {"text": "a', "does not end with"),
        (tagged('{"name": "note", "arguments": {"text": '), "not well formed"),
        (tagged('{"name": "note", "arguments": ["a"]}'), "must be an object"),
        (tagged('{"name": "note", "arguments": null}'), "must be an object"),
        (tagged('{"name": "note", "arguments": {"text": str(1 + 1)}}'), "not well formed"),
        (call("erase"), "no tool named 'erase'"),
        (call("note", text="a", colour="red"), "'colour' was unexpected"),
        (call("note"), "'text' is a required property"),
        (call("add", a="1 + 1"), "a: '1 + 1' is not of type 'integer'"),
        (call("note('a') or note", text="a"), "no tool named"),
        (call("_secret"), "no tool named"),
        (call("outcome"), "no tool named"),
    ],
)
def test_a_bad_call_gets_an_error_runs_nothing_and_stays_in_its_group(reply, error):
    group = play(rollout(Notebook, [reply, call("note", text="1 + 1"), "42"]))
    complaint, notes = heard(group.episodes[0])
    assert complaint.startswith("Error: ") and error in complaint
    assert notes == "1 + 1"
    assert [episode.reward for episode in group.scored] == [1.0]


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("qwen3", "<think>{}</think>42"),
        ("qwen3", "42<think>{}"),
        ("smollm2", "<think>\n{}"),
        ("qwen3_5_think", "{}</think>42"),  # its prompt opens the block
        ("qwen3_5_think", "{}"),
    ],
)
def test_a_call_inside_reasoning_is_not_run(family, reply):
    (episode,) = play(rollout(Notebook, [reply.format(call("note", text="a"))], family)).episodes
    assert (episode.turns[0].calls, heard(episode), episode.success) == ([], [], "42" in reply)


@pytest.mark.parametrize(
    ("kind", "end", "reward", "reason"),
    [
        ("2000", "context_full", 0.0, None),
        ("20000000", "context_full", 0.0, None),
        ("hang", "error", None, "task 'task': tool trouble took over 1 s"),
        ("cancel", "error", None, "task 'task': tool trouble was cancelled"),
        ("cycle", "finished", 1.0, "ValueError: again"),
        ("raise", "finished", 1.0, "KeyError: 'oops'"),
        ("exit", "finished", 1.0, "RuntimeError: SystemExit(0)"),
        ("refuse", "finished", 1.0, None),
    ],
)
def test_a_troublesome_tool_affects_only_its_episode_and_the_reason_is_kept(kind, end, reward, reason):
    run = rollout(Notebook, [call("trouble", kind=kind), "42", "42"], timeout=1, max_context_tokens=1000)
    troubled, other = play(run, samples=2).episodes
    assert (troubled.end, troubled.reward, troubled.error or troubled.turns[0].calls[0].failure) == (
        end,
        reward,
        reason,
    )
    assert other.reward == 1.0


@pytest.mark.parametrize(("limit", "end"), [(3, "finished"), (2, "truncated")])
def test_a_right_answer_that_ends_at_the_limit_keeps_its_reward(limit, end):
    (episode,) = play(rollout(Notebook, ["42"], max_reply_tokens=limit)).episodes
    assert (episode.end, episode.reward) == (end, 1.0)


def test_interleaved_episodes_of_one_task_run_together_and_share_no_state():
    together = threading.Barrier(2, timeout=10)

    class Meeting(Notebook):
        def call(self, call):
            together.wait()
            return super().call(call)

    replies = [call("note", text=text) for text in "abcd"] + ["42", "42"]
    group = play(rollout(Meeting, replies, concurrency=2), samples=2, requests=["Go."])
    first, second = (heard(episode)[1].split() for episode in group.episodes)
    assert len(first) == len(second) == 2 and sorted(first + second) == list("abcd")
    assert group.task.data == {"requests": ["Go."]}


def test_an_episodes_steps_all_run_in_one_thread_that_ends_with_it():
    class Database(Notebook):
        def __init__(self, task):
            super().__init__(task)
            self.connection = sqlite3.connect(":memory:")

        def call(self, call):
            return self.connection.execute("select 7").fetchone()[0]

    before = set(threading.enumerate())
    group = play(rollout(Database, itertools.repeat(call("add", a=1)), concurrency=8, max_turns=3), samples=8)
    assert [heard(episode) for episode in group.episodes] == [["7"] * 3] * 8
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


def test_a_task_too_long_to_start_is_left_out_and_is_no_outage():
    group = play(rollout(Notebook, [], max_context_tokens=20))
    assert (group.episodes[0].end, group.scored, describe(Forest([group]))["errors"]) == ("context_full", [], 0)


@pytest.mark.parametrize("words", [1, 500])
def test_returns_are_discounted_by_turn_whatever_the_length_of_tool_outputs(words):
    class Scored(Notebook):
        def score(self):
            return float(self.answer == "42")

    (episode,) = play(rollout(Scored, [call("trouble", kind=str(words))] * 2 + ["42"])).episodes
    assert returns_to_go([turn.score for turn in episode.turns], 0.9) == pytest.approx([0.81, 0.9, 1])


def test_ten_tasks_with_six_passes_and_two_crashes_score_six_of_ten():
    run = rollout(Notebook, ["42"] * 6 + ["no", "no", "crash", "nan"])
    metrics = describe(Forest([play(run) for _ in range(10)]))
    assert (metrics["success"], metrics["n"], metrics["errors"]) == (0.6, 10, 2)


def test_seeds_are_distinct_repeat_on_a_retry_and_all_change_with_the_run():
    def seeds(steps):
        run = rollout(Notebook, itertools.cycle([call("add", a=1), "42"]))
        for step in steps:
            asyncio.run(run.play([Task("a"), Task("a")], 4, step, 1.0))
        return [request.seed for request in run.sampler.requests]

    assert len(set(seeds([0, 1]))) == 32
    assert seeds([1]) == seeds([0, 1])[16:]
    assert not set(seeds([0, 1])) & set(seeds([2, 3]))


@pytest.mark.parametrize(
    ("statuses", "requests", "reward"),
    [([429, 503, 200], 3, 1.0), ([429] * 9, 3, None), ([504, 200], 1, None), ([404], 1, 1.0), ([], 0, None)],
    ids=["recovers", "stays-busy", "may-have-written", "the-models-fault", "down"],
)
def test_an_outage_is_retried_where_that_is_safe_and_then_left_out(statuses, requests, reward, monkeypatch):
    monkeypatch.setattr(driver, "FIRST_RETRY_SECONDS", 0.01)
    served = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.append(statuses[len(served)])
            self.send_response(served[-1])
            self.end_headers()

    class Remote(Notebook):
        def call(self, call):
            return urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").status

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if statuses:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        else:
            server.server_close()
        (episode,) = play(rollout(Remote, [call("add", a=1), "42"])).episodes
        if statuses:
            server.shutdown()
    assert (len(served), episode.reward) == (requests, reward)
    assert reward or "unavailable" in episode.error


class Replayed(Notebook):
    forking = "replay"

    def fork(self):
        raise AssertionError("must not be copied")


def forked(environment, replies, keep_states=False, **fork):
    run = rollout(
        environment, [call("note", text="a"), call("note", text="b"), "42", *replies], keep_states=keep_states
    )
    group = play(run)
    before = asdict(group)
    (branches,) = asyncio.run(run.fork([Fork(group, group.episodes[0], 1, **fork)], 0))
    assert asdict(group) == before
    return run, group.episodes[0], branches


@pytest.mark.parametrize(("environment", "keep_states"), [(Notebook, True), (Notebook, False), (Replayed, True)])
def test_a_fork_finds_the_environment_as_it_was_and_disturbs_nothing(environment, keep_states):
    replies = [call("note", text="x"), "42", call("note", text="y"), "no"]
    _, original, branches = forked(environment, replies, keep_states, count=2)
    assert [(heard(each), each.reward) for each in branches] == [(["a", "a x"], 1.0), (["a", "a y"], 0.0)]
    assert all(each.turns[0] is original.turns[0] and each.turns[1].origin == "counterfactual" for each in branches)


def test_a_replay_that_observes_something_else_is_refused_where_a_copy_works():
    class Clock(Notebook):
        def call(self, call):
            return time.perf_counter_ns()

    assert "replaying turn 1 gave other observations" in forked(Clock, [])[2][0].error
    assert forked(Clock, ["42"], keep_states=True)[2][0].reward == 1.0


def test_a_probe_branches_inside_a_turn_with_a_prefill_and_runs_nothing():
    run, original, (probe,) = forked(Notebook, [call("note", text="x")], keep=3, prefill=" so", act=False, greedy=True)
    turn, request = probe.turns[-1], run.sampler.requests[-1]
    assert request.prompt == run.sampler.requests[1].prompt + original.turns[1].tokens[:3] + run.chat.encode(" so")
    assert turn.path() == request.prompt + turn.tokens
    assert (request.temperature, turn.observations, probe.reward) == (0, [], None)


def test_a_teachers_whole_turn_is_executed_and_the_policy_resumes():
    _, _, (branch,) = forked(Notebook, ["42"], prefill=call("note", text="z") + "<|im_end|>", origin="policy")
    assert [turn.origin for turn in branch.turns] == ["policy", "teacher", "policy"]
    assert (heard(branch), branch.reward) == (["a", "a z"], 1.0)


def test_an_environment_with_real_effects_is_never_forked():
    run = rollout(Live, ["a", "b"])
    group = play(run)
    with pytest.raises(TurncreditError, match="Live cannot be forked"):
        asyncio.run(run.fork([Fork(group, group.episodes[0], 1)], 0))


def test_a_group_whose_episodes_start_differently_is_refused():
    class Fickle(Notebook):
        def start(self):
            return [Message("user", str(time.perf_counter_ns()))]

    with pytest.raises(TurncreditError, match="Fickle started task <<task>> in two ways"):
        play(rollout(Fickle, ["42", "42"]), samples=2)
