"""Runs a training stage: in this process, or under torchrun with a process for each rank."""

import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from turncredit import tether
from turncredit.errors import TurncreditError, one_line
from turncredit.stages.layout import Purpose, lay_out, visible_gpus
from turncredit.stages.run import Record, Run, reporting

if TYPE_CHECKING:
    from turncredit.stages.team import Team

Train = Callable[[Run, "Team", Path], Record]
GATHERING_SECONDS = 86400  # for the other nodes to start; the job's launcher gives up on them sooner
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def launch(run: Run, stage: str, purpose: Purpose, train: Train) -> Record:
    """On a node of a TrainJob, the variables that Kubeflow Trainer sets for torchrun say which node of how many."""
    nodes, node = int(os.environ.get("PET_NNODES", 1)), int(os.environ.get("PET_NODE_RANK", 0))

    def alone(artifact: Path) -> Record:
        from turncredit.stages.team import Team

        return train(run, Team(), artifact)

    if not run.store.has(stage):
        with reporting(stage), _recording_failure(run, stage, leads=not node):
            layout = lay_out(run.config, purpose, visible_gpus(run.config), nodes)
            if layout.uses_zero(run.config):
                _torchrun([run.uri, stage, f"{train.__module__}:{train.__name__}"], layout.ranks, nodes)
                return run.record(stage)
    return run.stage(stage, alone)


@contextmanager
def _recording_failure(run: Run, stage: str, leads: bool) -> Iterator[None]:
    """A rank that was killed could not do this, and what the others recorded is only a consequence."""
    try:
        yield
    except TurncreditError as error:
        if leads and not run.store.has(stage):
            run.write_failure(stage, one_line(error))
        raise


def _torchrun(arguments: list[str], ranks: int, nodes: int) -> None:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    options = [f"--nproc-per-node={ranks}", "--max-restarts=0"]
    variables = {"OMP_NUM_THREADS": str(max(1, _cores() // ranks)), "GLOO_SOCKET_IFNAME": "lo" * (nodes == 1)}
    variables = {name: value for name, value in variables.items() if value and name not in os.environ}
    if nodes == 1:
        options += ["--standalone", "--local-addr=127.0.0.1"]
    else:
        options += [f"--rdzv-conf=timeout={GATHERING_SECONDS}"]
    with tempfile.TemporaryDirectory() as notes, _restoring(variables | {"PYTHONPATH": os.pathsep.join(sys.path)}):
        try:
            script = ["--module", "turncredit.stages.rank", *arguments, notes, str(os.getpid())]
            run.run(run.parse_args([*options, f"--log-dir={notes}/logs", *script]))
        except ChildFailedError as error:
            raise TurncreditError(
                _cause({r: each.exitcode for r, each in error.failures.items()}, Path(notes))
            ) from None
        except SignalException as error:
            raise (KeyboardInterrupt if error.sigval == signal.SIGINT else SystemExit(128 + error.sigval)) from None


def _cause(codes: Mapping[int, int], notes: Path) -> str:
    """One rank's failure makes the others fail too, and torchrun ends the rest with SIGTERM."""
    told = [json.loads(path.read_text()) for path in sorted(notes.glob("*.json"), key=lambda p: p.stat().st_mtime_ns)]
    if expected := [each["error"] for each in told if each["expected"]]:
        return str(expected[0])
    rank = min(codes, key=lambda each: (codes[each] == -signal.SIGTERM, codes[each] > 0))
    if told and (codes[rank] > 0 or codes[rank] == -signal.SIGTERM):
        return f"rank {told[0]['rank']} failed: {told[0]['error']}"
    hint = ", perhaps for lack of memory" * (codes[rank] == -signal.SIGKILL)
    return f"rank {rank} {tether.ending(codes[rank])}{hint}; the run can resume from its last checkpoint"


def _cores() -> int:
    import torch

    return int(torch.get_num_threads())


@contextmanager
def _restoring(variables: Mapping[str, str]) -> Iterator[None]:
    """torchrun changes this process's variables and signal handlers."""
    environment, handlers = dict(os.environ), {each: signal.getsignal(each) for each in _SIGNALS}
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        for each, handler in handlers.items():
            if signal.getsignal(each) is not handler:
                signal.signal(each, handler)
