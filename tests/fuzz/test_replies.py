"""What models write: calls, reasoning, answers and verdicts. Whatever it is, it must not stop or stall a run."""

import asyncio
import copy
import json
from bisect import bisect_left
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tiny
from fuzz.junk import MARKS, changed, edited, json_values, nested, quickly, read_or_refused, soup, sweep
from turncredit.anchors import checks, teachers
from turncredit.anchors.proposals import Proposal, Rejection
from turncredit.anchors.questions import WrittenCall, trial
from turncredit.config import JudgeConfig
from turncredit.endpoint import Endpoint, read_call
from turncredit.envs import Attempt, Step, exact
from turncredit.envs.benchmarks import code, math, toolhop
from turncredit.envs.benchmarks.answers import multiple_choice, quasi_exact
from turncredit.envs.judge import Judge
from turncredit.envs.tools import check_schemas, misfit, plain_schema
from turncredit.episodes.chat import Chat
from turncredit.episodes.dialects import DIALECTS, Code
from turncredit.episodes.forest import Call, Group, Task, Turn

CHATS = {type(each).__name__: Chat(tiny.tokenizer(), dialect=each) for each in (*DIALECTS, Code())}
CALL = Call("python", {"code": "print('é')"})
each_chat = pytest.mark.parametrize("chat", CHATS.values(), ids=list(CHATS))


def replies(dialect):
    written, marks = dialect.write(CALL), (*dialect.think, *dialect.tags)
    whole = f"{dialect.think[0]}é{dialect.think[1]}{written}{dialect.separator}{written} So."
    return edited(whole, *marks) | soup(written, *marks, "€", " ", "a", "{", '"')


def parsed(chat, text, prompt=""):
    return chat.parse(chat.encode(prompt), chat.encode(text))


@each_chat
@given(st.data(), st.booleans())
def test_any_reply_is_tiled_by_its_spans_and_its_calls_can_be_stored(chat, data, reasoning):
    text = data.draw(replies(chat.dialect))
    found = parsed(chat, text, chat.dialect.think[0] * reasoning)
    assert (found.text, found.spans[0].start, found.spans[-1].end) == (text, 0, len(chat.encode(text)))
    assert all(first.start <= first.end == second.start for first, second in pairwise(found.spans))
    assert len(found.calls) == sum(span.label == "call" for span in found.spans)
    assert json.dumps(copy.deepcopy([call.arguments for call in found.calls]), allow_nan=False)


@given(st.lists(st.integers(0, 258), max_size=80), st.lists(st.integers(1, 100), max_size=6))
def test_spans_found_piece_by_piece_start_where_decoding_the_whole_reply_says(ids, characters):
    chat, characters = CHATS["Dialect"], sorted(characters)
    lengths = [len(chat.decode(ids[:count])) for count in range(len(ids))]
    assert list(chat._tokens_at(ids, characters)) == [bisect_left(lengths, each) for each in characters]


