"""A process that imports the heavy libraries once, and runs each task of a local run in a fork of itself.

`kfp.local` still starts every task, as `python3`. That is `stand_in.py`, which hands its streams and surroundings to
this server and then ends as the fork does. Wherever there is no server, it becomes the plain interpreter.
"""

import atexit
import gc
import gzip
import importlib
import io
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from turncredit.credentials import scrub_output
from turncredit.kubeflow import stand_in

HEAVY = (
    "turncredit.kubeflow.pod",
    "turncredit.stages.study",
    "turncredit.stages.conclude",
    "turncredit.tracking.tracker",
    "mlflow.store.tracking.sqlalchemy_store",
    "torch",
    "turncredit.stages.agent",
    "turncredit.stages.progress",
    "peft",
)
GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg")
TIDYING_SECONDS = 120  # after Ctrl-C, unless it is pressed again
_BUFFERED = (io.TextIOWrapper, gzip.GzipFile, io.BufferedWriter, io.BufferedRandom)  # each may write to a later one


@contextmanager
def serving(folder: Path, modules: Sequence[str] = HEAVY) -> Iterator[list[str]]:
    """Yields the command that stands in for `python`. If this process is killed, the server deletes `folder`."""
    server = None
    if sys.platform == "linux":  # macOS's own libraries do not survive a fork
        with suppress(OSError):  # some file systems have no sockets
            server = _start(folder, modules)
    if not server:
        yield [sys.executable]
        return
    with server:
        try:
            yield [sys.executable, "-I", "-S", stand_in.__file__, str(folder)]
        except KeyboardInterrupt:
            with suppress(subprocess.TimeoutExpired):
                server.communicate(b"\n", TIDYING_SECONDS)  # a task may be finishing a checkpoint
            raise
        finally:
            server.kill()


def _start(folder: Path, modules: Sequence[str]) -> "subprocess.Popen[bytes]":
    with socket.socket(socket.AF_UNIX) as listener, stand_in.address(str(folder)) as address:
        listener.bind(address)  # here, so that a task which comes early waits
        listener.listen()
        command = [sys.executable, "-m", __name__, str(listener.fileno()), str(folder), *modules]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, pass_fds=[listener.fileno()]
        )


def _preload(modules: Sequence[str]) -> bool:
    """Says whether a fork would be as good as a new process: it keeps no other thread, and no GPU's driver."""
    scrub_output()  # a library's logger keeps the stream that it finds as it loads
    gc.disable()
    for name in modules:
        if select.select([sys.stdin], [], [], 0)[0]:
            return False
        importlib.import_module(name)
    gc.freeze()  # or each fork's collector would touch, and so copy, every page
    gc.enable()
    held = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    return threading.active_count() == 1 and not any(path.startswith(GPU_DEVICES) for path in held)


def _serve(listener: socket.socket) -> tuple[list[int], dict[str, Any]] | None:
    """Returns in each fork, with its streams and its request; and here with None, once the runner is gone."""
    os.close(os.pidfd_open(os.getpid()))  # on an old kernel, fail before taking a task
    tasks: dict[int, tuple[int, socket.socket]] = {}  # by the descriptor that tells of each one's end
    news: list[Any] = [sys.stdin, listener]
    while news or tasks:
        waiting = {caller: ended for ended, (_, caller) in tasks.items()}
        ready: Any = select.select([*news, *tasks, *waiting], [], [])[0][0]
        if ready is sys.stdin and os.read(0, 1):  # the runner was interrupted, and waits for the tasks to end
            news = []
            continue
        if ready is sys.stdin:
            for pid, _ in tasks.values():
                os.kill(pid, signal.SIGKILL)
            return None
        if ready is listener:
            caller = listener.accept()[0]
            streams = socket.recv_fds(caller, 1, 3)[1]
            with caller.makefile("rb") as lines:
                request = lines.readline()
            try:
                pid = os.fork()
            except OSError:  # its stand-in then runs it, and the other tasks go on
                pid = -1
                caller.close()
            if not pid:
                for ended, (_, other) in tasks.items():
                    os.close(ended)
                    other.close()
                with caller:
                    caller.sendall(b"%d\n" % os.getpid())
                return streams, json.loads(request)
            for stream in streams:
                os.close(stream)
            if pid > 0:
                tasks[os.pidfd_open(pid)] = pid, caller
            continue
        ended = waiting[ready] if isinstance(ready, socket.socket) else ready
        pid, caller = tasks.pop(ended)
        os.kill(pid, signal.SIGKILL)  # it has ended, or else its stand-in was killed
        with caller, suppress(OSError):
            caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os.close(ended)
    sys.exit()


def _take_over(streams: Sequence[int], request: dict[str, Any]) -> None:
    """Takes on the stand-in's surroundings."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.setpgid(0, request["group"])
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    if request["interruptible"]:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Or every task would draw the same unseeded numbers. `random` sees to this itself.
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    sys.argv = request["arguments"]


def _leave_early(succeeded: threading.Event) -> None:
    """The last exit handler. All that is left is to take each module apart, which with torch's takes half a second."""
    if succeeded.is_set():
        files = [each for each in gc.get_objects() if type(each) in _BUFFERED]
        for file in (*sorted(files, key=lambda each: _BUFFERED.index(type(each))), sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                file.close() if isinstance(file, gzip.GzipFile) else file.flush()
        os._exit(0)


def main(descriptor: str, folder: str, *modules: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the tasks answer it, and the runner then ends this
    atexit.register(_leave_early, succeeded := threading.Event())
    with socket.socket(fileno=int(descriptor)) as listener:
        task = _serve(listener) if _preload(modules) else None
    if task:
        _take_over(*task)
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif not sys.stdin.read():
        shutil.rmtree(folder, ignore_errors=True)
    succeeded.set()


if __name__ == "__main__":
    main(*sys.argv[1:])
