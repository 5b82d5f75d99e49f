"""Gives each group a replica, and starts an episode only once that replica's KV cache has room for it.

Too many episodes at once would evict one another's prefixes between turns, and every turn would start from nothing.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from turncredit.episodes.forest import Group

MEMORY = 0.9  # how much of an estimate survives each episode


@dataclass(eq=False)
class Seat:
    group: Group
    replica: int = -1
    opening: int = 0  # the tokens that it shares with its group
    length: int = 0

    def saw(self, prompt: int, reply: int) -> None:
        self.opening = self.opening or prompt
        self.length = max(self.length, prompt + reply)


class Admission:
    """Until one has ended, each episode is taken to need `longest` tokens; then, about as many as the last few did.

    An episode that has started is never held back. If it outgrows the cache, vLLM makes it wait.
    """

    def __init__(self, budgets: Sequence[int], longest: int) -> None:
        self._budgets = budgets
        self._opening, self._rest, self._learned = 0.0, float(longest), False
        self._homes: WeakKeyDictionary[Group, int] = WeakKeyDictionary()  # so that a later fork finds its prefix too
        self._seated: set[Seat] = set()
        self._queue: dict[Seat, asyncio.Future[None]] = {}
        self._due = False

    @asynccontextmanager
    async def seat(self, group: Group) -> AsyncIterator[Seat]:
        seat = Seat(group)
        self._queue[seat] = admitted = asyncio.get_running_loop().create_future()
        self._review_soon()
        try:
            await admitted
            yield seat
            if seat.length:
                self._learn(seat)
        finally:
            self._queue.pop(seat, None)
            self._seated.discard(seat)
            self._review_soon()

    def _learn(self, seat: Seat) -> None:
        kept, self._learned = MEMORY * self._learned, True
        self._opening = kept * self._opening + (1 - kept) * seat.opening
        self._rest = kept * self._rest + (1 - kept) * (seat.length - seat.opening)

    def _review_soon(self) -> None:
        if self._queue and not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        """In order of arrival. An empty replica takes any episode."""
        self._due = False
        loads, present = [0.0] * len(self._budgets), set[Group]()

        def need(seat: Seat) -> float:
            opening = 0 if seat.group in present else seat.opening or self._opening
            return opening + max(self._rest, seat.length - seat.opening)

        for seat in self._seated:
            loads[seat.replica] += need(seat)
            present.add(seat.group)
        places = set(range(len(loads)))
        for seat, admitted in list(self._queue.items()):
            if not places:
                break
            home = self._homes.get(seat.group)
            replica = min(places, key=lambda each: loads[each] / self._budgets[each]) if home is None else home
            if loads[replica] and loads[replica] + need(seat) > self._budgets[replica]:
                places.discard(replica)
            elif replica in places and not admitted.cancelled():
                self._homes[seat.group] = seat.replica = replica
                loads[replica] += need(seat)
                present.add(seat.group)
                self._seated.add(seat)
                self._queue.pop(seat).set_result(None)
