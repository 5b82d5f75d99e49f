"""Writes a run's report, and the copy of it that may be shown outside the run's store."""

from turncredit.errors import TurncreditError
from turncredit.evaluation.page.page import render_page
from turncredit.evaluation.report import without_errors
from turncredit.stages.checkpoints import last_checkpoint
from turncredit.stages.exhibits import sources_of
from turncredit.stages.mirror import shares_episodes
from turncredit.stages.run import Record, Run, store_of
from turncredit.stages.summary import records_of
from turncredit.tracking.results import read_summary

REPORT = "report.html"


def write_report(run: Run, summary: Record) -> None:
    """To the run's folder and to MLflow."""
    run.home.write(REPORT, report_of(run, summary))
    run.tracker.client.log_text(run.mlflow_run_id, public_report(run, summary).decode(), REPORT)


def public_report(run: Run, summary: Record) -> bytes:
    """For MLflow and Kubeflow. It holds no episode and no error's text, unless `mlflow.traces` allows them out."""
    if shares_episodes(run):
        return run.home.read(REPORT) or report_of(run, summary)
    return report_of(run, without_errors(summary), episodes=False)


def report_of(run: Run, summary: Record, episodes: bool = True) -> bytes:
    records = records_of(run)
    if "grpo" not in records and (saved := last_checkpoint(run.store, "grpo")):
        records["grpo"] = saved | {"seconds": sum(step["seconds"] for step in saved["history"])}
    sources = list(sources_of(run, records, records.get("grpo", {}).get("history", []))) if episodes else None
    return render_page(run.home.uri(REPORT), summary, records, sources)


def stored_run(uri: str) -> tuple[Run, Record]:
    """With its summary, however it ended, or if it has not."""
    if not store_of(uri).has("prepare"):
        raise TurncreditError(f"there is no run at {uri}; give the folder or s3:// URI that holds its artifacts/")
    run = Run.open(uri)
    summary = read_summary(run.home) or {"method": run.config.method, "status": "unfinished"}
    if "result" in summary:
        raise TurncreditError(f"{uri} is a study or advice, whose result is {summary['result']}; give one run or arm")
    return run, summary
