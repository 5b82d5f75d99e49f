"""Decides when a batch stops waiting for its slowest groups."""

import asyncio
import time

SPARE_SHARE = 0.1
PATIENCE = 0.5  # of the time that the other groups took
LEAST_SECONDS = 1.0


class Cutoff:
    """Up to a tenth of the groups, and at least one of several, are given up if they fall far behind the rest.

    Whole groups go, since losing only its slow episodes would bias a group's advantages.
    """

    def __init__(self, groups: int) -> None:
        self.needed = asyncio.Event()  # until the trainer wants the batch, waiting costs nothing
        self._awaited = max(1, groups - max(1, int(groups * SPARE_SHARE)))
        self._enough = asyncio.Event()

    def group_done(self) -> None:
        self._awaited -= 1
        if not self._awaited:
            self._enough.set()

    async def reached(self) -> None:
        began = time.monotonic()
        await self._enough.wait()
        await asyncio.sleep(max(LEAST_SECONDS, PATIENCE * (time.monotonic() - began)))
        await self.needed.wait()
