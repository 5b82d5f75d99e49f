"""A new run that goes on from an earlier one's checkpoint, with that one's tasks, start and champion."""

import shutil
from collections.abc import Iterable
from dataclasses import replace

from turncredit.config import Config, differences
from turncredit.credit.catalog import STAGED
from turncredit.envs.driver import Driver
from turncredit.errors import TurncreditError
from turncredit.stages.checkpoints import last_checkpoint
from turncredit.stages.datasets import TaskSet, side_envs
from turncredit.stages.parts import make_driver
from turncredit.stages.run import Run, ended_early, store_of, write_record
from turncredit.tracking.store import open_store

# Everything else was pinned, or shaped what the checkpoint holds.
MAY_CHANGE = (
    *("resume_from ", "device ", "train.", "sampler.", "cluster.", "mlflow.traces ", "study.", "advise."),
    *("mlflow.approval ", "retention_days "),
    *(
        "rollout.concurrency ",
        "rollout.cache_tokens ",
        "rollout.max_error_share ",
        "env.timeout_seconds ",
        "env.retries ",
        "env.calls_per_second ",
        "env.code.",
    ),
    *("anchor.requests ", "anchor.retries ", "anchor.timeout_seconds ", "anchor.token_budget "),
)


def earlier_run(config: Config) -> Run | None:
    if not config.resume_from:
        return None
    uri = open_store(config.resume_from).uri()
    if not store_of(uri).has("prepare"):
        raise TurncreditError(f"resume_from: there is no run at {uri}")
    run = Run.open(uri)
    if changed := [each for each in differences(run.config, config) if not each.startswith(MAY_CHANGE)]:
        raise TurncreditError(f"resume_from: these must stay as they were in {uri}: {'; '.join(changed)}")
    if run.store.has("grpo") and not ended_early(run.record("grpo")):
        raise TurncreditError(
            f"resume_from: {uri} has finished training, and keeps no checkpoint; "
            f"finish it with --out, or train further with model: {run.trained}"
        )
    return run


def inherit(run: Run) -> None:
    """Copies what was found before RL. Finding it again could choose other tasks, another turn or other anchors."""
    if not run.resumes or run.store.has("grpo"):
        return
    earlier = Run.open(run.resumes[0])
    stages = ["rollout", "diagnose", "audit", "verify", "anchor-sft"]
    trained = any(last_checkpoint(store_of(each), stage) for each in run.resumes for stage in ("anchor-sft", "grpo"))
    if run.config.anchor.token_budget > earlier.config.anchor.token_budget and not trained:
        stages = ["rollout"]  # the answers so far are cached, so only the rest are paid for
    stages = ["screen-sft", "screen-rl", *stages * (run.config.method in STAGED)]
    copy_stages(earlier, run, stages)


def copy_stages(source: Run, run: Run, stages: Iterable[str]) -> None:
    """Those that `source` has finished, and `run` has not."""
    for stage in (each for each in stages if source.store.has(each) and not run.store.has(each)):
        with run.store.publish(stage) as artifact:
            if stage == "anchor-sft":  # the model is read where it lies
                write_record(artifact, source.record(stage) | {"model": source.anchored})
            else:
                with source.store.fetch(stage) as folder:
                    shutil.copytree(folder, artifact, dirs_exist_ok=True)


def reopen_training(run: Run) -> None:
    """So that training which errors stopped goes on from its checkpoint."""
    for stage in ("package", "evaluate-final", "grpo", "promote"):  # in this order, a kill on the way is harmless
        run.store.delete(stage)


def earlier_sets(run: Run, config: Config, driver: Driver) -> dict[str, TaskSet]:
    """From its snapshots, since the data may have changed."""
    etags, sets = run.record("prepare").get("etags", {}), {}
    for side, env in side_envs(config).items():
        each = TaskSet(env, make_driver(env) if side.startswith("guard-") else driver, run.tasks(side), {})
        sets[side] = replace(each, etags=etags.get(each.source, {}))
    return sets
