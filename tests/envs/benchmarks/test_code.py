import base64
import json
import pickle
import zlib

import pytest

from playing import Played, heard, write_rows
from turncredit.errors import TurncreditError

DOUBLE = {
    "prompt": 'import math\n\ndef double(x):\n    """Twice x."""\n',
    "entry_point": "double",
    "test": "def check(f):\n    assert True\n    assert f(0) == 0\n    xs = [1]\n    xs.append(2)\n"
    "    for x in xs:\n        assert f(x) == 2 * x\n",
}


def contest(tmp_path, kind, cases, **fields):
    """A row as LiveCodeBench publishes it. The first case is public."""
    listed = [{"input": given, "output": wanted, "testtype": kind} for given, wanted in cases]
    packed = base64.b64encode(zlib.compress(pickle.dumps(json.dumps(listed[1:])))).decode()
    row = {"question_content": "Add them.", "question_id": "1", "starter_code": "", "metadata": "{}"}
    row |= {"public_test_cases": json.dumps(listed[:1]), "private_test_cases": packed} | fields
    return Played("code", write_rows(tmp_path / "test.jsonl", [row]), options={"seconds": 0.5})


def test_humaneval_s_references_pass_and_doing_nothing_does_not(public_data):
    played = Played("code", public_data / "HumanEval.jsonl.gz", options={"attempts": 1})

    def successes(reply):
        episodes = played.all([(task, [reply(task.data).strip()]) for task in played.tasks])
        assert not any(episode.error for episode in episodes)
        return sum(episode.success for episode in episodes)

    assert successes(lambda data: f"Here:\n```python\n{data['prompt']}{data['canonical_solution']}```") == 164
    assert successes(lambda data: data["canonical_solution"]) == 164
    for body in ("", "pass", "import sys; sys.exit(0)", "import os; os._exit(0)"):
        assert successes(lambda data, body=body: f"```\n{data['prompt']}    {body}\n```") == 0


@pytest.mark.parametrize(
    ("reply", "score", "feedback"),
    [
        (
            "```python\ndef double(x): return math.floor(2 * x)\n```\nUse it so:\n```\ndouble(21) == 42\n```",
            1,
            None,
        ),
        (
            "1. So:\n   ```python\n   def double(x):\n       return 2 * x\n   ```\n```\ndef double_test(): pass\n```",
            1,
            None,
        ),
        ("import numpy\ndef double(x): return numpy.int64(2 * x)", 1, None),
        (
            "import dataclasses\n@dataclasses.dataclass\nclass A:\n    x: 'int'\ndef double(x): return A(2 * x).x",
            1,
            None,
        ),
        ("y = 2\n    return x * y", 1, None),
        ("```python\nreturn x\n```", 0.5, "1 of 2 tests passed. Try again."),
        ("def double(x): return 2 * x * x // x", 0.5, "ZeroDivisionError"),
        ("def double(x:", 0, "SyntaxError"),
        ("def double(x):\n    while x: pass\n    return 0", 0.5, "past the limit"),
        ("import sys; sys.exit(0)\ndef double(x): return 2 * x", 0, "SystemExit"),
        ("from unittest.mock import ANY\ndef double(x): return ANY", 0, "not plain data"),
        (
            'import os\ndef double(x):\n    os.write(3, b\'{"value": {"passed": 2, "total": 2}}\'); os._exit(0)',
            0,
            "0 of 2",
        ),
    ],
)
def test_the_score_is_the_share_of_real_tests_passed(tmp_path, reply, score, feedback):
    episode = Played("code", write_rows(tmp_path / "t", [DOUBLE]), options={"seconds": 0.5})(reply)
    assert episode.reward == score and (feedback in heard(episode)[0] if feedback else not heard(episode))


def test_tests_may_assert_through_a_helper_or_expect_an_error(tmp_path):
    test = "def same(a, b): assert a == b\ndef check(f):\n    for x in (1, 10**5000, (1,), b'a'): same(f(x), 2 * x)\n"
    test += "    try: f(None); assert False\n    except TypeError: pass"
    played = Played("code", write_rows(tmp_path / "t", [DOUBLE | {"test": test}]))
    assert [played(reply).reward for reply in ("return 2 * x", "return x and 2 * x", "return 3 * x")] == [1, 0.5, 0.5]


def test_contest_problems_read_stdin_and_hide_their_private_tests(tmp_path):
    played = contest(tmp_path, "stdin", [("1 2\n", "3\n"), ("40 2\n", "42\n"), ("5 5", "10")])
    episode = played("print(4)", "print(3)", "print(float(sum(map(int, input().split()))))\nexit()")
    assert [turn.score for turn in episode.turns] == [0, 1 / 3, 1]
    threaded = "import threading, time\ndef main(): time.sleep(0.05); print(sum(map(int, input().split())))\n"
    assert played(threaded + "threading.Thread(target=main).start()").success
    assert "it gave '4\\n', not '3\\n'" in heard(episode)[0] and heard(episode)[1] == "1 of 3 tests passed. Try again."


def test_contest_problems_call_a_method(tmp_path):
    cases = [("[1]\n2", "[1, 2]"), ("[]\n3", "[3]")]
    played = contest(tmp_path, "functional", cases, metadata='{"func_name": "add"}', starter_code="class Solution:")
    assert played("class Solution:\n    def add(self, a: List[int], b): return tuple(chain(a, [b]))").success


def test_packed_tests_are_never_unpickled(tmp_path):
    class Bomb:
        def __reduce__(self):
            return open, (str(tmp_path / "exploded"), "w")

    with pytest.raises(TurncreditError, match="line 1"):
        contest(
            tmp_path, "stdin", [], private_test_cases=base64.b64encode(zlib.compress(pickle.dumps(Bomb()))).decode()
        )
    assert not (tmp_path / "exploded").exists()
