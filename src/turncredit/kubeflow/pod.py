"""What every component does around its stage: takes the cluster's settings, and shows the result in the UI."""

import logging
import math
import os
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.credentials import export, scrub_output, shown, withhold_quotes
from turncredit.errors import TurncreditError, one_line
from turncredit.stages.mirror import metrics_of
from turncredit.tracking import links
from turncredit.tracking.store import is_s3, open_store

if TYPE_CHECKING:
    from kfp.dsl import Markdown, Metrics

    from turncredit.stages.run import Record, Run

SETTINGS_MAP, OWN_SECRET = "turncredit-settings", "turncredit-credentials"
# Later ones win. Each Secret and ConfigMap is mounted, since KFP can pass as variables only keys that it is told.
SETTINGS, CREDENTIALS, TOOLS = (Path("/etc/turncredit", name) for name in ("settings", "credentials", "tools"))
_URI = "MLFLOW_TRACKING_URI"
_PLUGIN = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_WORKSPACE", "MLFLOW_TRACKING_")


@contextmanager
def entered() -> Iterator[None]:
    """Import a stage inside this: libraries read their variables as they load."""
    if links.in_pod():
        take_settings()
    scrub_output()
    logging.basicConfig(level=logging.WARNING, force=True)  # KFP's level would log every request
    try:
        yield
    except Exception as error:
        if links.in_pod():
            with suppress(OSError):
                Path("/dev/termination-log").write_text(shown(one_line(error)))  # kubectl and Argo show it
        raise


def take_settings() -> None:
    """If they name another MLflow than Kubeflow's plugin does, the plugin's run and credentials are not for it."""
    withhold_quotes()
    before = {name: value for name, value in os.environ.items() if name.startswith(_PLUGIN)}
    for folder in (SETTINGS, CREDENTIALS, TOOLS):
        export(folder, secret=folder != SETTINGS)
    if "MLFLOW_RUN_ID" in before and before.get(_URI, "").rstrip("/") != os.environ.get(_URI, "").rstrip("/"):
        for name, value in before.items():
            if os.environ[name] == value:
                del os.environ[name]


def runs_root() -> str:
    store = os.environ.get("TURNCREDIT_STORE", "").rstrip("/")
    return store and f"{store}/runs"


def run_uri(out: str, job: str) -> str:
    if not (out.strip() or runs_root()):
        raise TurncreditError("there is nowhere to store the run; set TURNCREDIT_STORE in turncredit-settings")
    uri = out.strip() or f"{runs_root()}/{job}"
    if links.in_pod() and not is_s3(uri):
        raise TurncreditError(f"Pods share no disk, so a run must be stored at an s3:// URI, and not at {uri}")
    return open_store(uri).uri()


def show(run: "Run | None", records: Mapping[str, "Record"], metrics: "Metrics", summary: "Markdown") -> None:
    """`records` are by stage. The UI shows the metrics as a table, and the summary under Visualization."""
    lines = []
    for stage, record in records.items():
        last_step = record["history"][-1] if record.get("history") else {}
        values = {key: value for key, value in (last_step | metrics_of(record)).items() if math.isfinite(value)}
        for key, value in values.items():
            metrics.log_metric(f"{stage}/{key}" if len(records) > 1 else key, value)
        lines += [f"## {stage}", "", _verbatim(record["note"]), ""]
        if table := record.get("table"):
            lines += [*(f"| {' | '.join(row)} |" for row in (table[0], ["---"] * len(table[0]), *table[1:])), ""]
        if values:
            lines += ["| Metric | Value |", "|---|---|", *(f"| `{k}` | {v:.4g} |" for k, v in values.items()), ""]
    if run:
        lines += ["Stored at:", "", _verbatim(run.uri), ""]
        if link := links.mlflow_run(run.facts.get("mlflow_experiment", ""), run.mlflow_run_id):
            lines.append(f"[The run in MLflow]({link})")
    Path(summary.path).write_text("\n".join(lines) + "\n", encoding="utf-8")


def _verbatim(text: str) -> str:
    """As a code block, so that nothing a tool or a model wrote becomes a link or markup."""
    lines = textwrap.wrap(shown(text), 110, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), "    ")