@each_chat
@pytest.mark.parametrize("loop", ["calls", "thoughts", "openers", "both", "quoted"])
def test_a_reply_that_loops_is_parsed_in_linear_time(chat, loop):
    (opener, closer), write = chat.dialect.think, chat.dialect.write
    piece = {
        "calls": write(CALL),
        "thoughts": f"{opener}a{closer}b",
        "openers": chat.dialect.tags[0] + "{" + chat.dialect.tags[1],
        "both": opener + chat.dialect.tags[0] + closer,
        "quoted": write(Call("python", {"code": opener})),
    }[loop]
    ids = chat.encode(piece) * (40_000 // len(piece))
    with quickly():
        assert chat.parse([], ids).spans[-1].end == len(ids)


@each_chat
def test_a_long_run_of_blanks_is_passed_in_linear_time(chat):
    for text in ("{}x", "<code>```\na{}x</code>", "<|tool_call>call:f{{{}x<tool_call|>"):
        with quickly():
            assert len(list(chat.dialect.find(text.format(" " * 200_000), 0))) <= 1


@pytest.mark.parametrize("value", ["1e999", "-Infinity", json.dumps(nested(600))], ids=["huge", "infinite", "deep"])
def test_arguments_that_could_not_be_copied_or_stored_make_no_call_whoever_wrote_them(value):
    for dialect in DIALECTS:
        ((_, _, call),) = dialect.find(dialect.write(Call("f", {"a": 777})).replace("777", value), 0)
        assert call.invalid
    assert read_call("f", f'{{"a": {value}}}').invalid
    with pytest.raises(Rejection):
        teachers._call(WrittenCall(name="f", arguments=f'{{"a": {value}}}'))


def attempt(answer, gold="B"):
    task = Task("t", {"answer": gold, "options": {"A": "red", "B": "blue"}})
    return Attempt(task, [], [Step(answer, [], [])], None)


def extracted(text, gold):
    solver = SimpleNamespace(task=Task("t", {"entry_point": "f"}))
    assert math._last_box(f"\\boxed{text}") in f"\\boxed{text}" and len(code.Code._solution(solver, text)) <= len(text)
    assert not (ending := math._GSM8K_ENDING.search(text)) or ending[1] in text
    scored = [rule(attempt(text, gold)).success for rule in (exact, quasi_exact, multiple_choice)]
    return [*scored, toolhop._matches(text, gold), code._same_output(text, gold)]


answers = soup(*MARKS, "<answer>", "</answer>", "\\boxed", "####", "```", "B", "1", "e", "+1j", "sNaN", "٣", "\ud83d")


@pytest.mark.filterwarnings("ignore")
@given(answers, answers)
@example("9" * 400 + "+1j", "1")
def test_any_answer_is_right_or_wrong(text, gold):
    assert {*extracted(text, gold)} <= {True, False}


@pytest.mark.parametrize("piece", [" ", "\n", "1", "1,", "{", "<answer>", "```\n", "\n####", "<<"], ids=repr)
def test_an_answer_that_loops_is_scored_in_linear_time(piece):
    with quickly():
        assert not any(extracted(f"#### a{piece * 60_000}a\nb", "zz"))
        assert math.MathFields(prompt="p", answer=f"{piece * 60_000}\n#### 7").answer == "7"


@given(edited("It is right.\n**SCORE: 0.5**", "1", "10", "٣", "score"))
def test_a_judge_s_verdict_is_a_score_from_0_to_1_or_an_error(text):
    async def complete(*_):
        return {"message": {"content": text}}, {}

    judge = Judge(JudgeConfig(url="http://127.0.0.1", model="m"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Endpoint, "complete", complete)
        outcome = read_or_refused(asyncio.run, judge(attempt("B")), naming="the judge")
    assert outcome is None or (0 <= outcome.reward <= 1 and outcome.success == (outcome.reward == 1))


WRITTEN = {"thought": "So.", "calls": [{"name": "f", "arguments": {"a": [1]}}], "answer": ""}


def anchor(text):
    """The calls that the student would be taught, or None."""
    chat, turn, proposal = CHATS["Dialect"], Turn(None, 0, [1], [2], []), Proposal(0, 0, "teacher")
    with proposal.checking():
        written = trial().read(text)
        proposal.thought, proposal.answer = written.thought, written.answer
        proposal.calls = list(map(teachers._call, written.calls))
        checks.check_leak(proposal, Group(Task("t")), turn, "the gold")
        assert chat.parse([1], checks.reply_of(proposal, turn, chat, 1000)).calls == proposal.calls
    return None if proposal.rejection else proposal.calls


@given(edited(json.dumps(WRITTEN), "</think>", "<think>", "```", "\ud83d"))
def test_a_teacher_s_edited_answer_is_an_anchor_or_is_rejected(text):
    assert all(call.worked for call in anchor(text) or ())


def test_an_odd_value_in_a_teacher_s_answer_is_an_anchor_or_is_rejected():
    sweep(lambda written: anchor(json.dumps(written)), WRITTEN)


SCHEMA = {
    "properties": {"a": {"$ref": "#/$defs/A"}, "b": {"multipleOf": 0.5, "nullable": True}, "c": {"pattern": "x"}},
    "$defs": {"A": {"title": "A", "type": "array"}},
}


def offered(parameters):
    return check_schemas([{"function": {"name": "f", "parameters": parameters}}])


def test_an_odd_value_in_a_schema_is_refused_or_lets_calls_be_checked():
    def check(schema):
        tools = offered(plain_schema(schema) if isinstance(schema, dict) else schema)
        return misfit(Call("f", {"a": [], "b": 1, "c": "x"}), tools) or "it fits"

    sweep(check, SCHEMA)


def test_odd_arguments_fit_or_get_a_short_reason():
    tools, arguments = (
        offered(SCHEMA),
        (each for each in changed({"a": [], "b": 1, "c": "x"}) if isinstance(each, dict)),
    )
    assert all(len(misfit(Call("f", each), tools) or "") < 300 for each in arguments)


@given(json_values)
def test_a_flattened_schema_takes_the_same_arguments(value):
    for call in (Call("f", {name: value}) for name in "abc"):
        assert bool(misfit(call, offered(SCHEMA))) == bool(misfit(call, offered(plain_schema(SCHEMA))))


def test_types_that_each_use_the_next_twice_are_left_as_references():
    chain = {f"T{n}": {"properties": {x: {"$ref": f"#/$defs/T{n + 1}"} for x in "ab"}} for n in range(22)}
    schema = {"properties": {"a": {"$ref": "#/$defs/T0"}}, "$defs": chain | {"T22": {"type": "string"}}}
    with quickly():
        assert plain_schema(schema) == schema
