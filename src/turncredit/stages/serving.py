"""Keeps a sampler on the learner's weights."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

import torch

from turncredit.sampling.local import LocalSampler
from turncredit.sampling.loop import Loop
from turncredit.sampling.sampler import Sampler
from turncredit.seeds import digest
from turncredit.stages.learner import Learner
from turncredit.training.models import load_model

Result = TypeVar("Result")


def stored_fingerprint(reference: str) -> str:
    """Stands for the weights of a stored model that a server loaded, and this process did not."""
    return f"stored-{digest(reference)}"


class Serving(ABC):
    """To play, its sampler is ready once it has started. For RL, it needs a first `publish`."""

    sampler: Sampler
    metrics: Mapping[str, float] = {}  # of the last `publish`

    def start(self) -> None:  # noqa: B027 (optional)
        """Whatever `close` would have to undo."""

    @abstractmethod
    def publish(self, version: int) -> None:
        """Every reply that starts after this is sampled from the learner's weights as they are now."""

    async def sampling(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Runs work that samples, on the episodes' loop."""
        return await work

    def rest(self) -> None:  # noqa: B027
        """The learner is about to compute, and may need the sampler's memory."""

    def wake(self) -> None:  # noqa: B027
        """The sampler is about to be used again."""

    def close(self) -> None:  # noqa: B027
        """Leaves no process behind."""


class LocalServing(Serving):
    """Samples on rank 0. It needs a model of its own only to sample during an update, or beside ZeRO-3's shares."""

    sampler: LocalSampler

    def __init__(self, learner: Learner, loop: Loop) -> None:
        self._learner, self._loop, config = learner, loop, learner.config
        overlaps = learner.purpose == "rl" and bool(config.train.staleness)
        if learner.purpose != "play":
            learner.load()
        apart = overlaps or (learner.purpose == "rl" and learner.model.weights.partitioned)
        self._model = load_model(learner.reference, config, trainable=False) if apart else learner.model
        self.sampler = LocalSampler(self._model.decoder, config.rollout.cache_tokens, waves=not overlaps)

    def publish(self, version: int) -> None:
        tensors = {} if self._model is self._learner.model else self._learner.working_weights()

        @torch.no_grad()
        def load() -> None:
            for name, weight in self._model.weights.working.items() if tensors else ():
                weight.copy_(tensors[name])

        self._loop.wait(self.sampler.publish(version, load))
