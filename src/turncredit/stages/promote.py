"""Registers the trained model, and moves the alias to it only if it beats the champion."""

from dataclasses import asdict
from pathlib import Path

from turncredit.evaluation.paired import paired_gain
from turncredit.evaluation.report import render_report
from turncredit.stages.run import FORMAT, Record, Run, read_record
from turncredit.tracking.store import write_json, write_text

# Past this share of errors in either evaluation, the verdict is inconclusive.
MAX_ERROR_SHARE = 0.1


def promote(run_uri: str, model: str, baseline: str, final: str, champion: str) -> Record:
    """Returns the run's summary, which it also writes to the run's folder."""
    run = Run.open(run_uri)
    evaluations = [read_record(uri) for uri in (baseline, final, champion)]
    summary: Record = read_record(run.stage("promote", lambda _: _promote(run, model, *evaluations)))["summary"]
    rewards = [step["reward"] for step in read_record(Path(model).parent)["history"]]
    write_text(run.folder / "report.html", render_report(summary, rewards))
    write_json(run.folder / "summary.json", summary)
    return summary


def judge(final: Record, champion: Record, stopped: str | None) -> tuple[str, str]:
    """The verdict (better, not_better or inconclusive) and the reason for it."""
    if stopped:
        return "inconclusive", f"training stopped early: {stopped}"
    for metrics in (final["metrics"], champion["metrics"]):
        if metrics["errors"] > MAX_ERROR_SHARE * metrics["n"]:
            return "inconclusive", f"{metrics['errors']} of {metrics['n']} held-out episodes ended in errors"
    gain = paired_gain(champion["outcomes"], final["outcomes"])
    reason = f"{gain.mean:+.2f} against the champion (95% interval {gain.low:+.2f} to {gain.high:+.2f})"
    return "better" if gain.low > 0 else "not_better", reason


def _promote(run: Run, model: str, baseline: Record, final: Record, champion: Record) -> Record:
    from turncredit.tracking.tracker import find_version

    name, alias, client = run.config.mlflow.model_name, run.config.mlflow.alias, run.tracker.client
    training = read_record(Path(model).parent)
    verdict, reason = judge(final, champion, training["stopped"])
    version = str(run.tracker.register(name, Path(model), training["steps"]).version)
    holder = find_version(client, name, alias)
    if verdict == "better" and (holder and str(holder.version)) not in (run.champion_version, version):
        verdict, reason = "inconclusive", f"@{alias} moved while this run was going, so its holder was not evaluated"
    client.set_model_version_tag(name, version, "verdict", verdict)
    if verdict == "better":
        client.set_registered_model_alias(name, alias, version)
    stages = ("prepare", "sft", "rollout", "grpo", "evaluate-baseline", "evaluate-champion", "evaluate-final")
    summary = {
        "format": FORMAT,
        "method": run.config.method,
        "status": "stopped" if training["stopped"] else "succeeded",
        "steps": training["steps"],
        "baseline": baseline["metrics"],
        "final": final["metrics"],
        "champion": champion["metrics"],
        "gain": asdict(paired_gain(baseline["outcomes"], final["outcomes"])),
        "promoted": verdict == "better",
        "verdict": verdict,
        "reason": reason,
        "model": model,
        "registered": f"models:/{name}/{version}",
        "mlflow_run_id": run.mlflow_run_id,
        "seconds": {each: read_record(run.store.fetch(each))["seconds"] for each in stages if run.store.has(each)},
    }
    client.log_dict(run.mlflow_run_id, summary, "summary.json")
    run.tracker.set_status("FINISHED")
    return {"summary": summary, "note": f"version {version}" + (f" is now @{alias}" if summary["promoted"] else "")}
