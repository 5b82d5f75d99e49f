"""The closing summary in words, and as one self-contained page."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any


def summary_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    baseline, final, gain = summary["baseline"], summary["final"], summary["gain"]
    errors = (
        f"; errors: {baseline['errors']} before, {final['errors']} after"
        if baseline["errors"] + final["errors"]
        else ""
    )
    early = ", until train.max_hours ran out" if summary.get("out_of_time") else ""
    return [
        ("Held-out success", f"{baseline['success']:.2f} -> {final['success']:.2f} on {final['n']} tasks{errors}"),
        ("Gain", f"{gain['mean']:+.2f} (95% interval {gain['low']:+.2f} to {gain['high']:+.2f})"),
        ("Training", f"{summary['steps']} steps of {summary['method']}{early}"),
        *_method_rows(summary),
        ("Promoted" if summary["promoted"] else "Not promoted", summary["reason"]),
        ("Registered as", summary["registered"]),
        ("Model", summary["model"]),
    ]


def table_of(summary: Mapping[str, Any]) -> list[list[str]]:
    """The diagnosis or the anchors' funnel, if the run has one."""
    return list((summary.get("diagnosis") or summary.get("anchors") or {}).get("table", []))


def _method_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "diagnosis" in summary:
        yield "Diagnosis", summary["diagnosis"]["note"]
    if anchors := summary.get("anchors"):
        yield "Anchors", f"{anchors['note']}; teachers: {', '.join(anchors['teachers'])}"
        if anchors["new_tools"]:
            yield "New tool called", _course(summary, "new_tool_rate")
        yield "Success by stage", _course(summary, "success")
        yield from ((f"Guard {name}", _course(guard, "success")) for name, guard in summary["guards"].items())


def _course(roles: Mapping[str, Any], metric: str) -> str:
    stages = {"baseline": "before", "anchored": "after SFT", "final": "after RL"}
    return ", ".join(f"{roles[role][metric]:.2f} {when}" for role, when in stages.items())


def render_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is its heading."""
    lines = ("".join(f"<t{'d' if n else 'h'}>{escape(cell)}" for cell in row) for n, row in enumerate(rows))
    return f'<table border="1" cellpadding="6" style="border-collapse:collapse"><tr>{"<tr>".join(lines)}</table>'


def render_report(summary: Mapping[str, Any], rewards: Sequence[float]) -> str:
    rows = "".join(f"<tr><th>{escape(name)}<td>{escape(text)}" for name, text in summary_rows(summary))
    low, high = min([0.0, *rewards]), max([1.0, *rewards])
    points = " ".join(
        f"{40 + 560 * step / max(len(rewards) - 1, 1):.1f},{210 - 200 * (reward - low) / (high - low):.1f}"
        for step, reward in enumerate(rewards)
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>turncredit run</title>
<style>body{{font:16px system-ui;max-width:46em;margin:2em auto}}th{{text-align:left;padding-right:1em}}</style>
<h1>turncredit run</h1><table>{rows}</table>{render_table(table) if (table := table_of(summary)) else ""}
<h2>Mean training reward, by step</h2>
<svg viewBox="0 0 610 235" font-size="12"><path d="M40 10V210H600" fill="none" stroke="gray"/>
<g text-anchor="end"><text x="34" y="15">{high:.3g}</text><text x="34" y="212">{low:.3g}</text>
<text x="44" y="228">1</text><text x="604" y="228">{len(rewards)}</text></g>
<polyline points="{points}" fill="none" stroke="steelblue" stroke-width="2"/></svg></html>
"""
