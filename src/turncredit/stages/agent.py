"""A model in its environment: everything that sampling, crediting and updating need, wired from a config."""

import asyncio
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from turncredit.config import Config, EnvConfig
from turncredit.credit import Credit, centre, standardise
from turncredit.credit.base import Floats
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.forest import Episode, Forest, Fork, Group, Task, Turn
from turncredit.errors import TurncreditError
from turncredit.sampling.local import LocalSampler
from turncredit.sampling.rollout import Rollout
from turncredit.sampling.shard import WHOLE, Shard
from turncredit.seeds import derive_seed
from turncredit.stages.parts import make_driver, make_method
from turncredit.training.batch import build_batch
from turncredit.training.loss import Objective
from turncredit.training.models import load_model
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer

ACTIVATION_TOKENS = {"cpu": 1024, "cuda": 4096}


class Agent:
    def __init__(self, model: str, config: Config) -> None:
        self.config = config
        self.method = make_method(config)
        self.model = load_model(model, config)
        self.sampler = LocalSampler(self.model.decoder, config.rollout.cache_tokens)
        self.rollout = self._rollout(config.env)
        # One loop for all steps: an environment's shared async client or semaphore is bound to the first it meets.
        self._loop = asyncio.new_event_loop()
        weakref.finalize(self, self._loop.close)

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
        return self._loop.run_until_complete(rollout.play(tasks, samples, seed, temperature, demonstrate, shard))

    def _rollout(self, env: EnvConfig) -> Rollout:
        keep_states = "fork" in self.method.needs
        return Rollout(make_driver(env), self.model.chat, self.sampler, self.config.rollout, keep_states)

    def trainer(self, supervised: bool = False) -> Trainer:
        """The weights as they are now become the reference."""
        train, decoder = self.config.train, self.model.decoder
        return Trainer(
            decoder,
            self.model.weights,
            # A budget below a shared prompt's length would share nothing.
            train.pack_tokens or 2 * self.config.rollout.max_context_tokens,
            train.activation_tokens or ACTIVATION_TOKENS[decoder.like.device.type],
            Objective() if supervised else Objective(train.clip_low, train.clip_high, train.kl, train.importance_cap),
            temperature=1.0 if supervised else self.config.rollout.temperature,
            weight_decay=train.weight_decay,
            max_grad_norm=train.max_grad_norm,
            max_mismatch=train.max_mismatch,
            keep_reference=not supervised and "reference" in self.method.needs,
        )

    def sample(self, trainer: Trainer, tasks: TaskStream, step: int, shard: Shard = WHOLE) -> Forest:
        """One step's groups, with the method's evidence. Tied groups are made up for, up to `refill_rounds` times."""
        settings = self.config.rollout
        forest = Forest([], self.sampler.fingerprint)
        missing = len(shard.of(range(settings.tasks)))
        for attempt in range(1 + settings.refill_rounds):
            seed = derive_seed(self.config.seed, "rollout", step, attempt)
            own = shard.of(tasks.take(missing * shard.count))
            groups = self.play(own, settings.group_size, seed, settings.temperature, shard=shard).groups
            self._loop.run_until_complete(
                self.method.gather(groups, _Policy(self.rollout, trainer, seed + shard.index))
            )
            forest.groups += groups
            missing = sum(self.credit(group).tied for group in groups)
            if not missing:
                break
        return forest

    def credit(self, group: Group) -> Credit:
        normalise = standardise if self.config.credit.normalise == "std" else centre
        return Credit(group.scored, self.method.assign(group.scored, normalise) if group.scored else [])

    def update(self, trainer: Trainer, forest: Forest, step: int, learning_rate: float) -> dict[str, float]:
        """Trains on a forest that the weights after `step` steps must have sampled, and publishes the new ones."""
        versions = {t.version for episode in forest.episodes() for t in episode.turns if t.origin == "policy"}
        if versions - {step} or forest.fingerprint != trainer.decoder.fingerprint():
            raise TurncreditError(f"the batch for step {step + 1} was sampled from other weights than the trainer's")
        credits = [self.credit(group) for group in forest.groups]
        tied = sum(credit.tied for credit in credits) / len(credits)
        rollout, train = self.config.rollout, self.config.train
        if rollout.refill_rounds:
            credits = [credit for credit in credits if not credit.tied]
        batch = build_batch(credits, train.average, rollout.max_reply_tokens, keep_idle=train.kl > 0)
        metrics = trainer.update(batch, learning_rate, train.passes)
        self.sampler.publish(step + 1)
        return metrics | {"tied_groups": tied}


@dataclass
class _Policy:
    """The policy as a credit method sees it."""

    rollout: Rollout
    trainer: Trainer
    seed: int

    def __post_init__(self) -> None:
        self._requests = count()

    async def fork(self, forks: Sequence[Fork]) -> list[list[Episode]]:
        return await self.rollout.fork(forks, derive_seed(self.seed, "fork", next(self._requests)))

    def score(self, turns: Sequence[Turn], reference: bool = False) -> list[Floats]:
        paths = [TokenPath(np.array(t.path()), np.arange(t.length - len(t.tokens), t.length), t.images) for t in turns]
        scores = self.trainer.score(paths, reference).cpu().double()
        return [part.numpy() for part in scores.split([len(turn.tokens) for turn in turns])]
