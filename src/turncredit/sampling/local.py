"""The in-process sampler. It runs on the trainer's own working weights, so it needs no copy of them."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from turncredit.errors import TurncreditError
from turncredit.sampling.draft import Draft
from turncredit.sampling.engine import Engine
from turncredit.sampling.sampler import Reply, Request
from turncredit.sampling.unshared import UnsharedEngine
from turncredit.training.decoder import Decoder


class LocalSampler:
    """Samples in waves: once every lane has made its request, they all run as one batch.

    Rounding depends on what shares a batch. Waves make that independent of how long tools take, so a run repeats
    bit for bit.
    """

    def __init__(self, decoder: Decoder, cache_tokens: int) -> None:
        self._decoder = decoder
        self._cache_tokens = cache_tokens
        self._lanes = 0
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self.publish(0)

    def publish(self, version: int) -> None:
        self._version = version
        self.fingerprint = self._decoder.fingerprint()
        self.engine = (
            Engine(self._decoder, self._cache_tokens) if self._decoder.shares else UnsharedEngine(self._decoder)
        )

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        if any(request.images for request in requests):
            raise TurncreditError("the in-process sampler cannot read images yet")
        drafts = [Draft(request) for request in requests]
        ordered = sorted(drafts, key=lambda d: (d.request.temperature, d.request.prompt, d.request.seed))
        for _, batch in groupby(ordered, key=lambda draft: draft.request.temperature):
            self.engine.complete(list(batch))
        return [Reply(draft.tokens, draft.logprobs, draft.stop or "length", self._version) for draft in drafts]

    async def sample(self, request: Request) -> Reply:
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[Reply] = loop.create_future()
        self._waiting.append((request, reply))
        loop.call_soon(self._run_wave)
        return await reply

    @contextmanager
    def lane(self) -> Iterator[None]:
        self._lanes += 1
        try:
            yield
        finally:
            self._lanes -= 1
            asyncio.get_running_loop().call_soon(self._run_wave)

    def _run_wave(self) -> None:
        if len(self._waiting) < self._lanes:
            return
        wave, self._waiting = [(request, reply) for request, reply in self._waiting if not reply.cancelled()], []
        try:
            for (_, future), reply in zip(wave, self.generate([request for request, _ in wave]), strict=True):
                future.set_result(reply)
        except Exception as error:
            self.publish(self._version)  # the cache may name slots that were never filled
            for _, future in wave:
                future.set_exception(error)
