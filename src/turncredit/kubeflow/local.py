"""Runs a pipeline on this machine with `kfp.local`."""

import builtins
import io
import json
import os
import shlex
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

import kfp.local
from filelock import FileLock, Timeout

from turncredit.config import Config, config_text
from turncredit.cores import usable_cores
from turncredit.errors import TurncreditError
from turncredit.kubeflow.pipelines import build_pipeline, pipeline_for
from turncredit.kubeflow.site import Site
from turncredit.tracking import events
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
        output, pipeline = (
            _Output(log, listener),
            build_pipeline(
                Site(image="", gpu_image="", retries=0), pipeline_for(config.method) if goal == "train" else goal
            ),
        )
        with _as_python3(scratch), _sharing_cores(parallel), redirect_stdout(output), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(have no effect in the current local runner|non-Python base image)")
            kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=str(scratch / "outputs"))
            plain_print = builtins.print
            try:
                pipeline(config=str(scratch / "config.yaml"), out=home.uri(), gpus="0", shards=parallel)
            except RuntimeError:
                raise TurncreditError(output.failure(home.uri("run.log"))) from None
            finally:  # it swaps in a print that indents, and its threads may put the wrong one back
                builtins.print = plain_print
        summary: dict[str, Any] = json.loads(home.read("summary.json") or b"{}")
        if summary.get("status", "failed") == "failed" or output.failed:
            raise TurncreditError(output.failure(home.uri("run.log")))
        return json.loads(home.read(summary["result"]) or b"") if "result" in summary else summary


@contextmanager
def _sharing_cores(sharers: int) -> Iterator[None]:
    """Threads that outnumber the cores spend their time waiting for one another."""
    if shares := sharers > 1 and "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(max(1, usable_cores() // sharers))
    try:
        yield
    finally:
        if shares:
            del os.environ["OMP_NUM_THREADS"]


@contextmanager
def _log(home: Store, scratch: Path) -> Iterator[TextIO]:
    if not is_s3(home.uri()):
        with _claim(Path(home.uri())), Path(home.uri("run.log")).open("a", buffering=1) as log:
            yield log
        return
    from turncredit.tracking.s3 import check_prefix

    check_prefix(home.uri())
    with (scratch / "run.log").open("w", buffering=1) as log:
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
    shim = scratch / "python3"
    shim.write_text(f'#!/bin/sh\nPATH="${{PATH#*:}}" exec {shlex.quote(sys.executable)} "$@"\n')
    shim.chmod(0o700)
    executable, path = sys.executable, os.environ.get("PATH", os.defpath)
    sys.executable, os.environ["PATH"] = "python3", f"{scratch}:{path}"
    try:
        yield
    finally:
        sys.executable, os.environ["PATH"] = executable, path


class _Output(io.TextIOBase):
    """Takes what `kfp.local` prints: all of it goes to the log, and the stages' events to the listener."""

    def __init__(self, log: TextIO, listener: Listener) -> None:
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
        return self._log.write(text)

    def failure(self, log: str) -> str:
        event = self._last
        if event.get("expected"):
            return str(event["error"])
        if event.get("state") == "done":
            return f"the stage after {event['stage']} could not start; see {log}"
        return f"{event['stage']} failed: {event.get('error', 'its process was killed, perhaps for memory')}; see {log}"
