"""Progress events: single lines on a stage's standard output, which is all that every runner passes on."""

import json
from typing import Any

_PREFIX = "turncredit: "


def emit(stage: str, **fields: Any) -> None:
    print(_PREFIX + json.dumps({"stage": stage, **fields}), flush=True)


def parse(line: str) -> dict[str, Any] | None:
    try:
        event = json.loads(line.partition(_PREFIX)[2])
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) and "stage" in event else None
