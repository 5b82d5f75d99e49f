"""The templates, which escape all that they are given, and the forms that values take in them."""

from itertools import islice
from pathlib import Path
from typing import Any

import jinja2

from turncredit.credentials import scrub

FILES = Path(__file__).parent
CHARACTERS = 1200
ITEMS = 8


def cut(text: str, most: int = CHARACTERS) -> str:
    """Keeps both ends, since an answer or an error comes last. Secrets go first, as half of one would not be found."""
    text = scrub(text)
    if len(text) <= most:
        return text
    return f"{text[: most * 2 // 3]} [… {len(text) - most:,} characters cut …] {text[most * 2 // 3 - most :]}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0:.3g}"


def signed(value: float) -> str:
    """A credit that is small does not read as none."""
    return "0" if abs(value) < 1e-9 else f"{value:+.2f}" if abs(value) >= 0.005 else f"{value:+.0e}"


def brief(value: Any) -> str:
    """Of a JSON value that may be long, such as a number for each token."""
    if isinstance(value, list):
        more = [f"… {len(value):,} in all"] * (len(value) > ITEMS)
        return f"[{', '.join([*map(brief, islice(value, ITEMS)), *more])}]"
    return number(value) if isinstance(value, float) else str(value)


def duration(seconds: float) -> str:
    size, unit = next((each for each in ((3600, "h"), (60, "min")) if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds / size:.1f} {unit}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FILES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {each.__name__: each for each in (cut, number, signed, duration)} | {"commas": "{:,}".format}
