"""One vLLM server, as a client sees it."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp

from turncredit.errors import one_line
from turncredit.sampling.sampler import SamplerError

FIRST_RETRY_SECONDS = 0.5
POLL_SECONDS = 0.5
SILENCE_SECONDS = 60.0  # after which a server that was healthy counts as dead
_BUSY = (429, 500, 502, 503, 504)


@dataclass
class Replica:
    url: str
    session: aiohttp.ClientSession
    retries: int
    timeout_seconds: float
    last_words: Callable[[], str | None] = lambda: None  # of a server that we started, once its process has ended

    async def call(self, path: str, body: Any = None, repeatable: bool = True) -> Any:
        """A GET, or a POST of `body`. Returns the answer's JSON, if it is JSON."""
        attempt = 0
        while True:
            try:
                status, answer = await self._request(path, body, self.timeout_seconds)
                if status == 200:
                    return json.loads(answer) if answer.startswith(b"{") else None
                fault = f"answered {path} with {status}: {answer[:300].decode(errors='replace')}"
                passing = status in _BUSY
            except TimeoutError:
                fault, passing = f"did not answer {path} in {self.timeout_seconds:g} s (sampler.timeout_seconds)", False
            except aiohttp.ClientError as error:
                fault, passing = f"cannot be reached: {one_line(error)}", True
            if not (passing and repeatable) or attempt == self.retries or self.last_words():
                raise self.error(fault)
            await asyncio.sleep(FIRST_RETRY_SECONDS * 2**attempt)
            attempt += 1

    async def ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not await self._healthy():
            if self.last_words() or time.monotonic() > deadline:
                raise self.error(f"gave no sign of life for {seconds:g} s")
            await asyncio.sleep(POLL_SECONDS)

    async def watch(self) -> Any:
        """Never returns. It raises once the server has died or frozen."""
        while True:
            await asyncio.sleep(4 * POLL_SECONDS)
            await self.ready(SILENCE_SECONDS)

    def error(self, fault: str) -> SamplerError:
        words = self.last_words()
        return SamplerError(f"the vLLM server at {self.url} {f'died: {words}' if words else fault}")

    async def _healthy(self) -> bool:
        try:
            return (await self._request("/health", None, SILENCE_SECONDS / 4))[0] == 200
        except (TimeoutError, aiohttp.ClientError):
            return False

    async def _request(self, path: str, body: Any, seconds: float) -> tuple[int, bytes]:
        method = "GET" if body is None else "POST"
        async with asyncio.timeout(seconds), self.session.request(method, self.url + path, json=body) as response:
            return response.status, await response.read()
