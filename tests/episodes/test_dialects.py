import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncredit.episodes.dialects import DIALECTS, Llama
from turncredit.episodes.forest import Call

PIECES = [
    "{",
    "}",
    "[",
    "]",
    ":",
    ",",
    '"',
    "\\",
    " ",
    "\n",
    "é",
    "a",
    "1",
    "</tool_call>",
    "<tool_call>",
    '{"name": "',
]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
names = st.text("ab_", min_size=1, max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
calls = st.builds(Call, names, st.dictionaries(names, values, max_size=3), st.none(), st.none())
each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: type(dialect).__name__)


def read(dialect, text):
    return [call for _, _, call in dialect.find(text, 0)]


@each_dialect
@given(st.lists(calls, max_size=3))
def test_written_calls_read_back(dialect, written):
    assert read(dialect, dialect.separator.join(map(dialect.write, written))) == written


@each_dialect
@given(calls, st.data())
def test_a_call_cut_anywhere_never_runs(dialect, call, data):
    text = dialect.write(call)
    assert all(found.invalid for found in read(dialect, text[: data.draw(st.integers(0, len(text) - 1))]))


@each_dialect
@pytest.mark.parametrize("value", ["[" * 100_000, "NaN", "9" * 5000])
def test_a_value_past_jsons_limits_is_invalid(dialect, value):
    (found,) = read(dialect, dialect.write(Call("f", {"a": 777})).replace("777", value))
    assert found.invalid


def test_llama_tells_a_call_from_an_answer_in_json():
    assert read(Llama(), '{"name": "Ada", "age": 36}') == []
    assert read(Llama(), '<|python_tag|>{"type": "function", "name": "f", "parameters": {}}') == [Call("f")]
