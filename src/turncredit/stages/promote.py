"""Registers the trained model, and moves the alias to it only if it beats the champion."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from turncredit.evaluation.gate import judge, without_keys
from turncredit.evaluation.paired import paired_gain
from turncredit.evaluation.report import render_report
from turncredit.stages.audit import new_tools
from turncredit.stages.diagnose import summary_of
from turncredit.stages.mirror import mirror
from turncredit.stages.run import FORMAT, Record, Run, ended_early
from turncredit.tracking.store import to_json

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

STAGES = (
    *("prepare", "sft", "rollout", "score", "diagnose", "audit", "verify", "anchor-sft"),
    *("evaluate-baseline", "evaluate-champion", "evaluate-anchored", "grpo", "evaluate-final"),
)


def promote(run: Run) -> Record:
    """The record holds the run's summary, which also goes to the run's folder."""
    record, training = run.stage("promote", lambda _: _promote(run)), run.record("grpo")
    rewards = [step["reward"] for step in training["history"]]
    run.home.write("report.html", render_report(record["summary"], rewards).encode())
    if not (ended_early(training) or training.get("adapter", True)):  # an adapter may name one as its base
        run.store.delete("registry")
    mirror(run, "promote")
    run.tracker.set_status("FINISHED", None)
    run.home.write("summary.json", to_json(record["summary"]))  # last, so that it marks the end
    return record


def _promote(run: Run) -> Record:
    records = {stage: run.record(stage) for stage in filter(run.store.has, STAGES)}
    for stage in records:
        mirror(run, stage)
    training, baseline, champion, final = (
        records[stage] for stage in ("grpo", "evaluate-baseline", "evaluate-champion", "evaluate-final")
    )
    roles = {stage.removeprefix("evaluate-"): each for stage, each in records.items() if stage.startswith("evaluate-")}
    version = _register(run, training["steps"], final)
    if training["stopped"]:
        verdict, reason = "inconclusive", f"training stopped early: {training['stopped']}"
    else:
        verdict, reason = _contend(run, version, final, champion)
    run.tracker.client.set_model_version_tag(version.name, version.version, "verdict", verdict)
    summary = {
        "format": FORMAT,
        "method": run.config.method,
        "status": "stopped" if training["stopped"] else "succeeded",
        "steps": training["steps"],
        "out_of_time": training.get("out_of_time", False),
        "baseline": baseline["metrics"],
        "final": final["metrics"],
        "champion": champion["metrics"],
        "guards": {
            name: {role: each["guards"][name]["metrics"] for role, each in roles.items() if each.get("guards")}
            for name in run.config.guards
        },
        **_of_method(run, records),
        "gain": asdict(paired_gain(baseline["outcomes"], final["outcomes"], final.get("families"))),
        "promoted": verdict == "better",
        "verdict": verdict,
        "reason": reason,
        "model": run.trained,
        "registered": f"models:/{version.name}/{version.version}",
        "mlflow_run_id": run.mlflow_run_id,
        "seconds": {stage: record["seconds"] for stage, record in records.items()},
    }
    # An error's text may quote a task, so MLflow gets none.
    public = summary | {"reason": "training stopped early"} if training["stopped"] else summary
    run.tracker.client.log_dict(run.mlflow_run_id, public, "summary.json")
    metrics = {f"gain/{key}": value for key, value in summary["gain"].items()} | {"promoted": int(verdict == "better")}
    note = f"version {version.version}" + (f" is now @{run.config.mlflow.alias}" if summary["promoted"] else "")
    return {"summary": summary, "metrics": metrics, "note": note}


def _of_method(run: Run, records: dict[str, Record]) -> Record:
    if "diagnose" in records:
        return summary_of(records["diagnose"])
    if "verify" not in records:
        return {}
    anchors = {key: records["verify"][key] for key in ("funnel", "rejections", "table", "note")}
    anchors |= {"teachers": [each.model for each in run.config.anchor.teachers], "new_tools": new_tools(run)}
    return {"anchors": anchors, "anchored": records["evaluate-anchored"]["metrics"]}


def _register(run: Run, steps: int, final: Record) -> "ModelVersion":
    from turncredit.tracking.registry import register, registered_by

    if version := registered_by(run.tracker, steps):  # by an earlier attempt
        return version
    run.tracker.client.log_dict(run.mlflow_run_id, without_keys(final), f"evaluation-{steps}.json")
    facts = run.facts | {"success": f"{final['metrics']['success']:.3f}"}
    metrics = {key: final["metrics"][key] for key in ("success", "reward")}
    with run.store.fetch("grpo") as folder:
        return register(run.tracker, run.config.mlflow.model_name, folder / "model", steps, facts, metrics)


def _contend(run: Run, version: "ModelVersion", final: Record, champion: Record) -> tuple[str, str]:
    """If another run took the alias meanwhile, this model must beat that one too, on its recorded evaluation."""
    from turncredit.tracking.registry import alias_lock, facts_of, find_version, read_json

    client, alias = run.tracker.client, run.config.mlflow.alias
    margins = {name: guard.margin for name, guard in run.config.guards.items()}
    verdict, reason = judge(final, champion, margins)
    if verdict != "better":
        return verdict, reason
    with alias_lock(client, version):
        holder = find_version(client, version.name, alias)
        if (holder and str(holder.version)) not in (run.champion_version, str(version.version)):
            facts, moved = facts_of(holder) if holder else {}, f"@{alias} moved while this run was going"
            if not (holder and facts.get("conditions", "") == run.facts.get("conditions")):
                return "inconclusive", f"{moved}, and its holder was not evaluated under the same conditions"
            rival = read_json(client, str(holder.run_id), f"evaluation-{facts['steps']}.json")
            verdict, reason = judge(without_keys(final), rival, margins)
            reason = f"{moved}, to version {holder.version}: {reason}"
        if verdict == "better":
            client.set_registered_model_alias(version.name, alias, version.version)
    return verdict, reason
