"""A model in its environment: everything that sampling, crediting and updating need, wired from a config."""

import gc
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np

from turncredit.config import Config, EnvConfig
from turncredit.credit import Credit, centre, standardise
from turncredit.credit.base import Floats
from turncredit.episodes.forest import Episode, Forest, Fork, Group, Task, Turn
from turncredit.errors import TurncreditError
from turncredit.sampling.loop import Loop
from turncredit.sampling.rollout import Rollout
from turncredit.sampling.shard import WHOLE, Shard
from turncredit.seeds import derive_seed
from turncredit.stages.layout import Purpose
from turncredit.stages.learner import Learner
from turncredit.stages.parts import make_driver, make_method
from turncredit.stages.serving import LocalServing, Result, Serving
from turncredit.stages.team import Team
from turncredit.training.batch import build_batch
from turncredit.training.hub import banned_ids, fetch_model, load_chat, load_tokenizer
from turncredit.training.packing import TokenPath

# Between collections. At Python's 700, walking prompts that are about to be freed takes a sixth of the loop's time.
YOUNG_OBJECTS = 20_000


class Agent:
    """Use it in a `with` block, which stops its servers and cancels the episodes still being played."""

    def __init__(
        self, model: str, config: Config, purpose: Purpose = "play", team: Team | None = None, sharers: int = 1
    ) -> None:
        """`sharers` is how many such agents may be using the tools at once."""
        self.config, self._sharers = config, sharers
        self.method = make_method(config)
        self.staleness = config.train.staleness if purpose == "rl" else 0
        with ExitStack() as parts:
            parts.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(YOUNG_OBJECTS)
            self.loop = Loop(background=bool(self.staleness) or config.sampler.name == "vllm")
            parts.callback(self.loop.close)
            self.learner = (team or Team()).create(Learner, model, config, purpose)
            parts.callback(self.learner.close)
            folder = fetch_model(model)
            tokenizer = load_tokenizer(folder)
            self.chat = load_chat(folder, tokenizer, config)
            self.serving = self._serving(len(tokenizer), banned_ids(folder, tokenizer))
            parts.callback(self.serving.close)
            parts.callback(self.loop.cancel_all)
            self.serving.start()
            self.rollout = self._rollout(config.env)
            self._parts = parts.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()

    def play(
        self,
        tasks: Sequence[Task],
        samples: int,
        seed: int,
        temperature: float,
        demonstrate: bool = False,
        shard: Shard = WHOLE,
        env: EnvConfig | None = None,
    ) -> Forest:
        """In the run's own environment, unless `env` is another."""
        rollout = self._rollout(env) if env else self.rollout
        return self.wait(rollout.play(tasks, samples, seed, temperature, demonstrate, shard))

    def wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        """For work that samples."""
        self.serving.wake()
        return self.loop.wait(self.serving.sampling(work))

    def gather(self, groups: Sequence[Group], seed: int) -> None:
        """Adds the method's evidence."""
        self.loop.here(self.method.gather(groups, _Policy(self, seed)))

    def credit(self, group: Group) -> Credit:
        normalise = standardise if self.config.credit.normalise == "std" else centre
        return Credit(group.scored, self.method.assign(group.scored, normalise) if group.scored else [])

    def update(self, forest: Forest, step: int, learning_rate: float) -> dict[str, float]:
        """Trains on a forest from the weights after `step` steps, or from older ones as far as the staleness allows."""
        lags = [step - t.version for episode in forest.episodes() for t in episode.turns if t.origin == "policy"]
        if not all(0 <= lag <= self.staleness for lag in lags) or forest.fingerprint != self.learner.fingerprint():
            raise TurncreditError(f"the batch for step {step + 1} was sampled from other weights than the trainer's")
        credits = [self.credit(group) for group in forest.groups]
        metrics = {"tied_groups": sum(credit.tied for credit in credits) / len(credits)}
        if self.staleness:
            metrics["staleness"] = sum(lags) / max(len(lags), 1)
        rollout, train = self.config.rollout, self.config.train
        if rollout.refill_rounds:
            credits = [credit for credit in credits if not credit.tied]
        batch = build_batch(credits, train.average, rollout.max_reply_tokens, keep_idle=train.kl > 0, version=step)
        self.serving.rest()
        return self.learner.update(batch, learning_rate, train.passes) | metrics

    def _serving(self, vocabulary: int, banned: set[int]) -> Serving:
        if self.config.sampler.name == "local" or self.learner.purpose == "sft":  # which samples nothing
            return LocalServing(self.learner, self.loop)
        from turncredit.stages.vllm_serving import VllmServing

        return VllmServing(self.learner, self.loop, vocabulary, banned)

    def _rollout(self, env: EnvConfig) -> Rollout:
        keep_states = "fork" in self.method.needs
        return Rollout(
            make_driver(env, self._sharers), self.chat, self.serving.sampler, self.config.rollout, keep_states
        )


@dataclass
class _Policy:
    """The policy as a credit method sees it."""

    agent: Agent
    seed: int

    def __post_init__(self) -> None:
        self._requests, self._forking = count(), 0

    async def fork(self, forks: Sequence[Fork]) -> list[list[Episode]]:
        agent, seed = self.agent, derive_seed(self.seed, "fork", next(self._requests))
        agent.serving.wake()
        self._forking += 1
        try:
            return await agent.loop.call(agent.serving.sampling(agent.rollout.fork(forks, seed)))
        finally:
            self._forking -= 1

    def score(self, turns: Sequence[Turn], reference: bool = False) -> list[Floats]:
        paths = [TokenPath(np.array(t.path()), np.arange(t.length - len(t.tokens), t.length), t.images) for t in turns]
        self.agent.serving.rest()
        scores = self.agent.learner.score(paths, reference)
        if self._forking:
            self.agent.serving.wake()
        return np.split(scores, np.cumsum([len(turn.tokens) for turn in turns]))[:-1]
