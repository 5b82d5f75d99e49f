"""Puts the page together."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from turncredit.evaluation.page.browser import Source, panels
from turncredit.evaluation.page.charts import Records, curves, successes
from turncredit.evaluation.page.markup import FILES, TEMPLATES
from turncredit.evaluation.report import summary_rows, table_of


def render_page(uri: str, summary: Mapping[str, Any], records: Records, sources: Sequence[Source] | None) -> bytes:
    """`uri` is where the run keeps its report. With None for `sources`, the page says that the episodes are there."""
    style, script = ((FILES / name).read_text(encoding="utf-8") for name in ("page.css", "filters.js"))
    shown = panels(sources or ())
    page = TEMPLATES.get_template("page.html").render(
        uri=uri,
        name=uri.split("/")[-2],
        summary=summary,
        rows=summary_rows(summary),
        table=table_of(summary),
        successes=list(successes(records)),
        curves=curves(records),
        seconds={stage: record["seconds"] for stage, record in records.items()},
        sources=sources,
        panels=shown,
        tags=sorted({tag for panel in shown for tag in panel.tags}),
        tools=sorted({tool for panel in shown for tool in panel.tools}),
        style="\n".join([style, *sorted({rule for panel in shown for rule in panel.rules})]),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="backslashreplace")
