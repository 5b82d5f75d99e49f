"""The sampler protocol: token ids in, token ids out."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from turncredit.episodes.forest import Group, Image, Stop
from turncredit.errors import TurncreditError


class SamplerError(TurncreditError):
    """The sampler cannot go on. The trainer is unharmed, so what it has learned can still be saved."""


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    max_tokens: int
    temperature: float  # 0 is greedy
    seed: int
    stop_ids: frozenset[int]
    images: tuple[Image, ...] = ()

    @property
    def shown(self) -> tuple[list[str], list[int]]:
        """Equal only for the same prompt. Its ids alone do not tell two images apart."""
        return [image.digest for image in self.images], self.prompt


@dataclass(frozen=True)
class Reply:
    tokens: list[int]  # with the stop token, if it reached one
    logprobs: list[float]  # under the distribution that was sampled, so after the temperature
    stop: Stop
    version: int


Sample = Callable[[Request], Awaitable[Reply]]


class Sampler(Protocol):
    fingerprint: str  # of the weights that it samples from

    def lane(self) -> AbstractContextManager[None]:
        """Held around each run of episodes that are played one after another, so a sampler knows how many to expect."""

    def seat(self, group: Group) -> AbstractAsyncContextManager[Sample]:
        """Held around one episode of a group. It waits until the sampler has room for one more."""
