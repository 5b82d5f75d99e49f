"""A model in its environment: everything that sampling, crediting and updating need, wired from a config."""

import gc
import time
from collections import Counter
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

from turncredit.config import Config, EnvConfig
from turncredit.credit import Credit, Method
from turncredit.credit.base import NORMALISERS
from turncredit.credit.explain import explain
from turncredit.credit.layered import asks_for_scores
from turncredit.episodes.forest import Episode, Forest, Fork, Group, Task
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import SPENT, too_many_errors
from turncredit.sampling.loop import Loop
from turncredit.sampling.rollout import Rollout
from turncredit.sampling.shard import WHOLE, Shard
from turncredit.stages.layout import Purpose
from turncredit.stages.learner import Learner
from turncredit.stages.parts import make_driver, make_method
from turncredit.stages.policy import AgentPolicy
from turncredit.stages.serving import LocalServing, Result, Serving
from turncredit.stages.team import Team
from turncredit.training.batch import build_batch
from turncredit.training.hub import banned_ids, fetch_model, load_chat, load_tokenizer

# Between collections. At Python's 700, walking prompts that are about to be freed takes a sixth of the loop's time.
YOUNG_OBJECTS = 20_000


class Agent:
    """Use it in a `with` block, which stops its servers and cancels the episodes still being played."""

    def __init__(
        self,
        model: str,
        config: Config,
        purpose: Purpose = "play",
        team: Team | None = None,
        sharers: int = 1,
        gathers: bool = True,
    ) -> None:
        """`sharers` is how many such agents may be using the tools at once. Unless it `gathers`, it only samples."""
        self.config, self._sharers, self._gathers = config, sharers, gathers
        self.method, self._credit_seconds = make_method(config), 0.0
        self.spent: Counter[str] = Counter()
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

    def fork(self, forks: Sequence[Fork], seed: int) -> list[list[Episode]]:
        """Fails if too many branches do: an outage, or a history that does not replay, must not pass for a result."""
        branches = self.wait(self.rollout.fork(forks, seed))
        played = Forest([Group(fork.group.task, episodes=own) for fork, own in zip(forks, branches, strict=True)])
        if forks and (failure := too_many_errors(played, self.config.rollout.max_error_share)):
            raise TurncreditError(f"{self.config.method} must replay episodes, and {failure}")
        return branches

    def wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        """For work that samples."""
        self.serving.wake()
        return self.loop.wait(self.serving.sampling(work))

    def gather(self, groups: Sequence[Group], seed: int) -> None:
        """Adds the method's evidence."""
        with self._crediting():
            self.loop.here(self.method.gather(groups, AgentPolicy(self, seed)))

    def credit(self, group: Group) -> Credit:
        normalise = NORMALISERS[self.config.credit.normalise]
        with self._crediting():
            return Credit(group.scored, self.method.assign(group.scored, normalise) if group.scored else [])

    def update(self, forest: Forest, step: int, learning_rate: float) -> dict[str, float]:
        """Trains on a forest from the weights after `step` steps, or from older ones as far as the staleness allows."""
        lags = [step - t.version for episode in forest.episodes() for t in episode.turns if t.origin == "policy"]
        if not all(0 <= lag <= self.staleness for lag in lags) or forest.fingerprint != self.learner.fingerprint():
            raise TurncreditError(f"the batch for step {step + 1} was sampled from other weights than the trainer's")
        credits = [self.credit(group) for group in forest.groups]
        metrics = {"tied_groups": sum(credit.tied for credit in credits) / len(credits)}
        if self.config.method != "grpo":
            metrics |= explain(credits) | {"credit/seconds": self._credit_seconds}
        self._credit_seconds = 0.0
        if self.staleness:
            metrics["staleness"] = sum(lags) / max(len(lags), 1)
        rollout, train = self.config.rollout, self.config.train
        if rollout.refill_rounds:
            credits = [credit for credit in credits if not credit.tied]
        if type(self.method).trained is not Method.trained:
            credits = [credit.only(self.method.trained) for credit in credits]
        batch = build_batch(credits, train.average, rollout.max_reply_tokens, keep_idle=train.kl > 0, version=step)
        self.serving.rest()
        return self.learner.update(batch, learning_rate, train.passes) | metrics | self.take_spent()

    def take_spent(self) -> dict[str, float]:
        """The tokens that were sampled, forks' among them, and that the method had scored, since it was last asked."""
        return {name: self.spent.pop(name, 0) for name in SPENT}

    @contextmanager
    def _crediting(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._credit_seconds += time.monotonic() - began

    def _serving(self, vocabulary: int, banned: set[int]) -> Serving:
        if self.config.sampler.name == "local" or self.learner.purpose == "sft":  # which samples nothing
            return LocalServing(self.learner, self.loop)
        from turncredit.stages.vllm_serving import VllmServing

        scores = self._gathers and asks_for_scores(self.method)
        return VllmServing(self.learner, self.loop, vocabulary, banned, scores)

    def _rollout(self, env: EnvConfig) -> Rollout:
        keep_states, named = self._gathers and "fork" in self.method.needs, "candidates" in self.method.needs
        driver = replace(make_driver(env, self._sharers), candidates=env is self.config.env and named)
        return Rollout(driver, self.chat, self.serving.sampler, self.config.rollout, keep_states, self.spent)
