"""Plain Python data as JSON. Unlike a pickle, reading it can build nothing else."""

from collections import deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_SPELT: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "int": (int, hex, lambda text: int(text, 16)),  # in decimal, Python refuses a long one
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "complex": (complex, str, complex),
    "Decimal": (Decimal, str, Decimal),
    "Fraction": (Fraction, str, Fraction),
    "range": (range, lambda each: [each.start, each.stop, each.step], lambda parts: range(*parts)),
}


def encode(value: Any) -> Any:
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if value is None or isinstance(value, bool | float | str):
        return value
    if isinstance(value, dict):
        return ["dict", [[encode(key), encode(item)] for key, item in value.items()]]
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [name, list(map(encode, value))]
    for name, (kind, write, _) in _SPELT.items():
        if isinstance(value, kind):
            return [name, write(value)]
    raise TypeError(f"the solution returned a {type(value).__name__}, which is not plain data")


def decode(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    name, content = value
    if name == "dict":
        return {decode(key): decode(item) for key, item in content}
    return _COLLECTIONS[name](map(decode, content)) if name in _COLLECTIONS else _SPELT[name][2](content)
