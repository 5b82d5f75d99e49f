"""The last thing that any run does, whatever its goal."""

from collections.abc import Iterator
from contextlib import contextmanager

from turncredit.stages.mirror import mirror
from turncredit.stages.run import FORMAT, Record, Run, reporting_failure
from turncredit.stages.summary import STAGES
from turncredit.tracking.results import SUMMARY
from turncredit.tracking.store import to_json


@contextmanager
def ending(run: Run, stage: str, summary: Record) -> Iterator[None]:
    """After the block, MLflow gets whatever a kill or an outage kept from it. The summary then marks the end."""
    with reporting_failure(stage), run.store.lock("ending"):
        yield
        for name in filter(run.store.has, (*STAGES, "advise", "promote")):
            mirror(run, name)
        run.tracker.set_status("FINISHED", None)
        run.home.write(SUMMARY, to_json(summary))


def end_with_file(run: Run, stage: str, file: str, result: Record) -> None:
    """For a study or advice."""
    summary = {"format": FORMAT, "status": "succeeded", "result": file, "mlflow_run_id": run.mlflow_run_id}
    with ending(run, stage, summary):
        run.home.write(file, to_json({"format": FORMAT, **result}))
