"""The commands that set up, check and run a config here, and trace a model."""

import os
import shlex
import sys
import time
from argparse import Namespace as Options
from pathlib import Path

from turncredit.errors import TurncreditError, printable


def run_command(options: Options) -> int:
    from turncredit.stages.sources import read_config

    started = time.monotonic()
    config = read_config(options.config, options.set)

    from turncredit.display import Display, clock, terminal
    from turncredit.evaluation.report import summary_rows, table_of
    from turncredit.kubeflow.local import run_pipeline

    out = (options.out or str(Path("runs", Path(options.config).stem))).rstrip("/") or "/"
    console = terminal(sys.stdout)
    display = Display(console)
    with display.bar:
        summary = run_pipeline(config, out, display)
    if table := table_of(summary):
        display.show_table(table)
    if summary["status"] == "skipped":
        console.print("\nNothing was trained." if table else "\nThe run was skipped.", style="bold")
        return 0
    rows = [*summary_rows(summary), ("Report", f"{out}/report.html")]
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        rows.append(("MLflow", f"mlflow ui --backend-store-uri {shlex.quote(f'sqlite:///{out}/mlflow.db')}"))
    console.print(f"\nThe run {summary['status']} after {clock(time.monotonic() - started)}.", style="bold")
    for name, text in rows:
        console.print(f"  {name:<17} {text}")
    return int(summary["status"] != "succeeded")


def init_command(options: Options) -> None:
    from turncredit.stages.starter import write_starter

    print(*write_starter(Path(options.folder), options.mcp), sep="\n")
    print(f"\nNext: cd {shlex.quote(options.folder)} && turncredit doctor config.yaml && turncredit run config.yaml")


def doctor_command(options: Options) -> int:
    from turncredit.stages.sources import read_config

    if not (options.gpus >= 1 and 1 <= options.gpu_memory <= 10_000):
        raise TurncreditError("--gpus should be at least 1, and --gpu-memory from 1 to 10,000 GiB")
    config = read_config(options.config, options.set)

    failed = False
    if options.only != "memory":
        from turncredit.stages.examine import examine

        for check, verdict, text in examine(config):
            print(f"{check:<10} {verdict}: {printable(text)}", flush=True)
            failed |= verdict == "FAILED"
    if options.only != "environment":
        from turncredit.kubeflow.nodes import spread
        from turncredit.stages.doctor import diagnose

        diagnosis = diagnose(config, *spread(config, options.gpus), options.gpu_memory * 2**30)
        print(*diagnosis.lines, sep="\n")
        failed |= not diagnosis.fits
    return int(failed)
