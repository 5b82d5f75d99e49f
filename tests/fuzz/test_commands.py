"""What `credit` and `replay` are given, a stage's events, and values from the sandbox."""

import json
from collections import deque

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fuzz.junk import edited, json_values, quickly, read_or_refused, sweep, words
from turncredit.config import load_config
from turncredit.credit import build_method, credit_group
from turncredit.credit.catalog import METHODS
from turncredit.errors import TurncreditError
from turncredit.sandbox.values import decode, encode
from turncredit.stages.replay import replay
from turncredit.tracking import events

TURN = {"tokens": 2, "score": 0.5, "hindsight_gaps": [0.2, -0.1], "token_gaps": [[0.1], 0.2]}
TURN |= {"alternative_scores": [0], "match": 1, "observation": "o", "candidate": "c", "calls": [{"name": "f"}]}
EPISODE = {"reward": 1, "probe_before": -1, "probe_after": 1, "turns": [TURN]}
OPTIONS = {"critical-state": {"turn": "c"}}


def credited(name, group):
    result = credit_group(build_method(name, OPTIONS.get(name, {})), group)
    assert json.dumps(result, allow_nan=False)
    assert list(map(len, result["advantages"])) == [len(each["turns"]) for each in group["episodes"]]
    return result


@pytest.mark.parametrize("name", METHODS)
def test_an_odd_value_in_an_episode_gives_finite_advantages_or_is_refused(name):
    other = EPISODE | {"reward": 0, "turns": [TURN | {"score": 0}] * 2}
    sweep(lambda episode: credited(name, {"episodes": [episode, other]}), EPISODE)


def test_an_odd_value_in_the_gold_gives_finite_advantages_or_is_refused():
    gold = {"gold_calls": [{"name": "f", "arguments": {"a": 1}}], "gold_answer": "x"}
    sweep(lambda group: credited("matchtir", group), gold | {"episodes": [{"turns": [{"answer": "x"}]}]})


numbers = st.sampled_from([0, 1, 0.3, 1e-320, -1e100, 1e100])
turns = st.builds(
    lambda gaps, score, gap: TURN | {"tokens": len(gaps), "token_gaps": gaps, "score": score, "hindsight_gaps": [gap]},
    st.lists(numbers, max_size=2),
    st.sampled_from([None, 0, 0.3, 1]),
    numbers,
)
episodes = st.fixed_dictionaries({"reward": st.none() | numbers, "turns": st.lists(turns, max_size=3)})


@given(st.lists(episodes, max_size=4))
def test_any_group_gets_finite_advantages_from_every_method_and_a_failed_episode_gets_none(group):
    for name in METHODS:
        rows = zip(group, credited(name, {"episodes": group})["advantages"], strict=True)
        assert not any(any(row) for episode, row in rows if episode["reward"] is None)


def test_a_short_line_cannot_ask_for_billions_of_numbers():
    failed = {"reward": None, "turns": [{"tokens": 10**7}] * 500}
    with quickly(), pytest.raises(TurncreditError, match="over the limit of 10,000,000 tokens"):
        credit_group(build_method("rlsd"), {"episodes": [EPISODE, failed]})


def test_an_odd_value_in_a_recording_is_scored_or_refused_with_its_line(tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"key": "a", "prompt": "Hi", "answer": "7"}')
    config = load_config("demo", [f"env={{name: prompts, data: {tmp_path}/tasks.jsonl}}"])

    def score(row):
        (tmp_path / "recorded").write_text(json.dumps(row))
        (result,) = replay(config, tmp_path / "recorded")
        assert result["reward"] in (0, 1)
        return result

    sweep(score, {"task": "a", "turns": [[{"name": "f", "arguments": {"a": 1}}], "7"]}, naming="line 1")


@given(edited('INFO turncredit: {"stage": "grpo", "step": 1}'))
@example("turncredit: " + "[" * 5000)
def test_any_line_is_an_event_or_is_passed_over(line):
    assert (event := read_or_refused(events.parse, line)) is None or "stage" in event


@given(words, json_values)
def test_an_event_comes_back_as_one_line(stage, note):
    printed = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("builtins.print", lambda line, **_: printed.extend(line.splitlines()))
        events.emit(stage, note=note)
    assert list(map(events.parse, printed)) == [{"stage": stage, "note": note}]


atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    words,
    st.binary(),
    st.complex_numbers(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.builds(range, st.integers(-9, 9)),
)
plain_data = st.recursive(
    atoms | st.frozensets(st.booleans()),
    lambda inner: st.lists(inner).map(deque) | st.tuples(inner) | st.lists(inner) | st.dictionaries(atoms, inner),
    max_leaves=5,
)


@given(plain_data)
def test_plain_data_leaves_the_sandbox_with_its_types(value):
    assert json.dumps(encode(back := decode(json.loads(json.dumps(encode(value)))))) == json.dumps(encode(value))
    assert type(back) is type(value)


@pytest.mark.parametrize("name", ["object", "type", "eval", "os.system"])
def test_a_value_from_the_sandbox_cannot_name_another_type(name):
    with pytest.raises(KeyError):
        decode([name, "1"])
