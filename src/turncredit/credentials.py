"""Takes credentials out of any text that leaves the process, and in a Pod, what is quoted from an episode."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

_SECRET_NAME = re.compile(r"SECRET|PASSWORD|PASSWD|COOKIE|(^|_)(TOKEN|KEY|APIKEY)$", re.IGNORECASE)
_PUBLIC_NAME = re.compile(r"(^|_)(USER|USERNAME|NAME|ID|REGION|HOST|URL|URI|FILE|PATH)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s]+)@")
# A shorter value would match ordinary words.
SHORTEST = 8
_MOUNTED = "TURNCREDIT_MOUNTED_NAMES"  # a variable, so that the processes which a stage starts know them too
_WITHHOLDING = "TURNCREDIT_WITHHOLD_QUOTES"


def export(folder: Path, secret: bool) -> None:
    """Makes an environment variable of each key of a mounted Secret or ConfigMap. A key such as ca.crt stays a file."""
    for path in folder.glob("*"):
        if path.name.isidentifier():
            with suppress(ValueError):  # it is binary, so it too stays a file
                os.environ[path.name] = path.read_text(encoding="utf-8").rstrip("\r\n")
                if secret:
                    os.environ[_MOUNTED] = f"{os.environ.get(_MOUNTED, '')} {path.name}"


def scrub(text: str) -> str:
    values, mounted = set(), os.environ.get(_MOUNTED, "").split()
    for name, value in os.environ.items():
        if (name in mounted or _SECRET_NAME.search(name)) and not _PUBLIC_NAME.search(name):
            values.add(value)
        elif "@" in value:
            values.update(password for _, password in _URL_PASSWORD.findall(value))
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= SHORTEST:
            text = text.replace(value, "***")
    return without_passwords(text)


def quoted(text: object) -> str:
    """Marks words of a task's, a tool's or a model's inside a message of ours."""
    return f"<<{' '.join(str(text).replace('>', '> ').split())}>>"


def withhold_quotes() -> None:
    """A Pod's log and Kubeflow's pages lie outside the run's store."""
    os.environ[_WITHHOLDING] = "1"


def shown(text: str) -> str:
    text = scrub(text)
    return re.sub(r"<<.*?(>>+|$)", "(see the run's store)", text, flags=re.M) if _WITHHOLDING in os.environ else text


def without_passwords(text: str) -> str:
    """For names and addresses that are read back, which a secret that happens to match must not break."""
    return _URL_PASSWORD.sub(r"\1***@", text)


def scrub_output() -> None:
    sys.stdout, sys.stderr = _Scrubbed(sys.stdout), _Scrubbed(sys.stderr)


class _Scrubbed:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(shown(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
