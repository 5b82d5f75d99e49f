"""`code`: programming problems, scored by the share of tests passed. It reads HumanEval's and LiveCodeBench's rows."""

import ast
import base64
import json
import pickletools
import re
import textwrap
import zlib
from decimal import Decimal, InvalidOperation
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from turncredit.config import Count, Positive
from turncredit.envs.benchmarks.retry import Retry
from turncredit.envs.columns import Fields, FromJson, named
from turncredit.envs.outages import EnvironmentFailure
from turncredit.episodes.forest import Message, Task
from turncredit.sandbox import Limits, Ran, pool
from turncredit.sandbox.job import MIB

MOST_TEST_BYTES = 1024 * MIB
_FENCED = re.compile(r"^([ \t]*)```[^\n`]*\n(.*?)(?:^[ \t]*```|```\s*\Z|\Z)", re.DOTALL | re.MULTILINE)


class Case(BaseModel):
    input: str
    output: str
    testtype: Literal["stdin", "functional"] = "stdin"


_CASES = TypeAdapter(list[Case])


class CodeFields(Fields):
    prompt: str = named("prompt", "question_content", "question", min_length=1)
    test: str | None = None
    entry_point: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    public_test_cases: Annotated[list[Case], FromJson] = []
    private_test_cases: str | list[Case] = "[]"  # left packed until they are needed
    starter_code: str | None = None
    metadata: Annotated[dict[str, Any], FromJson] = {}

    @model_validator(mode="after")
    def _has_tests(self) -> Self:
        if self.test and self.entry_point:
            if not _compiles(self.test) or "assert" not in self.test:
                raise ValueError("its test must be Python that asserts something")
        elif not (cases := self.public_test_cases + _unpacked(self.private_test_cases)):
            raise ValueError("it needs test and entry_point, or public_test_cases")
        elif any(case.testtype == "functional" for case in cases) and "func_name" not in self.metadata:
            raise ValueError("its functional tests need metadata.func_name")
        return self


