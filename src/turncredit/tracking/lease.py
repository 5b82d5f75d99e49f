"""A lock between machines, for services that have no compare-and-swap.

Each contender raises a flag of its own, and holds the lock if it then sees no other. That needs only that a read sees
earlier writes, which S3 and MLflow both promise. The holder keeps changing its flag. One that stands still is taken
down, by the waiter's own count of time, so clocks need not agree.
"""

import random
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol


class Flags(Protocol):
    def read(self) -> Mapping[str, str]:
        """Each raised flag, with something that changes whenever its value does."""

    def put(self, name: str, value: str) -> None: ...

    def remove(self, name: str) -> None: ...


@contextmanager
def lease(flags: Flags, name: str, stale_seconds: float) -> Iterator[None]:
    _acquire(flags, name, stale_seconds)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(stale_seconds / 6):
            with suppress(Exception):  # the next beat may get through
                if name not in flags.read():
                    return
                flags.put(name, uuid.uuid4().hex)

    heart = threading.Thread(target=renew, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        with suppress(Exception):  # it will go stale
            flags.remove(name)


def _acquire(flags: Flags, name: str, stale_seconds: float) -> None:
    watched: dict[tuple[str, str], float] = defaultdict(float)
    while True:
        others = [(other, value) for other, value in flags.read().items() if other != name]
        if not others:
            flags.put(name, uuid.uuid4().hex)
            if list(flags.read()) == [name]:
                return
            flags.remove(name)
        # Unseeded, and apart from the global generator: contenders must fall out of step.
        pause = random.SystemRandom().uniform(0, min(1, stale_seconds / 6))
        for flag in others:
            if watched[flag] > stale_seconds:
                flags.remove(flag[0])
            watched[flag] += pause
        time.sleep(pause)
