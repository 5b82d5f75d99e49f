"""What the two sides of the sandbox agree on."""

from dataclasses import dataclass
from typing import Any

from turncredit.errors import TurncreditError

MIB = 2**20
# In a job's folder. The code itself can open only what is in SCRATCH.
ARGUMENTS, STDIN, STDOUT, STDERR, VALUE, SCRATCH = "arguments", "stdin", "stdout", "stderr", "value", "scratch"
VALUE_FD, LINK_FD = 3, 4


class SandboxError(TurncreditError):
    """The sandbox itself cannot work. Nothing that the code in it does causes this."""


@dataclass(frozen=True)
class Limits:
    seconds: float = 5.0  # of CPU time; by the clock, it gets three times as long
    memory_bytes: int = 1024 * MIB
    output_bytes: int = MIB  # for each of stdout, stderr and the returned value
    disk_bytes: int = 64 * MIB
    files: int = 256
    threads: int = 16


@dataclass(frozen=True)
class Ran:
    stdout: str
    stderr: str
    error: str | None  # what the code raised, the limit that it met, or how it died
    value: Any = None
    limited: bool = False  # whether it was stopped at a limit
