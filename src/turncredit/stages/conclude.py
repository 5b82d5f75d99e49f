"""Runs last, however the pipeline ended. A stage that was killed could not report that itself."""

from contextlib import suppress

from turncredit.credit.catalog import SCORED
from turncredit.errors import TurncreditError
from turncredit.stages.checkpoints import last_checkpoint
from turncredit.stages.diagnose import diagnose
from turncredit.stages.promote import promote
from turncredit.stages.run import OWNER, Record, Run, store_of
from turncredit.stages.summary import STAGES
from turncredit.tracking.results import read_summary
from turncredit.tracking.store import is_s3


def conclude(out: str, job: str, goal: str = "train") -> Record:
    """Leaves alone a run that this job did not prepare: another job may be training in it."""
    if not _prepared_by(out, job):
        return {"note": "this run trained nothing; see prepare"}
    run = Run.open(out)
    if goal != "train":
        _fail_unless_ended(run, goal)
    elif run.store.has("diagnose") and not run.record("diagnose")["turn"]:
        diagnose(run)  # which ends the run
    elif not run.store.has("promote"):
        _fail(run)
    elif run.home.read("summary.json") is None:
        promote(run)  # it was killed after its verdict
    summary = read_summary(run.home)
    ending = summary["status"].replace("skipped", "trained nothing")
    note = f"{summary['stage']} failed: {summary['error']}" if "error" in summary else f"the run {ending}"
    return {"metrics": {"succeeded": int(summary["status"] == "succeeded")}, "note": note}


def _prepared_by(out: str, job: str) -> bool:
    with suppress(TurncreditError):  # prepare has named the fault
        if is_s3(out):
            from turncredit.tracking.s3 import check_prefix

            check_prefix(out)
        return store_of(out).read(OWNER) == job.encode()
    return False


def _fail_unless_ended(run: Run, goal: str) -> None:
    if run.home.read("summary.json") is None:
        run.write_failure(goal, "it was refused or killed before it could end; the stage that failed says why")
    if "error" in read_summary(run.home):
        run.tracker.set_status("FAILED", None)


def _fail(run: Run) -> None:
    from turncredit.tracking.tracker import reaching

    method = run.config.method
    due = {"sft": run.warm_start, "score": method in SCORED and not run.store.has("evaluate-baseline")}
    due |= {"diagnose": method == "critical-state", "anchor-sft": run.has_anchors}
    due |= dict.fromkeys(("audit", "verify", "evaluate-anchored"), method == "toolanchor")
    due |= {f"screen-{purpose}": run.screens(purpose) for purpose in ("sft", "rl")}
    stages = (each for each in STAGES if due.get(each, True))
    stage = next((each for each in stages if not run.store.has(each)), "promote")
    if run.home.read("summary.json") is None:
        run.write_failure(stage, "its process was killed or could not start, perhaps for lack of memory")
    with reaching(run.tracker.client):
        run.tracker.set_status("FAILED", None, stage)
        if saved := last_checkpoint(run.store, stage):
            run.tracker.log_curves(stage, saved["history"])
