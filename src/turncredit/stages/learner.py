"""The model and its trainer, on every rank."""

import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from turncredit.config import Config
from turncredit.credit.base import Floats
from turncredit.errors import TurncreditError, one_line
from turncredit.stages import memory
from turncredit.stages.layout import Purpose, lay_out, visible_gpus
from turncredit.stages.parts import make_method
from turncredit.stages.team import Member, Team, everywhere
from turncredit.tracking.store import open_store
from turncredit.training import checkpoint, cpu
from turncredit.training.batch import Batch
from turncredit.training.checkpoint import Part, Ranges
from turncredit.training.hub import fetch_model
from turncredit.training.loss import Objective
from turncredit.training.models import LoadedModel, load_model
from turncredit.training.packing import TokenPath
from turncredit.training.ranks import ALONE
from turncredit.training.shape import Shape, shape_of
from turncredit.training.trainer import Trainer
from turncredit.training.zero import Zero

IMPORTANCE_CAP = 2.0  # unless the config has one, wherever the sampler's probabilities are not the trainer's own
Parts = dict[str, Ranges]  # by the name of each one's artifact


class Learner(Member):
    """The model is loaded when it is first used: to play with vLLM, it may never be."""

    def __init__(self, team: Team, reference: str, config: Config, purpose: Purpose) -> None:
        super().__init__(team)
        self.reference, self.config, self.purpose = reference, config, purpose
        self.gpus = visible_gpus(config)
        self.layout = lay_out(config, purpose, self.gpus, team.nodes)
        self._uploads = ThreadPoolExecutor(1)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(fetch_model(self.reference), self.config)

    @cached_property
    def estimate(self) -> memory.Estimate:
        gpu = torch.cuda.get_device_properties().total_memory if self.gpus else sys.maxsize
        return memory.estimate(self.shape, self.config, self.layout, gpu)

    @cached_property
    def model(self) -> LoadedModel:
        trains, zero = self.purpose != "play", None
        if trains and self.layout.uses_zero(self.config):
            zero = Zero(self.team.gather(self.estimate.zero or 2)[0], self.config.train.offload)
        return load_model(self.reference, self.config, trains, zero)

    @cached_property
    def trainer(self) -> Trainer:
        """The weights as they are now become the reference."""
        config, train, decoder, rl = self.config, self.config.train, self.model.decoder, self.purpose == "rl"
        inexact = train.staleness or config.sampler.name != "local"
        cap = train.importance_cap or (IMPORTANCE_CAP if inexact else None)
        if self.purpose != "play" and decoder.like.is_cpu and decoder.shares and decoder.ranks is ALONE:
            # A token takes about half as much room on the tape as its activations would.
            tokens = 2 * train.activation_tokens if train.activation_tokens else memory.pack_tokens(config)
            trainable = sum(each.numel() for each in decoder.model.parameters() if each.requires_grad)
            decoder.start_tape(tokens, cpu.tape_bytes(trainable, 2 if train.activation_tokens else 4))
        return Trainer(
            decoder,
            self.model.weights,
            memory.pack_tokens(config),
            train.activation_tokens or memory.ACTIVATION_TOKENS[decoder.like.device.type],
            Objective(train.clip_low, train.clip_high, train.kl, cap) if rl else Objective(),
            temperature=1.0 if self.purpose == "sft" else config.rollout.temperature,
            weight_decay=train.weight_decay,
            max_grad_norm=train.max_grad_norm,
            max_mismatch=train.max_mismatch,
            keep_reference=rl and "reference" in make_method(config).needs,
        )

    @everywhere
    def load(self) -> None:
        """Now, and on every rank at once."""
        _ = self.trainer

    @everywhere
    def fingerprint(self) -> str:
        return self.trainer.weights.fingerprint()

    @everywhere
    def update(self, batch: Batch, learning_rate: float, passes: int = 1) -> dict[str, float]:
        return self.trainer.update(batch, learning_rate, passes)

    @everywhere
    def score(self, paths: Sequence[TokenPath], reference: bool = False) -> Floats:
        """A model that only plays is the starting policy itself."""
        return self.trainer.score(paths, reference and self.purpose != "play").cpu().double().numpy()

    @everywhere
    def probe(self, prompt: Sequence[int], replies: Sequence[Sequence[int]]) -> Floats:
        """[replies, tokens] log-probabilities at temperature 1. The replies are of one length."""
        paths = [TokenPath(np.array([*prompt, *each]), len(prompt) + np.arange(len(each))) for each in replies]
        scores = self.model.decoder.score(paths, 1.0, self.trainer.pack_tokens)
        return scores.view(len(replies), -1).cpu().double().numpy()

    @everywhere
    def shake(self, amount: float) -> None:
        """An amount of 0 puts the real weights back."""
        self.model.weights.shake(amount)

    @everywhere
    def working_weights(self) -> dict[str, Tensor]:
        return self.model.weights.whole(keep=not self.team.rank)

    @everywhere
    def save(self, folder: Path) -> None:
        self.model.save(None if self.team.rank else folder)

    @everywhere
    def export(self, folder: Path, every_node: bool) -> None:
        """The working weights, for a server to load."""
        writes = self.team.leads_node if every_node else not self.team.rank
        self.model.export(folder if writes else None)
        self.team.gather(None)  # so that they are there on every node

    @everywhere
    def free_memory(self) -> None:
        torch.cuda.empty_cache()
        self.team.gather(None)

    @everywhere
    def upload_parts(self, store: str, pattern: str) -> Future[Parts]:
        """Each rank stores its own, in the background. `pattern` names the artifact, with {} for the rank."""
        return self._uploads.submit(
            self._upload, [Part.of(self.trainer.weights)], store, pattern.format(self.team.rank)
        )

    @everywhere
    def load_parts(self, store: str, parts: dict[str, Ranges | None]) -> None:
        """Each rank fetches only those that it shares weights with. A part with no ranges holds them all."""
        weights = self.trainer.weights
        own, loaded = checkpoint.ranges_of(weights), 0
        for name in (name for name, ranges in parts.items() if ranges is None or checkpoint.overlap(own, ranges)):
            with open_store(store).fetch(name) as folder:
                loaded += checkpoint.load_part(weights, folder)
        if loaded != checkpoint.size(own):
            raise TurncreditError(f"the checkpoint in {store} does not hold this model's weights")
        weights.refresh()

    def close(self) -> None:
        self._uploads.shutdown()

    def _upload(self, box: list[Part], store: str, name: str) -> Parts:
        """The copy comes in a box, so that its memory is free again once it is on disk."""
        ranges, fault = box[0].ranges, None
        try:
            with open_store(store).publish(name) as folder:
                box.pop().write(folder)
        except Exception as error:
            fault = f"rank {self.team.rank} could not save its checkpoint: {one_line(error)}"
        outcomes = self.team.gather((name, ranges, fault), background=True)
        if fault := next((each for *_, each in outcomes if each), None):
            raise TurncreditError(fault)
        return {name: ranges for name, ranges, _ in outcomes}
