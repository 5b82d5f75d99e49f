"""Several methods and seeds from one warm start. Each arm is a run of its own, which registers no model."""

import gc
import logging
from collections.abc import Callable

from turncredit.config import Config
from turncredit.credit.catalog import SCORED
from turncredit.errors import TurncreditError, one_line
from turncredit.sampling.shard import WHOLE, Shard, shard_names
from turncredit.stages.anchor_sft import anchor_sft
from turncredit.stages.arms import read_plan
from turncredit.stages.audit import audit
from turncredit.stages.diagnose import diagnose
from turncredit.stages.ending import ending
from turncredit.stages.evaluate import evaluate, evaluate_shard
from turncredit.stages.grpo import grpo
from turncredit.stages.prepare import prepare
from turncredit.stages.report import write_report
from turncredit.stages.resume import copy_stages, reopen_training
from turncredit.stages.rollout import rollout, rollout_shard
from turncredit.stages.run import Record, Run, reporting
from turncredit.stages.score import score
from turncredit.stages.summary import records_of, summarise
from turncredit.stages.verify import verify
from turncredit.tracking.events import emit
from turncredit.tracking.results import read_summary
from turncredit.tracking.store import open_store

logger = logging.getLogger(__name__)
SHARED = ("screen-rl", "evaluate-baseline")


def run_arms(run: Run, shard: Shard = WHOLE) -> Record:
    """This shard's, one after another. One that fails does not keep the rest from finishing."""
    if not (plan := read_plan(run.home)):
        raise TurncreditError(f"{run.uri} was not prepared as a study")
    arms, failures, metrics = shard.of(list(plan["arms"].items())), [], {}
    with reporting("arms"):
        for folder, arm in arms:
            try:
                summary = _run_arm(run, run.home.uri(f"arms/{folder}"), arm)
            except Exception as error:
                logger.exception("the arm %s failed", folder)
                failures.append(f"{folder}: {one_line(error)}")
                continue
            final = summary["final"] if "final" in summary else run.record("evaluate-baseline")["metrics"]
            metrics[f"{folder}/success"] = final["success"]
            emit(f"arm {folder}", state="done", note=f"success {final['success']:.2f}")
        if failures:
            fault = f"{len(failures)} of {len(arms)} arms failed, and the rest are kept; {failures[0]}"
            run.write_failure("arms", fault)
            raise TurncreditError(fault)
    return {"metrics": metrics, "note": f"{len(arms)} arms"}


def _run_arm(trunk: Run, uri: str, arm: Record) -> Record:
    if ended := _summary(uri):
        return ended
    run = prepare(Config.model_validate(arm["config"]), uri, trunk=(trunk, arm["name"]))
    assert run  # only retraining skips one
    with run.store.lock("prepare"):
        copy_stages(trunk, run, SHARED)
    _train(run)
    if not run.store.has("grpo"):  # its diagnosis ended it
        return _summary(uri)
    summary = summarise(run, records_of(run))
    if summary["status"] == "stopped":
        reopen_training(run)
        raise TurncreditError(f"errors stopped its training after {summary['steps']} steps")
    with ending(run, "arms", summary):
        write_report(run, summary)
    return summary


def _summary(uri: str) -> Record:
    """Empty unless the arm has ended well."""
    summary = read_summary(open_store(uri))
    return {} if summary.get("status") == "failed" else summary


def _train(run: Run) -> None:
    """The stages of the method's own pipeline. They share one Pod here, so an arm waits for a node only once."""
    method, whole = run.config.method, shard_names(1)

    def do(stage: Callable[..., Record], *arguments: object) -> Record:
        _free_memory()
        return stage(run, *arguments)

    def play(role: str) -> None:
        do(evaluate_shard, role, WHOLE)
        evaluate(run, role, whole)

    do(rollout_shard, WHOLE)
    rollout(run, whole)
    if method in SCORED:
        do(score)
    elif method == "critical-state" and not do(diagnose)["turn"]:
        return
    elif method == "toolanchor":
        for stage in (audit, verify, anchor_sft):
            do(stage)
        play("anchored")
    do(grpo)
    play("final")


def _free_memory() -> None:
    """The last stage's model is held in a cycle, and the next stage's servers and ranks cannot use torch's cache."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
