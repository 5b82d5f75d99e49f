"""A warm worker. It forks a confined process for each job, and holds it to its limits.

It never reads a job's contents, so no later job can find them in its memory.
"""

import gc
import importlib
import json
import os
import random
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from turncredit.sandbox.job import ARGUMENTS, LINK_FD, SCRATCH, STDERR, STDIN, STDOUT, VALUE, VALUE_FD, Limits
from turncredit.tether import ending

POLL_SECONDS = 0.02
PATIENCE = 3  # times the CPU limit, by the clock


def serve(module: str) -> None:
    """Reads a request a line, and answers each with how its jobs ended."""
    try:
        from turncredit.sandbox.jail import Jail

        jail, programs = Jail(), importlib.import_module(module)
    except Exception as error:
        print(json.dumps({"refused": str(error)}), flush=True)
        return
    gc.freeze()  # or each child's first collection would copy the whole heap
    for line in sys.stdin:
        request = json.loads(line)
        limits, links = Limits(**request["limits"]), socket.socketpair()
        children = []
        for (name, folder), link in zip(request["jobs"], links, strict=False):
            report, reporting = os.pipe()
            if not (pid := os.fork()):
                _work(jail.enter, getattr(programs, name), Path(folder), limits, link.fileno(), reporting)
            os.close(reporting)
            children.append(_Child(pid, Path(folder), limits, report))
        for link in links:
            link.close()
        print(json.dumps(_watch(children)), flush=True)


def _work(
    confine: Callable[[Path, Limits], None], program: Callable[..., Any], folder: Path, limits: Limits, *kept: int
) -> NoReturn:
    link, reporting = kept
    try:
        arguments = (folder / ARGUMENTS).read_bytes()
        files = [os.open(folder / STDIN, os.O_RDONLY)]
        files += [os.open(folder / name, os.O_WRONLY | os.O_CREAT) for name in (STDOUT, STDERR, VALUE)]
        os.chdir(folder / SCRATCH)
        os.environ["HOME"] = os.environ["TMPDIR"] = str(folder / SCRATCH)
        confine(folder / SCRATCH, limits)
    except BaseException as error:
        os.write(reporting, str(error).encode() or b"unknown")
        os._exit(1)
    try:
        # From here on the report is closed, so the code cannot pass itself off as a broken sandbox.
        for number, descriptor in enumerate([os.dup(each) for each in (*files, link)]):
            os.dup2(descriptor, number)
        os.closerange(LINK_FD + 1, 1024)
        streams = [open(n, "w" if n else "r", encoding="utf-8", closefd=False) for n in range(3)]  # noqa: SIM115
        sys.stdin, sys.stdout, sys.stderr = streams
        random.seed(0)
        try:
            result = json.dumps({"value": program(**json.loads(arguments))})
        except BaseException as error:
            result = json.dumps({"error": f"{type(error).__name__}: {error}".removesuffix(": ")[:1000]})
        for stream in streams[1:]:
            with suppress(Exception):
                stream.flush()
        os.write(VALUE_FD, result.encode())
    finally:
        os._exit(0)


class _Child:
    def __init__(self, pid: int, folder: Path, limits: Limits, report: int) -> None:
        self.pid, self._folder, self.limits = pid, folder, limits
        self.handle, self._report = os.pidfd_open(pid), report
        self.limit: str | None = None

    def police(self, overdue: bool) -> None:
        fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
        seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        if overdue or seconds > self.limits.seconds:
            self.limit = f"it ran past the limit of {self.limits.seconds:g} s"
        elif int(fields[17]) > self.limits.threads:
            self.limit = f"it started more than {self.limits.threads} threads"
        else:
            self.limit = self._excess()
        if self.limit:
            os.kill(self.pid, signal.SIGKILL)

    def end(self) -> dict[str, str | None]:
        with os.fdopen(self._report) as report:
            refused = report.read()
        os.kill(self.pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        os.close(self.handle)
        return {"refused": refused, "limit": self.limit or self._excess(), "ending": ending(code)}

    def _excess(self) -> str | None:
        limits, sizes = self.limits, []
        with suppress(FileNotFoundError):  # the code is free to delete its files meanwhile
            if any((self._folder / name).stat().st_size > limits.output_bytes for name in (STDOUT, STDERR, VALUE)):
                return f"it wrote more than {limits.output_bytes:,} bytes of output"
        for entry in os.scandir(self._folder / SCRATCH):
            with suppress(FileNotFoundError):
                sizes.append(entry.stat().st_size)
        written = 0  # which counts files that were deleted while open
        with suppress(OSError):  # it has ended
            written = int(Path(f"/proc/{self.pid}/io").read_text().split()[3]) - 3 * limits.output_bytes
        if len(sizes) > limits.files or max(sum(sizes), written) > limits.disk_bytes:
            return f"it wrote more than {limits.files} files or {limits.disk_bytes:,} bytes"
        return None


def _watch(children: Sequence[_Child]) -> list[dict[str, str | None]]:
    """Until the last one ends. It gets longer by the clock, so that it outlasts one that it waits for."""
    began, running = time.monotonic(), list(children)
    while children[-1] in running:
        ended, _, _ = select.select([child.handle for child in running], [], [], POLL_SECONDS)
        running = [child for child in running if child.handle not in ended]
        for child in (child for child in running if not child.limit):
            child.police(time.monotonic() - began > (PATIENCE + children.index(child)) * child.limits.seconds)
    return [child.end() for child in children]


if __name__ == "__main__":
    serve(sys.argv[1])
