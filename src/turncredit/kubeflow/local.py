"""Runs a pipeline on this machine with `kfp.local`."""

import builtins
import io
import json
import os
import shlex
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from turncredit import disk
from turncredit.config import Config, config_text
from turncredit.cores import SHARERS, usable_cores
from turncredit.errors import TurncreditError
from turncredit.kubeflow import forks
from turncredit.kubeflow.site import Site
from turncredit.tracking import events
from turncredit.tracking.results import read_summary
from turncredit.tracking.store import Store, is_s3, open_store

Listener = Callable[[dict[str, Any]], None]


def run_pipeline(
    config: Config, out: str | Path, listener: Listener = lambda event: None, goal: str = "train", parallel: int = 1
) -> dict[str, Any]:
    """Runs or resumes the run in `out`, a folder or an S3 URI, and returns its summary.

    The stages' output goes to `out/run.log`. With the `goal` study or advise, it returns the comparison or the advice.
    `parallel` is how many of a study's arms run at once.
    """
    home = open_store(out)
    with tempfile.TemporaryDirectory() as name, _log(home, Path(name)) as log:
        scratch = Path(name)
        (scratch / "config.yaml").write_text(config_text(config), encoding="utf-8")
        with _sharing_cores(parallel), forks.serving(scratch) as forked, _as_python3(scratch):

            def listen(event: dict[str, Any]) -> None:
                # Not sooner, or the faults that `prepare` finds would wait for the server's imports.
                if (event["stage"], event.get("state")) == ("prepare", "done"):
                    with suppress(OSError):  # the next task will find the disk full, and say so
                        _shim(scratch / "python3", forked)
                listener(event)

            output = _Output(log, listen)
            with redirect_stdout(output):
                finished = _execute(config.method, goal, scratch, out=home.uri(), gpus="0", shards=parallel)
        summary = read_summary(home) if finished else {}
        if output.failed or summary.get("status", "failed") == "failed":
            raise TurncreditError(output.failure(home, scratch))
        return json.loads(home.read(summary["result"]) or b"") if "result" in summary else summary


def _execute(method: str, goal: str, scratch: Path, **parameters: Any) -> bool:
    """Says whether every task succeeded."""
    import kfp.local  # slow to import, so it comes after the server has begun on its own

    from turncredit.kubeflow.pipelines import build_pipeline, pipeline_for

    pipeline = build_pipeline(
        Site(image="", gpu_image="", retries=0), pipeline_for(method) if goal == "train" else goal
    )
    plain_print = builtins.print
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(have no effect in the current local runner|non-Python base image)")
        kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=str(scratch / "outputs"))
        try:
            pipeline(config=str(scratch / "config.yaml"), **parameters)
        except RuntimeError:
            return False
        finally:  # it swaps in a print that indents, and its threads may put the wrong one back
            builtins.print = plain_print
    return True


@contextmanager
def _sharing_cores(sharers: int) -> Iterator[None]:
    """Threads that outnumber the cores spend their time waiting for one another."""
    wanted = {"OMP_NUM_THREADS": str(max(1, usable_cores() // sharers)), SHARERS: str(sharers)} if sharers > 1 else {}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@contextmanager
def _log(home: Store, scratch: Path) -> Iterator[BinaryIO]:
    if not is_s3(home.uri()):
        with _claim(Path(home.uri())), Path(home.uri("run.log")).open("ab", buffering=0) as log:
            yield log
        return
    from turncredit.tracking.s3 import check_prefix

    check_prefix(home.uri())
    with (scratch / "run.log").open("wb", buffering=0) as log:
        try:
            yield log
        finally:
            with suppress(TurncreditError):  # the store may be what failed
                home.write("run.log", (home.read("run.log") or b"") + (scratch / "run.log").read_bytes())


@contextmanager
def _claim(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".run.lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "run.log").exists() and any(folder.glob("[!.]*")):
            raise TurncreditError(f"{folder} holds other files, and no run; give --out a new or empty folder")
        lock.acquire()
    except Timeout:
        raise TurncreditError(f"another run is using {folder}") from None
    except OSError as error:
        raise TurncreditError(f"cannot use {folder} as the run's folder: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _as_python3(scratch: Path) -> Iterator[None]:
    """`kfp.local` swaps "python3" for `sys.executable` in every argument, paths included. This makes that harmless."""
    _shim(scratch / "python3", [sys.executable])
    _shim(scratch / "mktemp", ["env", f"TMPDIR={scratch}", "mktemp"])  # each task makes a folder, and leaves it
    executable, path = sys.executable, os.environ.get("PATH", os.defpath)
    sys.executable, os.environ["PATH"] = "python3", f"{scratch}:{path}"
    try:
        yield
    finally:
        sys.executable, os.environ["PATH"] = executable, path


def _shim(file: Path, command: Sequence[str]) -> None:
    draft = file.with_suffix(".draft")  # a task may be running the old one
    draft.write_text(f'#!/bin/sh\nPATH="${{PATH#*:}}" exec {shlex.join(command)} "$@"\n')
    draft.chmod(0o700)
    draft.replace(file)


class _Output(io.TextIOBase):
    """Takes what `kfp.local` prints: all of it goes to the log, and the stages' events to the listener."""

    def __init__(self, log: BinaryIO, listener: Listener) -> None:
        self._log, self._listener, self._stdout = log, listener, sys.stdout
        self._last: dict[str, Any] = {"stage": "prepare"}

    @property
    def failed(self) -> bool:
        return self._last.get("state") == "failed"

    def write(self, text: str) -> int:
        if event := events.parse(text):
            # After a failure another shard may go on, and a launcher may know better than its ranks what failed.
            if not self.failed or event.get("state") == "failed":
                self._last = event
            with redirect_stdout(self._stdout):
                self._listener(event)
        with suppress(OSError):  # a full disk is for the stage to report, whose output must still be read
            self._log.write(text.encode(errors="backslashreplace"))
        return len(text)

    def failure(self, home: Store, scratch: Path) -> str:
        event, log = self._last, home.uri("run.log")
        if event.get("expected"):
            return str(event["error"])
        if full := next(filter(disk.is_full, (home.uri(), str(scratch.parent))), None):
            return f"the disk is full at {full}; {disk.ADVICE}"
        if event.get("state") == "done":
            return f"the stage after {event['stage']} could not start; see {log}"
        return f"{event['stage']} failed: {event.get('error', 'its process was killed, perhaps for memory')}; see {log}"
