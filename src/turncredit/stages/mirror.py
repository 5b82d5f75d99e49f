"""Copies a finished stage's record to MLflow. The store holds the truth, so this can be done late, or again."""

import time
from typing import TYPE_CHECKING

from turncredit.evaluation.report import render_table
from turncredit.seeds import digest
from turncredit.tracking.results import read_episodes

if TYPE_CHECKING:
    from turncredit.stages.run import Record, Run

_MIRRORED = "turncredit.record"


def mirror(run: "Run", stage: str) -> None:
    tracker, record = run.tracker, run.record(stage)
    child = tracker.child(stage, int((time.time() - record["seconds"]) * 1000)).info.run_id
    if tracker.client.get_run(child).data.tags.get(_MIRRORED) == digest(record):
        return
    if "history" in record:
        tracker.log_curves(stage, record["history"])
    else:  # with its time, since a sharded stage's run covers only the merge
        tracker.log(stage, metrics_of(record) | {"seconds": record["seconds"]})
    tracker.log_datasets(child, [run.datasets[name] for name in _datasets(record, stage) if name in run.datasets])
    if "table" in record:
        for run_id in (child, run.mlflow_run_id):
            tracker.client.log_text(run_id, render_table(record["table"]), f"{stage}.html")
    if stage in ("rollout", "evaluate-final") and shares_episodes(run):
        from turncredit.tracking.traces import log_traces

        log_traces(tracker, stage, read_episodes(run.store, stage))
    tracker.client.set_tag(child, "turncredit.store", run.store.uri(stage))
    tracker.set_status("FINISHED", stage)
    tracker.client.set_tag(child, _MIRRORED, digest(record))


def shares_episodes(run: "Run") -> bool:
    """Whether their text, which may be a customer's, may leave the run's store."""
    traces = run.config.mlflow.traces
    return traces if isinstance(traces, bool) else run.config.env.name in traces


def metrics_of(record: "Record") -> dict[str, float]:
    guards = record.get("guards", {})
    return {**record.get("metrics", {}), **{f"guard/{name}": g["metrics"]["success"] for name, g in guards.items()}}


def _datasets(record: "Record", stage: str) -> list[str]:
    if stage.startswith("evaluate"):
        return ["held_out", *(f"guard-{name}" for name in record.get("guards", ()))]
    return [] if stage in ("prepare", "promote") else ["training"]
