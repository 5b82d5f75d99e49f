"""What the environments that run code have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from turncredit.envs.prompted import Prompted
from turncredit.sandbox import pool


class Sandboxed(Prompted):
    forking = "copy"  # each job starts in a new process, so the sandbox holds no state
    _programs: ClassVar[str] = pool.PROGRAMS  # the module that its jobs run from

    @classmethod
    def with_options(cls, options: Mapping[str, Any]) -> type[Self]:
        pool.require(cls._programs)
        return cls
