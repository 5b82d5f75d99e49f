"""The event loop that episodes are played on."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Loop:
    """One for all steps: an environment's shared async client or semaphore is bound to the first loop that it meets.

    In the `background`, it has a thread of its own, and episodes go on while the caller trains.
    """

    def __init__(self, background: bool) -> None:
        self._near = asyncio.new_event_loop()
        self._far = asyncio.new_event_loop() if background else self._near
        self._thread = threading.Thread(target=self._far.run_forever, daemon=True)
        if background:
            self._thread.start()

    async def call(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Runs `work` where the episodes are, from a coroutine that was given to `here`."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._far))

    def here(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Runs `work` in the caller's thread, where it may use the trainer without holding up any episode."""
        return self._near.run_until_complete(work)

    def wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        if self._thread.is_alive():
            return asyncio.run_coroutine_threadsafe(work, self._far).result()
        return self.here(work)

    def begin(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> "asyncio.Task[Result]":
        """In the background it starts at once, and otherwise with the next wait. Only such a wait may await it."""

        async def create() -> "asyncio.Task[Result]":
            return asyncio.ensure_future(work())

        return self.wait(create()) if self._thread.is_alive() else self._near.create_task(work())

    def cancel_all(self) -> None:
        self.here(_cancel_others())
        if self._thread.is_alive():
            self.wait(_cancel_others())

    def close(self) -> None:
        self.cancel_all()
        if self._thread.is_alive():
            self._far.call_soon_threadsafe(self._far.stop)
            self._thread.join()
            self._far.close()
        self._near.close()


async def together(*works: Coroutine[Any, Any, Result]) -> list[Result]:
    """Like `gather`, but a failure cancels the rest."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def in_lanes(work: Callable[[Item], Awaitable[Result]], items: Sequence[Item], lanes: int) -> list[Result]:
    """The results in order, with at most `lanes` under way at once."""
    waiting, results = iter(enumerate(items)), {}

    async def lane() -> None:
        for place, item in waiting:
            results[place] = await work(item)

    await together(*(lane() for _ in range(min(lanes, len(items)))))
    return [results[place] for place in range(len(items))]


async def first(*works: Coroutine[Any, Any, Result]) -> Result:
    """The result or the failure of whichever ends first. The rest are cancelled."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()


async def _cancel_others() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        done, _ = await asyncio.wait(others, timeout=10)  # an environment may ignore it
        await asyncio.gather(*done, return_exceptions=True)
