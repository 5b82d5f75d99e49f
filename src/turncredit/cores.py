import os
from contextlib import suppress
from math import ceil
from pathlib import Path

SHARERS = "TURNCREDIT_SHARERS"  # how many stages run side by side on this machine


def usable_cores() -> int:
    """In a Pod, `os.cpu_count` gives the whole node's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, ceil(quota / period))
    return cores
