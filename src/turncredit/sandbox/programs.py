"""What runs inside the sandbox, around the code that it was given."""

import ast
import builtins
import contextlib
import importlib
import io
import json
import os
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from turncredit.sandbox.job import LINK_FD
from turncredit.sandbox.values import decode, encode

# Contest solutions take these for granted. Importing them here also makes them warm.
CONTEST_MODULES = "string re datetime collections heapq bisect copy math random statistics itertools functools operator"
_CONTEST: dict[str, Any] = {}
for _name in (*CONTEST_MODULES.split(), "typing"):
    exec(f"from {_name} import *", _CONTEST)
_CONTEST = {name: value for name, value in _CONTEST.items() if name not in vars(builtins)}
_CONTEST |= {name: importlib.import_module(name) for name in (*CONTEST_MODULES.split(), "sys", "json")}

_MOST_REPLY_BYTES = 2**26


def ready() -> None:
    """Proves that a process can be confined."""


def script(code: str, contest: bool = False) -> None:
    try:
        exec(compile(code, "<code>", "exec"), _namespace(contest, "__main__"))
    except SystemExit as leaving:
        if leaving.code:
            raise
    for thread in threading.enumerate():
        if not (thread.daemon or thread is threading.main_thread()):
            thread.join()


def tool(sources: Sequence[str], name: str, arguments: dict[str, Any]) -> str:
    """Calls a function from the last source that defines it. Examples after a definition may well fail."""
    namespace = _namespace(False)
    with contextlib.redirect_stdout(io.StringIO()):
        for source in (source for source in sources if f"def {name}" in source):
            for statement in ast.parse(source).body:
                with contextlib.suppress(Exception) if name in namespace else contextlib.nullcontext():
                    _execute(statement, namespace)
    result = namespace[name](**arguments)
    return json.dumps(result, ensure_ascii=False, default=str) if isinstance(result, dict | list) else str(result)


def method(code: str, name: str, arguments: Sequence[Any]) -> Any:
    """Calls a function, or a method of the class `Solution`."""
    namespace = _namespace(True)
    exec(code, namespace)
    return (getattr(namespace["Solution"](), name) if "Solution" in namespace else namespace[name])(*arguments)


def candidate(prelude: str, readings: Sequence[str], name: str) -> None:
    """Answers the tests' calls, with the first reading of the solution that compiles."""
    # A copy, so that the link outlives this call: once it closes, the tests end, and this process is killed unheard.
    link, namespace = Connection(os.dup(LINK_FD)), _namespace(False)
    exec(prelude, namespace)
    for reading in readings:
        try:
            code = compile(reading, "<solution>", "exec")
            break
        except SyntaxError:
            if reading is readings[-1]:
                raise
    exec(code, namespace)
    while True:
        arguments, keywords = link.recv()
        try:
            reply = [encode(namespace[name](*arguments, **keywords)), None]
        except Exception as error:
            reply = [None, f"{type(error).__name__}: {error}"[:300]]
        link.send_bytes(json.dumps(reply).encode())


def tests(prelude: str, test: str, name: str) -> dict[str, Any]:
    """Runs each statement of `check`, or of the whole test, and counts those that assert something.

    The solution is in another process and can send back only plain data, so it can neither read the tests, nor forge
    their verdict, nor return an object that equals everything.
    """
    link, namespace = Connection(LINK_FD), _namespace(False)
    faults: list[str] = []
    lost, asked, first_fault = False, False, None

    def remote(*arguments: Any, **keywords: Any) -> Any:
        nonlocal lost, asked
        asked = True
        try:
            link.send((arguments, keywords))
            reply = link.recv_bytes(_MOST_REPLY_BYTES)
        except (OSError, EOFError):
            lost = True
            raise
        value, fault = json.loads(reply)
        if fault:
            faults.append(str(fault)[:300])
            kind = vars(builtins).get(faults[-1].partition(":")[0])
            raise (kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError)(faults[-1])
        return decode(value)

    exec(prelude, namespace)
    namespace[name], statements, passed = remote, ast.parse(test).body, []
    if checks := [each for each in statements if isinstance(each, ast.FunctionDef) and each.name == "check"]:
        for statement in statements:
            if not (isinstance(statement, ast.Expr) and ast.unparse(statement).startswith("check(")):
                _execute(statement, namespace)
        namespace[checks[-1].args.args[0].arg], statements = remote, checks[-1].body
    for statement in statements:
        asked, faults[:] = False, []
        try:
            _execute(statement, namespace)
            passed += [True] * _is_test(statement, asked)
        except Exception:
            passed.append(False)
            first_fault = first_fault or next(iter(faults), None)
    count = 0 if lost and all(passed) else sum(passed)  # a test that expects an error must not pass by its death
    return {"passed": count, "total": len(passed), "fault": first_fault, "lost": lost}


def _is_test(statement: ast.stmt, asked: bool) -> bool:
    """`assert True` and a definition test nothing. A loop that `asked` the solution may assert through a helper."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign):
        return False
    found = (node for node in ast.walk(statement) if isinstance(node, ast.Assert))
    return asked or any(not isinstance(node.test, ast.Constant) for node in found)


def _execute(statement: ast.stmt, namespace: dict[str, Any]) -> None:
    exec(compile(ast.Module([statement], []), "<code>", "exec"), namespace)


def _namespace(contest: bool, name: str = "solution") -> dict[str, Any]:
    """A real module's, since dataclasses and pickle look for it."""
    module = sys.modules[name] = ModuleType(name)
    if contest:
        sys.setrecursionlimit(50_000)
        vars(module).update(_CONTEST)
    return vars(module)
