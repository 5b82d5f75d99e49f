"""A model behind an OpenAI-compatible chat endpoint."""

import os
import re
from dataclasses import dataclass
from typing import Any

from turncredit.errors import TurncreditError, one_line

Json = dict[str, Any]


class Busy(Exception):
    """The same request may well succeed later."""

    status = 503  # which is how an environment's step knows to try again


class Rejected(TurncreditError):
    """The fault may lie with this request alone."""


class TooLong(Rejected):
    """The conversation does not fit the model's context."""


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
                session.post(address, json=fields, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise self.refusal(response.status, await response.text(errors="replace"))
                body = await response.json(content_type=None)
            if not isinstance(body["choices"][0]["message"], dict):
                raise TypeError
            return body["choices"][0], body.get("usage") or {}
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Busy(f"{self.url} did not answer: {one_line(error)}") from error
        except (ValueError, LookupError, TypeError):
            raise TurncreditError(f"{address} did not answer with a chat completion") from None

    def refusal(self, status: int, text: str) -> Exception:
        message = f"{self.url} answered {status}: {one_line(TurncreditError(text)):.300}"
        if status in (408, 429) or status >= 500:
            return Busy(message)
        if status in (400, 413, 422):
            full = re.search(r"context.(length|size|window)|prompt is too long", text, re.IGNORECASE)
            return (TooLong if full else Rejected)(message)
        hint = {401: f"; check {self.key_variable}", 404: "; check the model, and that the URL ends as in /v1"}
        return TurncreditError(message + hint.get(status, ""))
