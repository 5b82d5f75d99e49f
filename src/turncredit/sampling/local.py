"""The in-process sampler. It can run on the trainer's own working weights, and then needs no copy of them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from itertools import groupby

from turncredit.episodes.forest import Group
from turncredit.sampling.draft import Draft
from turncredit.sampling.engine import Engine
from turncredit.sampling.sampler import Reply, Request, Sample
from turncredit.sampling.unshared import UnsharedEngine
from turncredit.training.decoder import Decoder
from turncredit.training.fingerprint import fingerprint


class LocalSampler:
    """With `waves`, it waits until every lane has made its request, and runs them all as one batch.

    Rounding depends on what shares a batch. Waves make that independent of how long tools take, so a run repeats
    bit for bit. Without them it runs whatever is waiting, in a thread, and no episode waits for another's tool.
    """

    def __init__(self, decoder: Decoder, cache_tokens: int, waves: bool = True) -> None:
        self._decoder, self._cache_tokens, self._waves = decoder, cache_tokens, waves
        self._lanes = 0
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._busy = asyncio.Lock()
        self._running: asyncio.Task[None] | None = None
        self._reset(0)

    async def publish(self, version: int, load: Callable[[], None] = lambda: None) -> None:
        """The weights have changed, or `load` changes them between two batches."""
        async with self._busy:
            load()
            self._reset(version)

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        drafts = [Draft(request) for request in requests]
        ordered = sorted(drafts, key=lambda d: (d.request.temperature, d.request.shown, d.request.seed))
        for _, batch in groupby(ordered, key=lambda draft: draft.request.temperature):
            self.engine.complete(list(batch))
        return [Reply(draft.tokens, draft.logprobs, draft.stop or "length", self._version) for draft in drafts]

    def seat(self, group: Group) -> AbstractAsyncContextManager[Sample]:
        return nullcontext(self.sample)

    async def sample(self, request: Request) -> Reply:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        self._start()
        return await reply

    @contextmanager
    def lane(self) -> Iterator[None]:
        self._lanes += 1
        try:
            yield
        finally:
            self._lanes -= 1
            self._start()

    def _reset(self, version: int) -> None:
        self._version = version
        if self._decoder.vision:
            self._decoder.vision.weights_changed()
        self.fingerprint = fingerprint(self._decoder.model)
        self.engine = (
            Engine(self._decoder, self._cache_tokens) if self._decoder.shares else UnsharedEngine(self._decoder)
        )

    def _start(self) -> None:
        if self._waiting and not self._running:
            self._running = asyncio.ensure_future(self._run())

    async def _run(self) -> None:
        try:
            while self._waiting and not (self._waves and len(self._waiting) < self._lanes):
                async with self._busy:
                    await self._run_batch()
        finally:
            self._running = None

    async def _run_batch(self) -> None:
        batch, self._waiting = [(request, reply) for request, reply in self._waiting if not reply.cancelled()], []
        requests = [request for request, _ in batch]
        try:
            replies = self.generate(requests) if self._waves else await asyncio.to_thread(self.generate, requests)
        except Exception as error:
            self._reset(self._version)  # the cache may name slots that were never filled
            for _, future in batch:
                if not future.cancelled():
                    future.set_exception(error)
            return
        for (_, future), reply in zip(batch, replies, strict=True):
            if not future.cancelled():
                future.set_result(reply)
