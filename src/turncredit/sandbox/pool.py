"""Hands jobs to warm workers, one job at a time for each."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from turncredit.cores import usable_cores
from turncredit.deadline import untimed
from turncredit.sandbox.job import ARGUMENTS, SCRATCH, STDERR, STDIN, STDOUT, VALUE, Limits, Ran, SandboxError

PROGRAMS = "turncredit.sandbox.programs"
MOST_WORKERS = 16
DEFAULT_LIMITS = Limits()
# All that a worker has of an environment. Set order and threads are fixed, so that a replay repeats.
_VARIABLES = {
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
_workers = threading.local()


@dataclass(frozen=True)
class Job:
    program: str  # a function in the worker's module
    arguments: Mapping[str, Any] = field(default_factory=dict)
    stdin: str = ""


async def run_python(code: str, stdin: str = "", limits: Limits = DEFAULT_LIMITS) -> Ran:
    """Runs `code` as a script."""
    return (await run([Job("script", {"code": code}, stdin)], limits))[0]


async def run(jobs: Sequence[Job], limits: Limits = DEFAULT_LIMITS, module: str = PROGRAMS) -> list[Ran]:
    """One job, or two that are confined apart and joined by a socket. They end when the last does."""
    with untimed():
        return await asyncio.wrap_future(_threads().submit(_run, jobs, limits, module))


@cache
def require(module: str = PROGRAMS) -> None:
    """Fails now if code cannot be isolated here."""
    _threads().submit(_run, [Job("ready")], DEFAULT_LIMITS, module).result()


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(usable_cores(), MOST_WORKERS), "sandbox")


def _run(jobs: Sequence[Job], limits: Limits, module: str) -> list[Ran]:
    with tempfile.TemporaryDirectory(prefix="turncredit-sandbox-") as root:
        folders = [Path(root, str(number)) for number in range(len(jobs))]
        for job, folder in zip(jobs, folders, strict=True):
            (folder / SCRATCH).mkdir(parents=True)
            (folder / ARGUMENTS).write_text(json.dumps(job.arguments))
            (folder / STDIN).write_bytes(job.stdin.encode(errors="replace"))
        named = [(job.program, str(folder)) for job, folder in zip(jobs, folders, strict=True)]
        endings = _ask(module, {"limits": asdict(limits), "jobs": named})
        return [_read(folder, ending, limits) for folder, ending in zip(folders, endings, strict=True)]


def _ask(module: str, request: Mapping[str, Any]) -> Any:
    """A worker ends when its input closes, so it cannot outlive this process."""
    workers = vars(_workers)
    if module not in workers or workers[module].poll() is not None:
        variables = _VARIABLES | {"PYTHONPATH": str(Path(__file__).parents[2])}
        variables |= {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
        command = [sys.executable, "-P", "-m", "turncredit.sandbox.server", module]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        workers[module] = subprocess.Popen(command, env=variables, cwd="/", start_new_session=True, **pipes)
    worker = workers[module]
    try:
        worker.stdin.write(f"{json.dumps(request)}\n".encode())
        answer = json.loads(worker.stdout.read(65536))
    except (BrokenPipeError, ValueError):
        worker.kill()
        worker.wait()
        raise SandboxError("the sandbox's worker died") from None
    for each in answer if isinstance(answer, list) else [answer]:
        if each["refused"]:
            raise SandboxError(f"code cannot be isolated on this machine, so none is run: {each['refused']}")
    return answer


def _read(folder: Path, ending: Mapping[str, str | None], limits: Limits) -> Ran:
    """The code may have written anything to these files."""

    def text(name: str) -> str:
        with (folder / name).open("rb") as file:
            return file.read(limits.output_bytes).decode(errors="replace")

    output = text(STDOUT), text(STDERR)
    if ending["limit"]:
        return Ran(*output, ending["limit"], limited=True)
    try:
        result = json.loads(text(VALUE))
        return Ran(*output, str(result["error"])) if "error" in result else Ran(*output, None, result["value"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return Ran(*output, f"it {ending['ending']} before it had finished")
