"""The time limit on an environment's step, which does not count waits that are no fault of that step."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

_LIMIT: ContextVar[asyncio.Timeout | None] = ContextVar("limit", default=None)


@asynccontextmanager
async def within(limit: asyncio.Timeout) -> AsyncIterator[None]:
    outer = _LIMIT.get()
    _LIMIT.set(limit)
    try:
        async with limit:
            yield
    finally:
        _LIMIT.set(outer)


@contextmanager
def untimed() -> Iterator[None]:
    """Stops the step's clock, for work that has limits of its own and may queue behind other episodes'."""
    limit = _LIMIT.get()
    if limit is None or (when := limit.when()) is None:
        yield
        return
    clock = asyncio.get_running_loop().time
    left = when - clock()
    with suppress(RuntimeError):  # the step is over, and left this task behind
        limit.reschedule(None)
    try:
        yield
    finally:
        with suppress(RuntimeError):
            limit.reschedule(clock() + left)
