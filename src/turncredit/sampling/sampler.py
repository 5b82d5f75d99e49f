"""The sampler protocol: token ids in, token ids out."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from turncredit.episodes.forest import Image, Stop


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    max_tokens: int
    temperature: float  # 0 is greedy
    seed: int
    stop_ids: frozenset[int]
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Reply:
    tokens: list[int]  # with the stop token, if it reached one
    logprobs: list[float]  # under the distribution that was sampled, so after the temperature
    stop: Stop
    version: int


class Sampler(Protocol):
    fingerprint: str  # of the weights that it samples from

    async def sample(self, request: Request) -> Reply: ...

    def lane(self) -> AbstractContextManager[None]:
        """Held around each run of requests that are made one after another, so a sampler knows how many to expect."""

    def publish(self, version: int) -> None:
        """The trainer's weights have changed, and are now this version."""
