"""The rate limit on tool calls."""

import asyncio
import time


class Pace:
    """Spaces calls out, first come first served. Time in which none was made is not saved up for a burst."""

    def __init__(self, per_second: float) -> None:
        self._gap, self._next, self._queue = 1 / per_second, 0.0, asyncio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            await asyncio.sleep(max(0, self._next - time.monotonic()))
            self._next = time.monotonic() + self._gap
