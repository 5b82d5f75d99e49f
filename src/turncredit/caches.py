"""This machine's caches, which are the only place outside a run's store that anything is kept."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

_OF_TEXT = ("corpora", "vision")  # the rest hold models and public benchmarks


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("TURNCREDIT_CACHE", "~/.cache/turncredit")).expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def evict(name: str, days: float) -> None:
    """Deletes the entries that are older. A lock stays, since somebody may hold it."""
    for entry in cache_folder(name).iterdir():
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > days * 86400 and not entry.name.endswith("lock"):
                if entry.is_dir():  # it is renamed first, so that half of one is never found
                    shutil.rmtree(entry.rename(entry.with_suffix(".evicted")))
                else:
                    entry.unlink()


def evict_text(days: float) -> None:
    for name in _OF_TEXT:
        evict(name, days)
