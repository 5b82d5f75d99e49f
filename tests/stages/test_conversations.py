"""The warm start on conversations in OpenAI's format."""

import pytest

from playing import write_rows
from runs import prepared
from scripted import FAMILIES, play, rollout, tokenizer
from toy_envs import Notebook
from turncredit.envs import Call
from turncredit.envs.columns import read_tasks
from turncredit.envs.conversations import Conversation
from turncredit.episodes.chat import Chat
from turncredit.errors import TurncreditError
from turncredit.stages.conversations import imitation
from turncredit.stages.sft import sft

ASKED = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Take a note."}]},
]
CALLS = [
    {"id": "a", "type": "function", "function": {"name": "note", "arguments": '{"text": "milk"}'}},
    {"id": "b", "type": "function", "function": {"name": "add", "arguments": {"a": 41}}},
]
CALLED = {"role": "assistant", "content": None, "tool_calls": CALLS}
RESULTS = [
    {"role": "tool", "tool_call_id": "b", "content": '{"sum": 42}'},
    {"role": "tool", "tool_call_id": "a", "content": "milk"},
]
ANSWER = {"role": "assistant", "content": "42"}


def shown(tmp_path, *messages):
    write_rows(tmp_path / "shown.jsonl", [{"messages": [*ASKED, *messages]}])
    return list(read_tasks(tmp_path / "shown.jsonl", model=Conversation))


@pytest.mark.parametrize("family", [name for name in FAMILIES if "think" not in name])
def test_a_conversation_gives_the_very_ids_that_a_rollout_of_it_would(tmp_path, family):
    played = rollout(Notebook, [[Call("note", {"text": "milk"}), Call("add", {"a": 41})], "42"], family)
    group = play(played)
    (episode,) = imitation(shown(tmp_path, CALLED, *RESULTS, ANSWER), played.chat, group.tools, 8192).episodes
    assert [(t.path(), t.tokens) for t in episode.turns] == [(t.path(), t.tokens) for t in group.episodes[0].turns]


def test_reasoning_and_words_before_a_call_are_kept_and_a_weight_of_0_is_not_trained(tmp_path):
    first = CALLED | {"content": "One moment.", "reasoning_content": "Both at once.", "weight": 0}
    credit = imitation(shown(tmp_path, first, *RESULTS, ANSWER), Chat(tokenizer("qwen3")), [], 8192)
    turn = credit.episodes[0].turns[0]
    assert turn.text.startswith("<think>\nBoth at once.\n</think>\n\nOne moment.\n<tool_call>") and len(turn.calls) == 2
    assert credit.channels[0].advantages == [[0, 1]]


@pytest.mark.parametrize(
    ("messages", "error"),
    [
        ([CALLED, RESULTS[0], ANSWER], "message 3 makes 2 calls, and 1 results follow"),
        ([CALLED, RESULTS[0], RESULTS[0]], "other ids than its calls"),
        ([CALLED | {"tool_calls": [{"function": {"name": "f", "arguments": '{"a": '}}]}], "arguments"),
        ([{"role": "assistant", "function_call": {"name": "f"}}], "function_call"),
        ([{"role": "assistant", "content": [{"type": "input_audio"}]}], "only parts of text"),
        ([{"role": "assistant", "tool_call": CALLS}], "neither content nor tool_calls"),
        ([], "no assistant message"),
    ],
)
def test_a_broken_conversation_is_named_by_its_line(tmp_path, messages, error):
    with pytest.raises(TurncreditError, match=f"shown.jsonl, line 1: .*{error}"):
        shown(tmp_path, *messages)


def test_the_warm_start_learns_them_and_counts_those_that_it_cut(tmp_path, tiny_folder):
    long = [ANSWER, {"role": "user", "content": "x" * 300}, ANSWER]
    data = write_rows(tmp_path / "shown", [{"messages": [*ASKED, *each]} for each in ([ANSWER], long)])
    changes = {"sft__data": data, "sft__steps": 12, "sft__learning_rate": 1e-2}
    history = sft(prepared(tmp_path / "a", tiny_folder, **changes, rollout__max_context_tokens=200))["history"]
    assert history[-1]["nll"] < history[0]["nll"] / 5 and history[0]["cut_conversations"] == 1
    with pytest.raises(TurncreditError, match=r"shown, line . has a first reply that ends past"):
        prepared(tmp_path / "b", tiny_folder, **changes, rollout__max_context_tokens=50)
