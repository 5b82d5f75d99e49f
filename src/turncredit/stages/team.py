"""The processes that train one model. Rank 0 runs the stage, and the others repeat its calls."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import distributed

COLLECTIVE_LIMIT = timedelta(minutes=30)
# Sampling a batch or uploading a checkpoint may take any time. A rank that dies is noticed by its closed connection.
WAITING_LIMIT = timedelta(days=30)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Kind = TypeVar("Kind", bound="Member")


class Member:
    """An object that exists on every rank. Make it with `Team.create`."""

    def __init__(self, team: "Team") -> None:
        self.team = team

    def close(self) -> None:
        """Each rank closes its own, since the others may be gone."""


class Team:
    def __init__(self) -> None:
        """A team of one, until it joins."""
        self.rank, self.size, self.nodes, self.leads_node = 0, 1, 1, True
        self._members: list[Member] = []
        self._inside = False

    def join(self, on_gpu: bool) -> None:
        """Under torchrun."""
        local = int(os.environ["LOCAL_RANK"])
        if on_gpu:
            torch.cuda.set_device(local)
        distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=COLLECTIVE_LIMIT)
        self.rank, self.size, self.leads_node = distributed.get_rank(), distributed.get_world_size(), not local
        self.nodes = self.size // int(os.environ["LOCAL_WORLD_SIZE"])
        self._calls, self._background = (distributed.new_group(backend="gloo", timeout=WAITING_LIMIT) for _ in range(2))

    def create(
        self, kind: Callable[Concatenate["Team", Arguments], Kind], *a: Arguments.args, **k: Arguments.kwargs
    ) -> Kind:
        with self.calling(None, kind, a, k):
            self._members.append(member := kind(self, *a, **k))
        return member

    def follow(self) -> None:
        """Does what rank 0 does, until it is dismissed."""
        try:
            while (call := self._exchange(None)) is not None:
                index, what, positional, named = call
                if index is None:
                    self.create(what, *positional, **named)
                else:
                    getattr(self._members[index], what)(*positional, **named)
        finally:
            for member in self._members:
                member.close()

    def dismiss(self) -> None:
        self._exchange(None)

    def gather(self, own: Result, background: bool = False) -> list[Result]:
        """Every rank's, in order. One thread beside the main one may do this in the `background`."""
        found = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(found, own, self._background if background else self._calls)
        return found

    @contextmanager
    def calling(self, member: Member | None, what: Any, positional: Any, named: Any) -> Iterator[None]:
        if not (self.rank or self._inside):
            self._exchange((member and self._members.index(member), what, positional, named))
        outer, self._inside = self._inside, True
        try:
            yield
        finally:
            self._inside = outer

    def _exchange(self, call: Any) -> Any:
        box = [call]
        if self.size > 1:
            distributed.broadcast_object_list(box, 0, self._calls)
        return box[0]


def everywhere(
    method: Callable[Concatenate[Kind, Arguments], Result],
) -> Callable[Concatenate[Kind, Arguments], Result]:
    """When rank 0 calls such a method, so does every other rank, with the same arguments."""

    @wraps(method)
    def call(member: Kind, /, *positional: Arguments.args, **named: Arguments.kwargs) -> Result:
        with member.team.calling(member, method.__name__, positional, named):
            return method(member, *positional, **named)

    return call
