"""The commands that help to choose a method: before training, by training, and afterwards."""

import json
import sys
from argparse import Namespace as Options
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from turncredit.errors import TurncreditError, printable


def advise_command(options: Options) -> None:
    out, result = _run(options, "advise", options.set)
    _show(result["table"], [f"{result['note']}.", *(f"{k} was left out: {v}." for k, v in result["left_out"].items())])
    print(f"The figures are in {out}/advice.json.")


def study_command(options: Options) -> None:
    from turncredit.evaluation.comparison import comparison_notes, comparison_table

    changes = [f"study.arms={json.dumps(dict.fromkeys(options.methods))}"] if options.methods else []
    changes += [f"study.seeds={options.seeds}"] if options.seeds else []
    out, result = _run(options, "study", changes + options.set, options.parallel)
    _show(comparison_table(result), comparison_notes(result))
    print(f"The plots are in {out}/comparison.html.")


def compare_command(options: Options) -> None:
    from turncredit.evaluation.comparison import comparison_notes, comparison_table
    from turncredit.evaluation.page.comparison import render_comparison
    from turncredit.stages.compare import compare_runs

    if options.success is not None and not 0 < options.success <= 1:
        raise TurncreditError("--success should be above 0, and at most 1")
    result = compare_runs(options.runs, options.baseline, options.success)
    if options.out:
        options.out.write_text(render_comparison(result), encoding="utf-8")
    if options.json:
        print(json.dumps(result, indent=2))
        return
    _show(comparison_table(result), comparison_notes(result))
    print(f"The plots are in {options.out}." if options.out else "For the plots, add --out FILE.html.")


def _run(options: Options, goal: str, changes: Sequence[str], parallel: int = 1) -> tuple[str, dict[str, Any]]:
    from turncredit.stages.sources import read_config

    config = read_config(options.config, changes)

    from turncredit.display import Display, terminal
    from turncredit.kubeflow.local import run_pipeline

    out = (options.out or str(Path("runs", f"{Path(options.config).stem}-{goal}"))).rstrip("/") or "/"
    display, arms_began = Display(terminal(sys.stdout)), False

    def listen(event: dict[str, Any]) -> None:
        """Arms that run side by side would mix their stages' lines."""
        nonlocal arms_began
        arms_began |= event["stage"] == "arms"
        if parallel == 1 or not arms_began or event["stage"].startswith(("arm", "compare")):
            display(event)

    with display.bar:
        return out, run_pipeline(config, out, listen, goal, parallel)


def _show(table: Sequence[Sequence[str]], notes: Iterable[str]) -> None:
    from turncredit.display import Display, terminal

    Display(terminal(sys.stdout)).show_table([[printable(cell) for cell in row] for row in table])
    print("", *map(printable, notes), sep="\n")
