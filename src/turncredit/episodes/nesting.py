"""JSON that stays shallow enough to be copied, checked and stored, since all of those recurse."""

import json
import math
from typing import Any

MAX_DEPTH = 64
TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep"


def too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [item for items in inside for item in items if isinstance(item, (dict, list))]):
            return False
    return True


class ShallowDecoder(json.JSONDecoder):
    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        try:
            value, end = super().raw_decode(s, idx)
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        if too_deep(value):
            raise ValueError(TOO_DEEP)
        return value, end


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


CALL_JSON = ShallowDecoder(parse_float=_finite, parse_constant=_finite)  # for what a model wrote
