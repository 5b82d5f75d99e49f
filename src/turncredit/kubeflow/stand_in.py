"""Takes the place of `python -m MODULE ...`, and has the server in `forks.py` run that. It must start quickly."""

import json
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def address(folder: str) -> Iterator[str]:
    """Of the server's socket in `folder`, whose own path may be longer than an address can be."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/forks.socket"
    finally:
        os.close(descriptor)


def run(folder: str, arguments: list[str]) -> int | None:
    """The fork's exit code, or None if the server made none."""
    interruptible = signal.getsignal(signal.SIGINT) != signal.SIG_IGN
    request = {"arguments": arguments, "variables": dict(os.environ), "interruptible": interruptible}
    request |= {"folder": os.path.realpath("."), "group": os.getpgrp()}
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as replies:
        try:
            with address(folder) as path:
                server.connect(path)
            socket.send_fds(server, [b"\n"], [0, 1, 2])
            server.sendall(json.dumps(request).encode() + b"\n")
            pid = int(replies.readline())
        except (OSError, ValueError):
            return None
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the fork is in this group, so it gets its own
        with suppress(OSError, ValueError):
            return int(replies.readline())
    with suppress(ProcessLookupError):  # the server is gone, and nothing else would end the fork
        os.kill(pid, signal.SIGKILL)
    return -signal.SIGKILL


if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    code = run(folder, arguments[1:]) if arguments[:1] == ["-m"] else None
    if code is None:
        os.execv(sys.executable, [sys.executable, *arguments])
    sys.exit(code if code >= 0 else 128 - code)  # as a shell reports a signal
