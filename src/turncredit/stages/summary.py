"""A run's results, from its stages' records."""

from dataclasses import asdict

from turncredit.evaluation.paired import paired_gain
from turncredit.stages.audit import new_tools
from turncredit.stages.diagnose import summary_of
from turncredit.stages.run import FORMAT, Record, Run

STAGES = (
    *("prepare", "screen-sft", "sft", "screen-rl", "rollout", "score", "diagnose", "audit", "verify", "anchor-sft"),
    *("evaluate-baseline", "evaluate-champion", "evaluate-anchored", "grpo", "evaluate-final", "package"),
)


def records_of(run: Run) -> dict[str, Record]:
    """Those of the stages that have finished."""
    return {stage: run.record(stage) for stage in filter(run.store.has, STAGES)}


def summarise(run: Run, records: dict[str, Record]) -> Record:
    """All but the verdict and what the registry did."""
    roles = {stage.removeprefix("evaluate-"): each for stage, each in records.items() if stage.startswith("evaluate-")}
    training, baseline, final = records["grpo"], roles["baseline"], roles["final"]
    return {
        "format": FORMAT,
        "method": run.config.method,
        "status": "stopped" if training["stopped"] else "succeeded",
        "steps": training["steps"],
        "out_of_time": training.get("out_of_time", False),
        **{role: each["metrics"] for role, each in roles.items()},
        "guards": {
            name: {role: each["guards"][name]["metrics"] for role, each in roles.items() if each.get("guards")}
            for name in run.config.guards
        },
        **_of_method(run, records),
        "gain": asdict(paired_gain(baseline["outcomes"], final["outcomes"], final.get("families"))),
        "model": run.trained,
        "mlflow_run_id": run.mlflow_run_id,
        "seconds": {stage: record["seconds"] for stage, record in records.items()},
    }


def _of_method(run: Run, records: dict[str, Record]) -> Record:
    if "diagnose" in records:
        return summary_of(records["diagnose"])
    if "verify" not in records:
        return {}
    anchors = {key: records["verify"][key] for key in ("funnel", "rejections", "table", "note")}
    teachers = [each.model for each in run.config.anchor.teachers]
    return {"anchors": anchors | {"teachers": teachers, "new_tools": new_tools(run)}}
