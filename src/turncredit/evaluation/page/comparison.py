"""A comparison as one self-contained page: its table, the differences, and success against each cost."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

from turncredit.evaluation.comparison import comparison_notes, comparison_table
from turncredit.evaluation.page.markup import FILES, TEMPLATES

AXES = {"sampled_tokens": "Sampled tokens", "seconds": "Seconds"}
# Okabe and Ito's colours, and dashes that tell the arms apart past those seven.
COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("none", "6 3", "2 3")


def render_comparison(result: Mapping[str, Any]) -> str:
    arms = result["arms"]
    pens = cycle([(colour, dashes) for dashes in DASHES for colour in COLOURS])
    charts = []
    for cost, title in AXES.items():
        curves = [[(each[cost], each["success"]) for each in arm["curve"] if each[cost] is not None] for arm in arms]
        most = max((x for curve in curves for x, _ in curve), default=0) or 1
        lines = [" ".join(f"{100 * x / most:.2f},{100 * (1 - y):.2f}" for x, y in curve) for curve in curves]
        charts.append({"title": title, "most": most, "lines": lines})
    return TEMPLATES.get_template("comparison.html").render(
        result=result,
        table=comparison_table(result),
        notes=comparison_notes(result),
        pens=[next(pens) for _ in arms],
        charts=charts,
        style=(FILES / "page.css").read_text(encoding="utf-8"),
    )
