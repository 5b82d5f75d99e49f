"""BFCL's tasks, tool documents and simulators, read from its wheel. The package pins too much to be installed."""

import ast
import hashlib
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from turncredit.caches import cache_folder
from turncredit.envs.tools import Schema
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.plugins import load_source

VERSION = "2026.3.23"
SHA256 = "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"
SUITES = ("base", "miss_func", "miss_param", "long_context")
_SOURCES = "bfcl_eval/eval_checker/multi_turn_eval/func_source_code/"
_MODULES = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TwitterAPI": "posting_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "VehicleControlAPI": "vehicle_control",
}


def wheel() -> Path:
    """Fetched once, by pip, so from whichever index this machine uses. Its digest is checked at each use."""
    path = cache_folder("benchmarks") / f"bfcl_eval-{VERSION}-py3-none-any.whl"
    if _is_pinned(path):
        return path
    with tempfile.TemporaryDirectory(dir=path.parent) as draft:
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--retries=2"]
        command = [sys.executable, "-m", "pip", "download", *options, "--dest", draft, f"bfcl-eval=={VERSION}"]
        pip = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if not _is_pinned(Path(draft, path.name)):
            cause = pip.stderr.strip().rpartition("\n")[2] if pip.returncode else "its SHA-256 is not the pinned one"
            raise TurncreditError(f"pip could not fetch BFCL ({cause}); put {path.name} in {path.parent}")
        return Path(draft, path.name).replace(path)


def _is_pinned(path: Path) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256


@cache
def simulators() -> dict[str, tuple[type, dict[str, Schema]]]:
    """Each one's class and tools. They load under names of our own, so an installed BFCL is not disturbed."""

    def load(name: str) -> Any:
        source = archive.read(f"{_SOURCES}{name}.py").decode().replace(_SOURCES.replace("/", "."), "turncredit_bfcl_")
        return load_source(f"turncredit_bfcl_{name}", f"<bfcl {name}>", source)

    def tools(name: str) -> dict[str, Schema]:
        documents = _lines(archive, f"multi_turn_func_doc/{name}.json", object_hook=_json_types)
        parts = ("name", "description", "parameters")
        return {d["name"]: {"type": "function", "function": {key: d[key] for key in parts}} for d in documents}

    with zipfile.ZipFile(wheel()) as archive:
        load("long_context")
        return {kind: (getattr(load(name), kind), tools(name)) for kind, name in _MODULES.items()}


def tasks() -> Iterator[Task]:
    with zipfile.ZipFile(wheel()) as archive:
        for suite in SUITES:
            file = f"BFCL_v4_multi_turn_{suite}.json"
            for row, answer in zip(_lines(archive, file), _lines(archive, f"possible_answer/{file}"), strict=True):
                data = {
                    "suite": suite,
                    "scenario": int(row["id"].rpartition("_")[2]),
                    "questions": [turn[0]["content"] if turn else None for turn in row["question"]],
                    "simulators": {kind: row["initial_config"].get(kind, {}) for kind in row["involved_classes"]},
                    "late_tools": row.get("missed_function", {}),
                    "gold": [
                        [_call(text, row["involved_classes"]) for text in turn] for turn in answer["ground_truth"]
                    ],
                }
                yield Task(row["id"], data, suite)


def _call(text: str, kinds: list[str]) -> dict[str, Any]:
    """A gold call is Python, with literal arguments. Nothing is evaluated."""
    node: Any = ast.parse(text, mode="eval").body
    method = next(
        getattr(simulators()[kind][0], node.func.id) for kind in kinds if node.func.id in simulators()[kind][1]
    )
    pairs = [*zip(method.__code__.co_varnames[1:], node.args, strict=False), *((k.arg, k.value) for k in node.keywords)]
    return {"name": node.func.id, "arguments": {name: ast.literal_eval(value) for name, value in pairs}}


def _lines(archive: zipfile.ZipFile, name: str, **options: Any) -> list[Any]:
    return [json.loads(line, **options) for line in archive.read(f"bfcl_eval/data/{name}").splitlines() if line.strip()]


def _json_types(node: dict[str, Any]) -> dict[str, Any]:
    kind = node.get("type")
    return node | {"type": {"dict": "object", "float": "number"}.get(kind, kind)} if isinstance(kind, str) else node