class Code(Retry):
    task_model = CodeFields

    def __init__(
        self,
        task: Task,
        system: str | None = None,
        attempts: Count = 3,
        stop_when_solved: bool = True,
        seconds: Positive = 6,
        memory_mib: Count = 1024,
    ) -> None:
        super().__init__(task, system, attempts, stop_when_solved)
        self.limits = Limits(seconds, memory_mib * MIB, output_bytes=32 * MIB)

    def start(self) -> list[Message]:
        data = self.task.data
        if self._stub():
            text = f"Complete this function.\n\n```python\n{data['prompt'].strip()}\n```"
        elif data.get("starter_code"):
            text = f"{data['prompt']}\n\nStart from this:\n\n```python\n{data['starter_code'].rstrip()}\n```"
        else:
            how = f"Name the function {data['entry_point']}." if data.get("test") else "Use stdin and stdout."
            text = f"{data['prompt']}\n\n{how}"
        asked = Message("user", f"{text}\n\nGive the whole solution in one Python code block.")
        return [Message("system", self.system), asked] if self.system else [asked]

    async def verify(self, answer: str) -> tuple[float, str]:
        """The feedback shows no hidden test, or the next attempt could simply return its expected value."""
        code = self._solution(answer)
        passed, total, fault = await (self._asserts(code) if self.task.data.get("test") else self._cases(code))
        return passed / total, f"{passed} of {total} tests passed." + (f" {fault.rstrip('.')}." if fault else "")

    def demonstrate(self, random: Random) -> str:
        solution = self.task.data["prompt"] * bool(self._stub()) + self.task.data["canonical_solution"]
        return f"```python\n{solution.strip()}\n```"

    def _solution(self, answer: str) -> str:
        """The last code block that looks like one, since drafts come before it and examples after."""
        blocks = [re.sub(f"(?m)^{margin}", "", block) for margin, block in _FENCED.findall(answer)] or [answer]
        name = self.task.data.get("entry_point") or self.task.data.get("metadata", {}).get("func_name")
        sign = rf"def {re.escape(name)}\s*\(" if name else r"input\b|stdin|open\(0"
        return next((block for block in reversed(blocks) if re.search(sign, block)), max(blocks[::-1], key=len))

    def _stub(self) -> str:
        """The prompt, if it is code for the model to complete."""
        prompt = self.task.data["prompt"]
        readings = (prompt, f"{prompt}\n    pass") if f"def {self.task.data.get('entry_point')}(" in prompt else ()
        return next(filter(_compiles, readings), "")

    async def _asserts(self, code: str) -> tuple[int, int, str | None]:
        data, prelude = self.task.data, self._stub()
        readings = [code]
        if prelude and not re.search(rf"^def {data['entry_point']}\b", code, re.MULTILINE):
            # A body alone. A reply's first line comes to us without its indentation.
            bodies = (code, f"    {code}", textwrap.indent(code, "    "))
            readings = [f"{data['prompt']}\n{body}" for body in bodies if body[:1].isspace()]
        shared = {"prelude": prelude, "name": data["entry_point"]}
        jobs = [
            pool.Job("candidate", shared | {"readings": readings}),
            pool.Job("tests", shared | {"test": data["test"]}),
        ]
        solution, tests = await pool.run(jobs, self.limits)
        if tests.limited or (tests.error or "").startswith("it was killed"):  # over what the solution returned
            return 0, 1, f"Checking it failed: {tests.error}"
        if tests.error or not tests.value["total"]:
            raise EnvironmentFailure(f"its tests do not run: {tests.error or 'they assert nothing'}")
        stopped = solution.error if tests.value["lost"] else None
        return tests.value["passed"], tests.value["total"], tests.value["fault"] or stopped

    async def _cases(self, code: str) -> tuple[int, int, str | None]:
        """Each runs in a new process, and is compared out here. After one meets a limit, the rest count as failed."""
        public = _CASES.validate_python(self.task.data["public_test_cases"])
        cases, passed, fault = public + _unpacked(self.task.data["private_test_cases"]), 0, None
        for number, case in enumerate(cases):
            ran, right = await self._run(code, case)
            passed += right
            if not right and not fault and number < len(public):
                got = ran.stdout if case.testtype == "stdin" else json.dumps(ran.value)
                fault = f"On {case.input!r:.200}, " + (ran.error or f"it gave {got!r:.200}, not {case.output!r:.200}")
            if ran.limited:
                return passed, len(cases), fault or f"On a hidden test, {ran.error}"
        return passed, len(cases), fault

    async def _run(self, code: str, case: Case) -> tuple[Ran, bool]:
        if case.testtype == "stdin":
            (ran,) = await pool.run([pool.Job("script", {"code": code, "contest": True}, case.input)], self.limits)
            return ran, not ran.error and _same_output(ran.stdout.strip(), case.output.strip())
        name, arguments = self.task.data["metadata"]["func_name"], list(map(json.loads, case.input.strip().split("\n")))
        (ran,) = await pool.run([pool.Job("method", {"code": code, "name": name, "arguments": arguments})], self.limits)
        return ran, not ran.error and ran.value == json.loads(case.output)


def _compiles(source: str) -> bool:
    try:
        return bool(ast.parse(source))
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False


def _unpacked(cases: str | list[Any]) -> list[Case]:
    """LiveCodeBench packs JSON text in a pickle. The text is read out of it, and nothing is unpickled."""
    if not isinstance(cases, str):
        return _CASES.validate_python(cases)
    if cases.lstrip()[:1] not in ("[", ""):
        try:
            pickled = zlib.decompressobj().decompress(base64.b64decode(cases), MOST_TEST_BYTES)
            cases = next(text for code, text, _ in pickletools.genops(pickled) if "UNICODE" in code.name and text)
        except (ValueError, zlib.error, StopIteration):
            packed = f"packed as LiveCodeBench packs them, in up to {MOST_TEST_BYTES:,} bytes"
            raise ValueError(f"its private_test_cases are neither JSON nor {packed}") from None
    return _CASES.validate_json(cases or "[]")


def _same_output(got: str, expected: str) -> bool:
    """Line by line, and a line of numbers by their values. The work is bounded by what is expected."""
    if got.count("\n") != expected.count("\n") or len(got) > 30 * len(expected) + 1000:
        return False
    return all(map(_same_line, got.split("\n"), expected.split("\n")))


def _same_line(got: str, expected: str) -> bool:
    if got.strip() == expected.strip():
        return True
    try:
        return list(map(Decimal, expected.split())) == list(map(Decimal, got.split()))
    except InvalidOperation:
        return False
