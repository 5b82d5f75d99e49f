"""A model behind an OpenAI-compatible chat endpoint."""

import asyncio
import os
import random
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import time
from typing import Any
from urllib.parse import urlsplit

from turncredit.episodes.forest import Call
from turncredit.episodes.nesting import CALL_JSON
from turncredit.errors import TurncreditError, one_line

Json = dict[str, Any]
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 8.0
LONGEST_ASKED_SECONDS = 120.0


class Busy(Exception):
    """The same request may well succeed later."""

    status = 503  # which is how an environment's step knows to try again

    def __init__(self, message: str, asked_seconds: float = 0.0) -> None:
        super().__init__(message)
        self.asked_seconds = asked_seconds


class Rejected(TurncreditError):
    """The fault may lie with this request alone."""


class TooLong(Rejected):
    """The conversation does not fit the model's context."""


class Forbidden(TurncreditError):
    """The key may not do this, or a gateway objects to this one request."""


class Garbled(TurncreditError):
    """The answer is no chat completion."""


@dataclass(frozen=True)
class Endpoint:
    url: str  # as in http://host:8000/v1
    model: str
    key_variable: str  # of our own, so that a key which is meant for another service is never sent here

    @property
    def base(self) -> str:
        return self.url.rstrip("/").removesuffix("/chat/completions")

    async def complete(self, request: Json, seconds: float | None = None) -> tuple[Json, Json]:
        """The first choice, and the usage. A field that is None is not sent."""
        import aiohttp

        key = os.environ.get(self.key_variable, "").strip()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        address = f"{self.base}/chat/completions"
        fields = {name: value for name, value in {"model": self.model, **request}.items() if value is not None}
        try:
            async with (
                aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=seconds)) as session,
                session.post(address, json=fields, allow_redirects=False, proxy=_proxy(address)) as response,
            ):
                if response.status != 200:
                    raise self._refusal(response.status, response.headers, await response.text(errors="replace"))
                body = await response.json(content_type=None)
            if not isinstance(body["choices"][0]["message"], dict):
                raise TypeError
            return body["choices"][0], body.get("usage") or {}
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Busy(f"{self.url} did not answer: {one_line(error)}") from error
        except (ValueError, LookupError, TypeError):
            raise Garbled(f"{address} did not answer with a chat completion") from None

    async def insist(self, request: Json, seconds: float, retries: int) -> tuple[Json, Json]:
        """`complete`, and again while the server is busy."""
        pause = FIRST_RETRY_SECONDS
        for _ in range(retries):
            try:
                return await self.complete(request, seconds)
            except Busy as error:
                # Requests that were turned away together should not come back together.
                jitter = random.SystemRandom().uniform(0.75, 1)
                await asyncio.sleep(min(error.asked_seconds, LONGEST_ASKED_SECONDS) or pause * jitter)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)
        return await self.complete(request, seconds)

    def _refusal(self, status: int, headers: Mapping[str, str], text: str) -> Exception:
        message = f"{self.url} answered {status}: {one_line(TurncreditError(text)):.300}"
        if status == 429 and "insufficient_quota" in text:
            return TurncreditError(f"{message}; waiting will not help, so add credit or raise the account's limit")
        if status in (408, 409, 429) or status >= 500:
            return Busy(message, _asked_seconds(headers))
        if status in (400, 413, 422):
            # OpenAI's reasoning models take no temperature. Dropping it unasked would change what is measured.
            if field := re.search(r"Unsupported (?:value|parameter): '(\w+)'", text):
                message += f"; to leave it out, add {{{field[1]}: null}} to this model's `request` setting"
            full = re.search(r"context.(length|size|window)|prompt is too long", text, re.IGNORECASE)
            return (TooLong if full else Rejected)(message)
        hint = {401: f"; check {self.key_variable}", 404: "; check the model, and that the URL ends as in /v1"}
        return (Forbidden if status == 403 else TurncreditError)(message + hint.get(status, ""))


def read_call(name: str, arguments: Any) -> Call:
    """The API gives the arguments as text, which a model may have left empty, or written badly."""
    try:
        arguments = CALL_JSON.decode(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return Call(name, invalid="the call is not well formed")
    if not isinstance(arguments, dict):
        return Call(name, invalid="the arguments must be an object")
    return Call(name, arguments)


def _asked_seconds(headers: Mapping[str, str]) -> float:
    """How long the server says to wait, or 0."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time())
    return 0.0


def _proxy(address: str) -> str | None:
    """As HTTPS_PROXY and NO_PROXY say. aiohttp's own `trust_env` would also send a password from ~/.netrc."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(address)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")
