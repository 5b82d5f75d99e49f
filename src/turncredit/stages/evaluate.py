"""Plays the held-out tasks once each."""

import shutil
from pathlib import Path

from turncredit.episodes.files import write_forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe, too_many_errors
from turncredit.seeds import derive_seed
from turncredit.stages.run import Record, Run, read_record


def evaluate(run_uri: str, model: str, role: str) -> str:
    """`role` names the result: baseline, final or champion. Every role meets the same tasks with the same seeds."""
    run = Run.open(run_uri)
    return run.stage(f"evaluate-{role}", lambda artifact: _evaluate(run, model, role, artifact))


def _evaluate(run: Run, model: str, role: str, artifact: Path) -> Record:
    baseline = run.store.fetch("evaluate-baseline")
    if run.store.has("evaluate-baseline") and read_record(baseline)["model"] == model:
        shutil.copy(baseline / "episodes.jsonl.gz", artifact)
        record: Record = read_record(baseline) | {"seconds": 0}
    else:
        record = _play(run, model, artifact)
    run.tracker.log(role, 0, record["metrics"])
    return record


def _play(run: Run, model: str, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent

    settings = run.config.evaluate
    tasks, seed = run.tasks("held_out")[: settings.tasks], derive_seed(run.config.seed, "evaluate")
    forest = Agent(model, run.config).play(tasks, 1, seed, settings.temperature)
    metrics = describe(forest)
    if failure := too_many_errors(forest, 1):
        raise TurncreditError(failure)
    write_forest(forest, artifact / "episodes.jsonl.gz")
    outcomes = {g.task.key: None if e.error else float(e.success) for g in forest.groups for e in g.episodes}
    calls = f"valid calls {metrics['valid_calls']:.0%}" if metrics["calls"] else "no calls"
    note = f"success {metrics['success']:.2f}, {calls}, {metrics['errors']} errors"
    return {"model": model, "metrics": metrics, "outcomes": outcomes, "note": note}
