"""The time limit on an environment's step, which does not count waits that are no fault of that step."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class _Clock:
    limit: asyncio.Timeout
    stops: int = 0
    left: float = 0.0


_CLOCK: ContextVar[_Clock | None] = ContextVar("clock", default=None)


@asynccontextmanager
async def within(limit: asyncio.Timeout) -> AsyncIterator[None]:
    outer = _CLOCK.get()
    _CLOCK.set(_Clock(limit))
    try:
        async with limit:
            yield
    finally:
        _CLOCK.set(outer)


@contextmanager
def untimed() -> Iterator[None]:
    """Stops the step's clock, for work that has limits of its own and may queue behind other episodes'."""
    clock, now = _CLOCK.get(), asyncio.get_running_loop().time
    if clock is None:
        yield
        return
    if not clock.stops:
        clock.left = (clock.limit.when() or 0) - now()
        with suppress(RuntimeError):  # the step is over, and left this task behind
            clock.limit.reschedule(None)
    clock.stops += 1
    try:
        yield
    finally:
        clock.stops -= 1
        if not clock.stops:
            with suppress(RuntimeError):
                clock.limit.reschedule(now() + clock.left)
