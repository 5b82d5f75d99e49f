"""Registers the trained model, and moves the alias to it only if it beats the champion."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from turncredit.evaluation.gate import Judgement, judge, without_keys
from turncredit.stages.ending import ending
from turncredit.stages.mirror import mirror
from turncredit.stages.package import package
from turncredit.stages.report import write_report
from turncredit.stages.run import Record, Run, ended_early
from turncredit.stages.summary import records_of, summarise

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


def promote(run: Run) -> Record:
    """The record holds the run's summary, which also goes to the run's folder."""
    if not (run.store.has("package") or run.store.has("promote")):  # a pipeline has that done on a larger node
        package(run)
    record, training = run.stage("promote", lambda _: _promote(run)), run.record("grpo")
    with ending(run, "promote", record["summary"]):
        write_report(run, record["summary"])
        if not (ended_early(training) or training.get("adapter", True)):  # an adapter may name one as its base
            run.store.delete("registry")
    return record


def _promote(run: Run) -> Record:
    records = records_of(run)
    for stage in records:
        mirror(run, stage)
    training, champion, final = (records[stage] for stage in ("grpo", "evaluate-champion", "evaluate-final"))
    version = _register(run, training["steps"], final)
    if training["stopped"]:
        judged = _judge(run, version, final, champion, run.champion_version)
        # An error's text may quote a task, so MLflow gets none.
        public = judged.void("training stopped early")
        judged = judged.void(f"{public.finding}: {training['stopped']}")
    else:
        public = judged = _contend(run, version, final, champion)
    verdict, reason = judged.verdict, judged.reason
    waits = verdict == "better" and run.config.mlflow.approval
    run.tracker.client.set_model_version_tag(version.name, version.version, "verdict", verdict)
    summary: Record = summarise(run, records) | {"promoted": verdict == "better" and not waits, "verdict": verdict}
    summary |= {"reason": reason, "awaits_approval": waits, "gate": asdict(judged.gate)}
    summary |= {"registered": f"models:/{version.name}/{version.version}", "servable": run.store.uri("package/model")}
    run.tracker.client.log_dict(run.mlflow_run_id, summary | {"reason": public.reason}, "summary.json")
    metrics = {f"gain/{key}": value for key, value in summary["gain"].items()} | {"promoted": int(summary["promoted"])}
    note = f"version {version.version}" + (f" is now @{run.config.mlflow.alias}" if summary["promoted"] else "")
    return {"summary": summary, "metrics": metrics, "note": note + " waits for approval" * waits}


def _register(run: Run, steps: int, final: Record) -> "ModelVersion":
    from turncredit.tracking.registry import log_weights, register, registered_by

    if version := registered_by(run.tracker, steps):  # by an earlier attempt
        return version
    run.tracker.client.log_dict(run.mlflow_run_id, without_keys(final), f"evaluation-{steps}.json")
    facts = run.facts | {"success": f"{final['metrics']['success']:.3f}"}
    metrics = {key: final["metrics"][key] for key in ("success", "reward")}
    with run.store.fetch("grpo") as folder:
        facts["weights"] = log_weights(run.tracker, folder / "model", steps)
    with run.store.fetch("package") as folder:
        return register(run.tracker, run.config.mlflow.model_name, folder / "model", steps, facts, metrics)


def _judge(run: Run, version: "ModelVersion", final: Record, champion: Record, number: str | None) -> Judgement:
    """`number` is the champion's version."""
    from turncredit.tracking.registry import look_of

    margins = {name: guard.margin for name, guard in run.config.guards.items()}
    return judge(final, champion, margins, look_of(run.tracker.client, version, number))


def _contend(run: Run, version: "ModelVersion", final: Record, champion: Record) -> Judgement:
    """If another run took the alias meanwhile, this model must beat that one too, on its recorded evaluation."""
    from turncredit.tracking.aliases import crown
    from turncredit.tracking.registry import alias_lock, facts_of, find_version, read_json, record_look

    client, alias = run.tracker.client, run.config.mlflow.alias
    with alias_lock(client, version):
        judged = _judge(run, version, final, champion, run.champion_version)
        if client.get_model_version(version.name, version.version).tags.get("approval") == "rolled_back":
            return judged.void("an earlier attempt promoted it, and it was rolled back")
        looks = {run.champion_version: judged.gate.look}
        holder = find_version(client, version.name, alias)
        number = str(holder.version) if holder else None
        if judged.verdict == "better" and number not in (run.champion_version, str(version.version)):
            facts, moved = facts_of(holder) if holder else {}, f"@{alias} moved while this run was going"
            if not (holder and facts.get("conditions", "") == run.facts.get("conditions")):
                return judged.void(f"{moved}, and its holder was not evaluated under the same conditions")
            rival = read_json(client, str(holder.run_id), f"evaluation-{facts['steps']}.json")
            judged = _judge(run, version, without_keys(final), rival, number)
            judged = replace(judged, finding=f"{moved}, to version {number}: {judged.finding}")
            looks[number] = judged.gate.look
        if judged.conclusive:
            for opponent, look in looks.items():
                record_look(client, version, opponent, look)
        if judged.verdict == "better" and number != str(version.version):
            crown(client, version, alias, number, wait=run.config.mlflow.approval)
    return judged
