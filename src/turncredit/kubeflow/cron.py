"""Schedules as people write them, in the form that KFP reads."""

import re

from turncredit.errors import TurncreditError

_NAMED = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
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
    for field, (name, (numbers, words)) in zip(fields, _FIELDS.items(), strict=True):
        for part in field.split(","):
            match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/[1-9][0-9]*)?", part)
            ends = [_value(end, numbers, words) for end in match.groups() if end] if match else [-1]
            if -1 in ends or ends != sorted(ends):
                raise TurncreditError(f"--cron: the {name} runs from {numbers[0]} to {numbers[-1]}, and is {field!r}")
    return " ".join(["0", *fields])


def _value(text: str, numbers: range, words: tuple[str, ...]) -> int:
    if text in words:
        return numbers[words.index(text)]
    return int(text) if text.isascii() and text.isdigit() and int(text) in numbers else -1
