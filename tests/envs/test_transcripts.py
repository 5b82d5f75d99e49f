"""Transcripts as they come, and the tasks and lessons that they make."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playing import Played, completion, heard, serving, write_rows
from runs import prepared
from turncredit.config import Config
from turncredit.envs import Call
from turncredit.envs.conversations import Conversation
from turncredit.envs.prompted import prompt_of
from turncredit.errors import TurncreditError
from turncredit.stages.assess import assess
from turncredit.stages.datasets import load_sets
from turncredit.stages.parts import make_driver
from turncredit.stages.screen import screen

TOOLS = """
from turncredit.envs import tool

@tool
def find(name: str) -> str:
    '''Find a customer.'''
    if name == "nobody":
        raise KeyError("no ann@example.com")
    return "ann@example.com"

@tool
def close() -> str:
    '''Close the ticket.'''
    return "closed"

def reward(attempt):
    return [call.record for call in attempt.calls] == attempt.task.data.get("gold_calls")

def redact(text):
    import re
    return re.sub(r"\\S+@\\S+|\\d+", "X", text)

def broken(text):
    raise ValueError(text)
"""
ENV = {"name": "tools.py", "code": {"tools.py": TOOLS}, "transcripts": {}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*names):
    functions = {
        "find": {"name": "find", "arguments": '{"name": "Ann 7"}'},
        "close": {"name": "close", "arguments": ""},
    }
    return say(
        "assistant", None, tool_calls=[{"id": f"{n}-1", "type": "function", "function": functions[n]} for n in names]
    )


ASKED = [say("developer", "Help."), say("user", [{"type": "text", "text": "I am"}, {"type": "text", "text": "Ann."}])]
RESULTS = [
    say("tool", "closed", tool_call_id="close-1"),
    say("tool", [{"type": "text", "text": "ok"}], tool_call_id="find-1"),
]
WHOLE = [
    *ASKED,
    calling("find", "close"),
    *RESULTS,
    say("assistant", "Found."),
    say("user", "Thanks."),
    say("assistant", "Bye."),
]
GOLD = [{"name": "find", "arguments": {"name": "Ann 7"}}, {"name": "close", "arguments": {}}]


def rows(count=20, **fields):
    return [{"key": f"c{n}", "customer": n % 10, "outcome": True, "messages": WHOLE} | fields for n in range(count)]


def sets_of(data, **env):
    config = Config(model="m", env=ENV | {"data": str(data), "held_out": 0.4} | env, sft={"steps": 1})
    return load_sets(config, make_driver(config.env))


def by_key(sets):
    return {task.key: task for side in ("training", "held_out") for task in sets[side].tasks}


def test_a_transcript_gives_its_prefix_goal_outcome_and_calls(tmp_path):
    task = by_key(sets_of(write_rows(tmp_path / "day.jsonl", rows())))["c0"]
    assert [(each.role, each.text) for each in prompt_of(task)] == [("system", "Help."), ("user", "I am\nAnn.")]
    expected = {"goal": "I am\nAnn.\nThanks.", "succeeded": True, "gold_calls": GOLD, "answer": "Bye."}
    assert task.data.items() >= (expected | {"user_messages": ["Thanks."], "customer": 0}).items()


def test_each_row_of_a_messy_export_is_used_or_named_by_its_file_and_line(tmp_path):
    messy = [
        {"key": "no-result", "messages": [*ASKED, calling("find", "close"), RESULTS[0], say("assistant", "Found.")]},
        {"key": "ends-on-a-call", "messages": [*ASKED, calling("find")]},
        {"key": "unanswered", "messages": ASKED, "outcome": None},
        {"key": "greets", "messages": [say("assistant", "Hello!"), *WHOLE[1:]]},
        {
            "key": "gateway",
            "messages": ASKED,
            "response": {"choices": [{"message": say("assistant", None, refusal="No.")}]},
        },
        {"key": "c0", "messages": WHOLE[:-2]},
        {"key": "no-user", "messages": ASKED[:1]},
        {"key": "audio", "messages": [say("user", [{"type": "input_audio"}])]},
        {"key": "anonymous", "messages": WHOLE, "customer": None},
    ]
    lines = "".join(f"{json.dumps({'customer': 1, 'outcome': 'TRUE'} | row)}\r\n" for row in rows(60) + messy)
    (tmp_path / "a.jsonl").write_bytes(f'\ufeff{lines}\r\n{{"key": "cut", "messages": [{{"role": "us'.encode())
    (tmp_path / "b.jsonl").write_bytes(f'{json.dumps(rows(key="b")[0])}\n{{"key": "caf\u00e9'.encode()[:-1])
    (tmp_path / "c.jsonl.gz").write_bytes(gzip.compress(f"{json.dumps(rows(key='c')[0])}\n".encode())[:-4])
    sets = sets_of(tmp_path, split_by="customer")
    intake, tasks = sets["training"].intake, by_key(sets)

    def places(entries):
        return [entry.removeprefix(f"{tmp_path}/") for entry in entries]

    starts = ["a.jsonl, line 67: it has no message from a user", "a.jsonl, line 68: ", "a.jsonl, line 69 has no 'cust"]
    starts += [
        "a.jsonl, line 71 is not a whole JSON",
        "b.jsonl is not UTF-8 text, at line 2",
        "c.jsonl.gz is not a whole",
    ]
    assert [entry[: len(start)] for entry, start in zip(places(intake.rejected), starts, strict=True)] == starts
    assert sorted(places(intake.flawed)) == [
        "a.jsonl, line 61: message 3 makes 2 calls, and 1 results follow",
        "a.jsonl, line 62: it ends on a call with no result",
    ]
    assert [entry.split(" is")[0] for entry in places(intake.superseded)] == ["a.jsonl, line 1"]
    assert tasks.keys() == {row["key"] for row in rows(60) + messy[:6]} | {"b", "c"}
    assert tasks["c0"].data["answer"] == "Found." and tasks["gateway"].data["answer"] == "No."
    assert "gold_calls" not in tasks["no-result"].data and not tasks["unanswered"].data["succeeded"]
    assert [each.role for each in prompt_of(tasks["greets"])] == ["assistant", "user"]
    taught = {task.key for side in ("training", "held_out") for task in sets[side].lessons}
    assert tasks.keys() - taught == {"no-result", "ends-on-a-call", "unanswered"}
    assert all(Conversation.of(task) for side in ("training", "held_out") for task in sets[side].lessons)


@pytest.mark.parametrize(
    ("given", "env", "error"),
    [
        (
            rows(10) + [{"key": "x"}] * 2,
            {},
            r"2 of 12 transcripts cannot be used.*day.jsonl, line 11 has no 'messages'",
        ),
        (rows(), {"columns": {"outcome": "ticket.staus"}}, "no transcript has 'ticket.staus' to use as outcome"),
        (rows(outcome="resolved"), {}, "no whole transcript to train on has an outcome in env.transcripts.success"),
        (rows(), {"name": "prompts"}, "set env.reward or env.judge"),
        (rows(), {"redact": "tools.py:broken"}, r"day.jsonl, line \d+: env.redact raised ValueError$"),
    ],
)
def test_a_fault_in_the_whole_export_or_the_config_is_an_error(tmp_path, given, env, error):
    with pytest.raises(TurncreditError, match=error):
        sets_of(write_rows(tmp_path / "day.jsonl", given), **env)


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=40, max_size=60), st.booleans())
def test_no_customer_or_transcript_is_on_both_sides_and_only_training_successes_are_imitated(
    tmp_path_factory, made, named
):
    made = [*made, *((customer, True) for customer in range(10))]
    given = [{"key": n, "customer": c, "outcome": good, "messages": WHOLE} for n, (c, good) in enumerate(made)]
    data, field = write_rows(tmp_path_factory.mktemp("t") / "day.jsonl", given), "customer" if named else "transcript"
    sets = sets_of(data, transcripts={"start": "every"}, split_by="customer" if named else None)
    training, held_out = (list(sets[side].tasks) for side in ("training", "held_out"))
    assert len(training) + len(held_out) == 2 * len(made)
    assert not {task.data[field] for task in training} & {task.data[field] for task in held_out}
    assert {t.key for t in sets["conversations"].tasks} == {
        t.data["transcript"] for t in training if t.data["succeeded"]
    }


def test_of_a_gateways_rows_only_each_conversations_last_is_used_and_a_cut_reply_is_not_imitated(tmp_path):
    def logged(number, count, finish="stop"):
        said = [say("user", f"Order {number}"), *WHOLE[2:]]
        response = {"choices": [{"message": said[count], "finish_reason": finish}]}
        return {"messages": said[:count], "response": response, "outcome": 1, "answer": None}

    given = [logged(number, count) for number in range(20) for count in (1, 4, 6)] + [logged(20, 4, "length")]
    sets = sets_of(write_rows(tmp_path / "day.jsonl", given))
    intake, answers = sets["training"].intake, [task.data["answer"] for task in by_key(sets).values()]
    assert (len(intake.superseded), len(answers), answers.count("Bye.")) == (40, 21, 20)
    assert intake.flawed == [f"{tmp_path}/day.jsonl, line 61: its last reply was cut off"]


def test_a_damaged_line_costs_only_itself_and_a_broken_file_is_not_taken_for_one_row(tmp_path):
    attached = say("user", [{"type": "file", "file": {"file_data": "aGk="}}])
    odd = [{"key": "file", "messages": [attached]}, {"key": "mute", "messages": [*ASKED, say("assistant", [])]}]
    lines = [json.dumps(row) for row in rows(40) + odd]
    (tmp_path / "a.jsonl").write_text("\n".join([*lines[:3], "\0\0\0", *lines[3:]]))
    intake = sets_of(tmp_path)["training"].intake
    assert str(intake) == "43 transcripts, 2 rejected, 1 flawed"
    (tmp_path / "b.json").write_text(f"[{lines[0]}, oops, {lines[1]}]")
    with pytest.raises(TurncreditError, match=r"1 of 2 files cannot be read to their end.*b.json, line 1"):
        sets_of(tmp_path)


def test_screening_replays_a_transcript_with_its_own_user_and_a_long_one_stops_nothing(tiny_folder, tmp_path):
    given = [*rows(8), {"key": "long", "outcome": True, "messages": [say("user", "x" * 2000), say("assistant", "No.")]}]
    env = ENV | {"code": {"tools.py": f"FORKING = 'copy'{TOOLS}"}, "data": write_rows(tmp_path / "day.jsonl", given)}
    env |= {"user": {"script": "recorded"}, "held_out": 0.4}
    changes = {"screen": "{sft: true, samples: 1}", "rollout__max_context_tokens": 1000, "env": json.dumps(env)}
    run = prepared(tmp_path / "run", tiny_folder, **changes)
    assert screen(run, "sft")["metrics"] == {"kept": len(run.tasks("conversations"))}


def test_a_later_start_shows_the_recorded_calls_and_does_not_run_them(tmp_path):
    data, requests = write_rows(tmp_path / "day.jsonl", rows(1)), []
    config = Config(model="m", env=ENV | {"data": data, "transcripts": {"start": "every"}})
    with serving(lambda path, body, headers: requests.append(body["messages"]) or completion("Bye.")) as url:
        assert assess(config, url, every_task=True)["success"]["mean"] == 0.5  # the second start needs no call
    _, _, called, found, closed, *rest = max(requests, key=len)
    assert [each["id"] for each in called["tool_calls"]] == [found["tool_call_id"], closed["tool_call_id"]]
    assert [each["content"] for each in (found, closed, *rest)] == ["ok", "closed", "Found.", "Thanks."]


def test_own_tools_offers_only_those_that_the_transcript_lists(tmp_path):
    data = write_rows(tmp_path / "day.jsonl", rows(1, tools=[{"name": "close"}, {"name": "retired"}]))
    for own, first in ((True, "Error: there is no tool named 'find'"), (False, "ann@example.com")):
        played = Played("tools.py", data, code=ENV["code"], transcripts={"own_tools": own})
        assert heard(played([Call("find", {"name": "Ann"}), Call("close")], "Bye.")) == [first, "closed"]


def test_redaction_reaches_tasks_lessons_and_live_results_and_spares_the_structure(tmp_path):
    given = rows(messages=[say("user", "Mail ann@example.com"), *WHOLE[2:]], note={"id": "ann@example.com"})
    data = write_rows(tmp_path / "day.jsonl", [row | {"customer": f"n{row['customer']}"} for row in given])
    sets, plain = (sets_of(data, split_by="customer", redact=hook) for hook in ("tools.py", None))
    stored = b"".join(line for each in sets.values() for line in each.tasks.lines()).decode()
    assert "example.com" not in stored and "Ann 7" not in stored and "Ann X" in stored and "find-1" in stored
    assert [task.key for task in sets["held_out"].tasks] == [task.key for task in plain["held_out"].tasks]
    played = Played("tools.py", data, code=ENV["code"], transcripts={}, redact="tools.py")
    episode = played([Call("find", {"name": "Ann"}), Call("find", {"name": "nobody"})], "Bye.")
    assert heard(episode) == ["X", "Error: KeyError: 'no X"] and "example" not in episode.turns[0].calls[1].failure
