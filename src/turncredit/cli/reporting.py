"""The command that writes a run's report again."""

from argparse import Namespace as Options
from pathlib import Path

from turncredit.errors import TurncreditError


def report_command(options: Options) -> None:
    from turncredit.stages.report import REPORT, report_of, stored_run

    if "://" in str(options.out or ""):
        raise TurncreditError(f"--out is a file on this machine, and not {options.out}")
    run, summary = stored_run(str(options.run).rstrip("/") or "/")
    page = report_of(run, summary)
    if options.out:
        Path(options.out).write_bytes(page)
    else:
        run.home.write(REPORT, page)
    print(options.out or run.home.uri(REPORT))
