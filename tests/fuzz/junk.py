"""Bad input of three kinds: any text, a good file with a few edits, and a good value with one place changed."""

import copy
import signal
from contextlib import contextmanager

import pytest
from hypothesis import strategies as st

from turncredit.errors import TurncreditError


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


ODD = [None, True, 0, -1, 10**30, 10**400, 0.5, 1e308, float("nan"), [], [[]], [None], [1, [2]], {}, {"a": 1}, [{}]]
ODD += ["", " ", "x", "\0", "\ud83d", "[", "[1]", "{}", "[" * 5000, "..", "x" * 5000, {"\ud83d": 1}, nested(300)]
ODD += ["x" * 5000 + ".png", "~no-such-user/a.png", "[" * 300 + "]" * 300]
MARKS = [*"{}[]:,;\"'\\ \t\r\n\0-#&*!|>=.0é\ufeff\u2028\x85", "1e999", "NaN", "null", "\\ud83d", "9" * 5000, "[" * 2000]
words = st.text(st.characters(codec="utf-8"), max_size=8)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


@st.composite
def edited(draw, sample, *pieces):
    """Text or bytes with a few stretches replaced."""
    new = st.binary(max_size=3) if isinstance(sample, bytes) else st.sampled_from(["", *pieces, *MARKS])
    for place, length, piece in draw(
        st.lists(st.tuples(st.integers(0, len(sample)), st.integers(0, 4), new), max_size=3)
    ):
        sample = sample[:place] + piece + sample[place + length :]
    return sample


def changed(value):
    """Each way to put one odd value in one place, or to take one away. Each is a copy."""
    yield from map(copy.copy, ODD)
    for place in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for other in changed(value[place]):
            whole = copy.deepcopy(value)
            whole[place] = other
            yield whole
        whole = copy.deepcopy(value)
        del whole[place]
        yield whole


def read_or_refused(read, *given, naming=""):
    """The result, or None after an error that says where the fault is."""
    try:
        return read(*given)
    except TurncreditError as error:
        assert str(error).strip() and naming in str(error)
        return None


def sweep(read, sample, naming=""):
    """The sample is read, and each change to it is read or refused."""
    assert read(copy.deepcopy(sample)) is not None
    faults = {}
    for value in changed(sample):
        try:
            read_or_refused(read, value, naming=naming)
        except Exception as error:
            faults.setdefault(f"{error!r:.90}", f"{value!a:.400}")
    assert not faults, "\n".join(map(" from ".join, faults.items()))


@contextmanager
def quickly(seconds=3):
    """In CPU time, so a busy machine does not count. It is for input on which quadratic work would take far longer."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail(f"it took over {seconds} s of CPU time"))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
