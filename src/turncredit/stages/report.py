"""Writes a run's report."""

from turncredit.evaluation.report import render_report
from turncredit.stages.run import Record, Run


def write_report(run: Run, summary: Record) -> None:
    rewards = [step["reward"] for step in run.record("grpo")["history"]]
    run.home.write("report.html", render_report(summary, rewards).encode())
