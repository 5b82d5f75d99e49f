"""Plays the held-out tasks and the guard sets once each. Every role meets the same tasks with the same seeds."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from turncredit.envs.snapshot import family
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe, too_many_errors
from turncredit.sampling.shard import Shard
from turncredit.seeds import derive_seed
from turncredit.stages.audit import new_tools
from turncredit.stages.run import Record, Run
from turncredit.stages.shards import merge, play_shard, shard_records


def evaluate_shard(run: Run, role: str, shard: Shard) -> Record:
    """`role` is baseline, champion, anchored or final."""
    if _is_baseline(run, role):
        return {"note": "it is the starting policy"}
    return play_shard(run, f"evaluate-{role}", shard, lambda artifact: _play(run, role, shard, artifact))


def evaluate(run: Run, role: str, shards: Sequence[str]) -> Record:
    if _is_baseline(run, role):
        return run.stage(f"evaluate-{role}", lambda artifact: _copy_baseline(run, artifact))
    return run.stage(f"evaluate-{role}", lambda artifact: _merge(run, role, shards, artifact))


def _model(run: Run, role: str) -> str:
    models = {"baseline": run.start, "champion": run.champion, "final": run.trained}
    if role == "anchored":  # which reads the store
        return run.anchored
    if role not in models:
        raise TurncreditError(f"the role to evaluate is one of baseline, champion, anchored, final, and not {role!r}")
    return models[role]


def _is_baseline(run: Run, role: str) -> bool:
    return role in ("champion", "anchored") and _model(run, role) == run.start


def _guards(run: Run, role: str) -> list[str]:
    """Promotion compares two models on them. ToolAnchor also shows what each of its stages forgot."""
    needed = run.config.uses_anchors or _model(run, role) in (run.champion, run.trained)
    return list(run.config.guards) if needed else []


def _play(run: Run, role: str, shard: Shard, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent

    settings, seed, played = run.config.evaluate, derive_seed(run.config.seed, "evaluate"), 0
    sets = {"held_out": None} | {f"guard-{name}": run.config.guard_env(name) for name in _guards(run, role)}
    with Agent(_model(run, role), run.config, sharers=shard.count, gathers=False) as agent:
        for side, env in sets.items():
            tasks = shard.of(run.tasks(side)[: settings.tasks])
            write_forest(agent.play(tasks, 1, seed, settings.temperature, shard=shard, env=env), artifact / _file(side))
            played += len(tasks)
    return {"metrics": {"episodes": played}, "note": f"{played} episodes"}


def _merge(run: Run, role: str, shards: Sequence[str], artifact: Path) -> Record:
    stage = f"evaluate-{role}"
    seconds = sum(record["seconds"] for record in shard_records(run, stage, shards))
    watched = new_tools(run)

    def result(side: str) -> Record:
        forest, _ = merge(run, stage, shards, _file(side))
        if failure := too_many_errors(forest, 1):
            run.store.delete(f"shards/{stage}")  # so that a resumed run plays them again
            raise TurncreditError(failure)
        write_forest(forest, artifact / _file(side))
        found: Record = {"metrics": describe(forest, watched), "outcomes": _outcomes(forest)}
        if side == "held_out" and (by := run.facts.get("split_by")):
            found["families"] = np.unique([family(g.task, by) for g in forest.groups], return_inverse=True)[1].tolist()
        return found

    record = result("held_out") | {"guards": {name: result(f"guard-{name}") for name in _guards(run, role)}}
    metrics = record["metrics"]
    calls = f"valid calls {metrics['valid_calls']:.0%}" if metrics["calls"] else "no calls"
    note = f"success {metrics['success']:.2f}, {calls}, {metrics['errors']} errors"
    return record | {"model": _model(run, role), "seconds": seconds, "note": note}


def _copy_baseline(run: Run, artifact: Path) -> Record:
    with run.store.fetch("evaluate-baseline") as baseline:
        for path in baseline.glob("*.jsonl.gz"):
            shutil.copy(path, artifact)
    return run.record("evaluate-baseline") | {"seconds": 0}


def _file(side: str) -> str:
    return EPISODES if side == "held_out" else f"{side}.jsonl.gz"


def _outcomes(forest: Forest) -> dict[str, float | None]:
    return {g.task.key: None if e.error else float(e.success) for g in forest.groups for e in g.episodes}
