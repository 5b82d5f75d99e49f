"""Tells a full disk from other faults. Each library reports one in its own way."""

import os
import shutil
from contextlib import suppress
from errno import EDQUOT, ENOSPC
from pathlib import Path

from turncredit.errors import TurncreditError, one_line

ADVICE = "make room, and the run can resume"
_SIGNS = (os.strerror(ENOSPC), os.strerror(EDQUOT), "database or disk is full")
_LEAST_BYTES = 2**20


class DiskFull(TurncreditError):
    pass


def explained(error: Exception, stage: str) -> Exception:
    """The same error, unless a full disk is behind it."""
    cause: BaseException | None = error
    for _ in range(20):  # a chain of causes may be a cycle
        if cause is None or isinstance(cause, DiskFull):
            break
        if any(sign in str(cause) for sign in _SIGNS):
            return DiskFull(f"the disk is full, so {stage} could not write; {ADVICE} ({one_line(cause):.200})")
        cause = cause.__cause__ or cause.__context__
    return error


def is_full(folder: str | Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _LEAST_BYTES
    return False
