"""A thread of an episode's own, since things like an SQLite connection work only in the thread that made them."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

_Job = tuple[Callable[[], Any], Future[Any]]


class Worker:
    """A daemon, unlike a pool's threads: one that hangs must not hold up the process's exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def close(self) -> None:
        self._jobs.put(None)

    async def run(self, step: Callable[[], Any]) -> Any:
        if not self._thread:
            self._thread = threading.Thread(target=_serve, args=[self._jobs], daemon=True)
            self._thread.start()
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.put((step, future))
        return await asyncio.wrap_future(future)


def _serve(jobs: "SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        _settle(*job)


def _settle(step: Callable[[], Any], future: Future[Any]) -> None:
    try:
        future.set_result(step())
    except BaseException as error:
        # SystemExit and StopIteration cannot cross into a coroutine.
        crosses = isinstance(error, Exception) and not isinstance(error, StopIteration)
        future.set_exception(error if crosses else RuntimeError(repr(error)))
