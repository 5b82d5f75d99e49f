"""Runs a program that must not outlive the process that started it, even one that is killed outright."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

POLL_SECONDS = 0.2


def start(command: Sequence[str], **options: Any) -> "subprocess.Popen[str]":
    """The process leads a group that holds the program and its children. It ends when the program does."""
    # -P keeps this package's folder, with its `config` and `errors`, off the path.
    keeper = [sys.executable, "-P", __file__, str(os.getpid()), *command]
    return subprocess.Popen(keeper, start_new_session=True, stdin=subprocess.DEVNULL, text=True, **options)


def stop(process: "subprocess.Popen[str]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def end_with(parent: int) -> None:
    """Kills this process's whole group once `parent` is gone. Call it only in a group's leader."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def ending(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"


if __name__ == "__main__":
    end_with(int(sys.argv[1]))
    try:
        print(f"it {ending(subprocess.call(sys.argv[2:]))}", flush=True)
    except OSError as error:
        print(f"it could not be run: {error}", flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)
