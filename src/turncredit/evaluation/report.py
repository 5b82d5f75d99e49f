"""The closing summary in words."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any


def summary_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Of whatever it holds: a run may have trained nothing, or have had no champion to meet."""
    rows = [*_result_rows(summary), *_method_rows(summary)]
    if "error" in summary:
        rows.append((f"Failed in {summary['stage']}", summary["error"]))
    if summary.get("awaits_approval"):
        rows += [("Won", summary["reason"]), ("To promote it", f"turncredit approve {summary['registered']}")]
    elif "promoted" in summary:
        rows.append(("Promoted" if summary["promoted"] else "Not promoted", summary["reason"]))
    names = {"registered": "Registered as", "model": "Model", "servable": "To serve"}
    return rows + [(name, summary[key]) for key, name in names.items() if key in summary]


def without_errors(summary: Mapping[str, Any]) -> dict[str, Any]:
    """For use outside the run's store, since an error's text may quote a task."""
    hidden = {"error": "see the run's summary.json"} if "error" in summary else {}
    if summary["status"] == "stopped" and "reason" in summary:
        hidden["reason"] = "training stopped early"
    return {**summary, **hidden}


def table_of(summary: Mapping[str, Any]) -> list[list[str]]:
    """The diagnosis or the anchors' funnel, if the run has one."""
    return list((summary.get("diagnosis") or summary.get("anchors") or {}).get("table", []))


def _result_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "gain" not in summary:
        return
    baseline, final, gain = summary["baseline"], summary["final"], summary["gain"]
    before, after = baseline["errors"], final["errors"]
    errors = f"; errors: {before} before, {after} after" if before or after else ""
    early = ", until train.max_hours ran out" if summary.get("out_of_time") else ""
    yield "Held-out success", f"{baseline['success']:.2f} -> {final['success']:.2f} on {final['n']} tasks{errors}"
    yield "Gain", f"{gain['mean']:+.2f} (95% interval {gain['low']:+.2f} to {gain['high']:+.2f})"
    yield "Training", f"{summary['steps']} steps of {summary['method']}{early}"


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
    return ", ".join(
        f"{roles[role][metric]:.2f} {when}" for role, when in stages.items() if metric in roles.get(role, {})
    )


def render_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is its heading."""
    lines = ("".join(f"<t{'d' if n else 'h'}>{escape(cell)}" for cell in row) for n, row in enumerate(rows))
    return f'<table border="1" cellpadding="6" style="border-collapse:collapse"><tr>{"<tr>".join(lines)}</table>'
