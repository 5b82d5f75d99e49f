"""The `turncredit` command. Its imports wait until they are needed, so that help and errors come at once."""

import argparse
import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from turncredit.errors import TurncreditError, one_line


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="turncredit", description="Train tool-using LLM agents by RL.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run a pipeline on this machine", description="Run a pipeline here.")
    run.add_argument("config", metavar="CONFIG", help="a YAML file, or a bundled recipe such as demo")
    run.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting; repeatable")
    run.add_argument("--out", metavar="DIR", help="the run's folder; the same one resumes (default: runs/CONFIG)")
    run.set_defaults(command=_run)
    options = parser.parse_args(arguments)
    try:
        status: int = options.command(options)
    except (TurncreditError, OSError) as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; the same command resumes", file=sys.stderr)
        return 130
    return status


def _run(options: argparse.Namespace) -> int:
    from turncredit.config import load_config

    started = time.monotonic()
    config = load_config(options.config, options.set)

    from rich.console import Console

    from turncredit.display import Display, clock
    from turncredit.evaluation.report import summary_rows
    from turncredit.kubeflow.local import run_pipeline

    folder = Path(options.out or Path("runs", Path(options.config).stem))
    console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)
    display = Display(console)
    with display.bar:
        summary = run_pipeline(config, folder, display)
    rows = [*summary_rows(summary), ("Report", str(folder / "report.html"))]
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        rows.append(("MLflow", f"mlflow ui --backend-store-uri {shlex.quote(f'sqlite:///{folder}/mlflow.db')}"))
    console.print(f"\nThe run {summary['status']} after {clock(time.monotonic() - started)}.", style="bold")
    for name, text in rows:
        console.print(f"  {name:<17} {text}")
    return int(summary["status"] != "succeeded")
