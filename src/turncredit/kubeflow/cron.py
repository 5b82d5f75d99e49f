"""Schedules as people write them, in the form that KFP reads."""

import re
from calendar import monthrange

from turncredit.errors import TurncreditError

_NAMED = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_LEAP_YEAR = 2000
_FIELDS = {
    "minute": (range(60), ()),
    "hour": (range(24), ()),
    "day": (range(1, 32), ()),
    "month": (range(1, 13), _MONTHS),
    "weekday": (range(7), _DAYS),
}


def kfp_cron(schedule: str) -> str:
    """KFP's first field is seconds: it would read the usual `0 3 * * 1` as three minutes past each hour of January."""
    if schedule in _NAMED:
        return schedule
    fields = schedule.lower().split()
    if len(fields) != len(_FIELDS):
        raise TurncreditError(f"--cron takes five fields ({' '.join(_FIELDS)}), or one of {', '.join(_NAMED)}")
    _, _, days, months, _ = (_values(field, name) for field, name in zip(fields, _FIELDS, strict=True))
    # With a weekday too, a date is due if it has either.
    if fields[-1] == "*" and all(min(days) > monthrange(_LEAP_YEAR, month)[1] for month in months):
        raise TurncreditError(f"--cron would never run: the month {fields[3]} has no day {fields[2]}")
    return " ".join(["0", *fields])


def _values(field: str, name: str) -> set[int]:
    (numbers, words), values = _FIELDS[name], set[int]()
    for part in field.split(","):
        match = re.fullmatch(r"(?:\*|(\w{1,9})(?:-(\w{1,9}))?)(?:/([1-9][0-9]{0,8}))?", part)
        ends = [_value(end, numbers, words) for end in match.group(1, 2) if end] if match else [-1]
        if not match or -1 in ends or ends != sorted(ends):
            raise TurncreditError(f"--cron: the {name} runs from {numbers[0]} to {numbers[-1]}, and is {field!r:.80}")
        last = ends[-1] if match[2] or (ends and not match[3]) else numbers[-1]
        values.update(range(ends[0] if ends else numbers[0], last + 1, int(match[3] or 1)))
    return values


def _value(text: str, numbers: range, words: tuple[str, ...]) -> int:
    if text in words:
        return numbers[words.index(text)]
    return int(text) if text.isascii() and text.isdigit() and int(text) in numbers else -1
