"""Keeps vLLM's servers on the learner's weights, and proves that they are."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Coroutine
from pathlib import Path
from typing import Any

import numpy as np
import torch

from turncredit.credit import Method
from turncredit.credit.base import Floats
from turncredit.errors import TurncreditError
from turncredit.sampling.loop import Loop
from turncredit.sampling.vllm.broadcast import Broadcast
from turncredit.sampling.vllm.checks import Needs
from turncredit.sampling.vllm.sampler import VllmSampler
from turncredit.sampling.vllm.server import Launch
from turncredit.stages import memory
from turncredit.stages.learner import Learner
from turncredit.stages.parts import make_method
from turncredit.stages.servers import Servers
from turncredit.stages.serving import Result, Serving, stored_fingerprint
from turncredit.training.hub import adapter_base, fetch_model
from turncredit.training.models import pick_device, pick_dtype

PROBE_TOKENS = 64
CLEAR_CHANGE = 0.5  # in log-probability a token; ten times what rounding in bf16 makes
SHAKES = [1e-4 * 2**power for power in range(16)]


class VllmServing(Serving):
    sampler: VllmSampler

    def __init__(self, learner: Learner, loop: Loop, vocabulary: int, banned: Collection[int]) -> None:
        self._learner, self._loop, self._settings = learner, loop, learner.config.sampler
        self.sampler = VllmSampler(self._settings, banned)
        allowed = np.setdiff1d(np.arange(vocabulary), list(banned))
        length = min(PROBE_TOKENS, learner.config.rollout.max_context_tokens - 1)
        self._probe: list[int] = np.random.default_rng(0).choice(allowed, length).tolist()
        self._heard: Floats | None = None  # what each replica made of the probe, at the last version
        self._stored = fetch_model(learner.reference)
        self._base = adapter_base(self._stored)
        self._lora_rank = _lora_rank(learner, self._stored)
        self._adapters: dict[str, Path] = {}
        self._broadcast: Broadcast | None = None
        self._asleep = False
        root = Path(self._settings.folder or tempfile.gettempdir()).expanduser().resolve()
        self._servers = learner.team.create(Servers, root / f"turncredit-{uuid.uuid4().hex}")

    def start(self) -> None:
        learner, settings, layout, config = self._learner, self._settings, self._learner.layout, self._learner.config
        plays, base = learner.purpose == "play", self._base or learner.reference
        dtype = str(pick_dtype(config.precision, pick_device(config.device))).removeprefix("torch.")
        needs = Needs(config.rollout.max_context_tokens, self._lora_rank, dtype)
        # A model that only plays is loaded here as well only if the method asks it for scores.
        self._sleeps = layout.shared and (not plays or type(make_method(config)).gather is not Method.gather)
        can_broadcast = bool(learner.gpus) and not (plays or layout.shared or self._lora_rank)
        wants_broadcast = can_broadcast and settings.transfer != "disk"
        if self._sleeps and not plays:
            learner.fingerprint()  # loaded first, since vLLM measures the memory that is free
            learner.free_memory()
        servers: dict[str, Callable[[], str | None]] = dict.fromkeys(settings.urls, lambda: None)
        if not servers:
            launch = Launch(needs, self._memory_share(), self._sleeps, wants_broadcast, settings.arguments)
            servers = self._servers.start(base, launch, layout.servers)
        if not plays:
            learner.fingerprint()  # while they start
        self._loop.wait(self.sampler.connect(servers, needs))

        if wants_broadcast and all(offer.takes_broadcasts for offer in self.sampler.offers):
            self._broadcast = Broadcast(self.sampler, settings.timeout_seconds)
        elif settings.transfer == "nccl" and not (plays or self._lora_rank):
            raise TurncreditError(
                "sampler.transfer: nccl needs servers on GPUs of their own, with --weight-transfer-config"
            )
        if settings.urls and (plays or self._lora_rank):  # they hold whatever they were last given
            self._ask(self.sampler.load_weights(self._visible(fetch_model(base))))
        if plays:
            adapter = self._ask(self.sampler.load_adapter(self._visible(self._stored))) if self._base else ""
            self._ask(self.sampler.release(0, stored_fingerprint(learner.reference), adapter))

    def publish(self, version: int) -> None:
        """The probe must come out otherwise than before. If it does not, or has nothing to differ from, rehearse."""
        fingerprint = self._learner.fingerprint()
        self.wake()
        self._ask(self.sampler.check_claim())
        adapter, heard = self._send()
        unmoved = self._heard is None or (heard == self._heard).all(1).any()
        if unmoved and fingerprint != self.sampler.fingerprint:
            adapter, heard = self._rehearse(heard)
        self._heard = heard
        for spent in self._ask(self.sampler.release(version, fingerprint, adapter)):
            self._servers.discard(self._adapters.pop(spent))

    async def sampling(self, work: Coroutine[Any, Any, Result]) -> Result:
        result = await self.sampler.watched(work)
        await self.sampler.check_claim()
        return result

    def rest(self) -> None:
        if self._sleeps and not self._asleep:
            self._shift("/sleep?level=1&mode=wait")
            self._asleep = True

    def wake(self) -> None:
        if self._asleep:
            self._learner.free_memory()
            self._shift("/wake_up")
            self._asleep = False

    def close(self) -> None:
        try:
            self._loop.wait(self.sampler.close())
        finally:
            self._servers.close()

    def _send(self) -> tuple[str, Floats]:
        """Loads the working weights into every server, but starts no request on them. Returns the probe's scores."""
        adapter = ""
        if self._broadcast:
            tensors = self._learner.working_weights(as_saved=True)
            self._ask(self.sampler.hold())
            self._ask(self._broadcast.send(tensors))
        else:
            folder = self._servers.folder / uuid.uuid4().hex
            self._learner.export(folder, every_node=not self._settings.urls)
            if self._lora_rank:
                adapter = self._ask(self.sampler.load_adapter(str(folder)))
                self._adapters[adapter] = folder
            else:
                self._ask(self.sampler.hold())
                self._ask(self.sampler.load_weights(str(folder)))
                self._servers.discard(folder)
        return adapter, np.array(self._ask(self.sampler.probe(self._probe, adapter)))

    def _rehearse(self, heard: Floats) -> tuple[str, Floats]:
        """One small update is lost in rounding. So this sends a large one, checks its effect, and takes it back."""
        learner = self._learner
        self.rest()
        before = learner.probe(self._probe)
        for amount in SHAKES:
            learner.shake(amount)
            change = learner.probe(self._probe) - before
            if np.abs(change).mean() > CLEAR_CHANGE:
                break
        self.wake()
        _, shaken = self._send()
        learner.shake(0)
        adapter, restored = self._send()
        missed = np.maximum(*(np.abs(shaken - still - change).mean(1) for still in (heard, restored)))
        if not missed.max() < np.abs(change).mean() / 2:
            sent = "an adapter" if self._lora_rank else "new weights"
            raise self.sampler.replicas[missed.argmax()].error(
                f"accepts {sent}, but does not then sample as the trainer does"
            )
        return adapter, restored

    def _shift(self, route: str) -> None:
        self._ask(self.sampler.everywhere(route, {}))

    def _ask(self, work: Coroutine[Any, Any, Result]) -> Result:
        return self._loop.wait(self.sampler.watched(work))

    def _visible(self, folder: Path) -> str:
        """Where servers on other machines can read a stored model."""
        if not (self._settings.urls and self._settings.folder):
            return str(folder)
        return str(shutil.copytree(folder, self._servers.folder / uuid.uuid4().hex))

    def _memory_share(self) -> float:
        learner = self._learner
        if not learner.gpus:
            return 0.0
        if learner.purpose == "rl":
            return learner.estimate.share
        scorer = learner.shape.weights * memory.value_bytes(learner.config) + memory.RUNTIME if self._sleeps else 0
        return memory.server_share(learner.config, torch.cuda.get_device_properties().total_memory, scorer)


def _lora_rank(learner: Learner, stored: Path) -> int:
    """0 where the servers are given no adapter."""
    if adapter_base(stored):
        adapter = json.loads((stored / "adapter_config.json").read_text())
        return int(max([adapter["r"], *(adapter.get("rank_pattern") or {}).values()]))
    lora = learner.config.lora
    return lora.rank if lora and learner.purpose == "rl" else 0
