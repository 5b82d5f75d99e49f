"""Keeps vLLM's servers on the learner's weights, and proves that they are."""

import json
import tempfile
import uuid
from collections.abc import Callable, Collection, Coroutine
from pathlib import Path
from typing import Any

import numpy as np
import torch

from turncredit.credit.base import Floats
from turncredit.errors import TurncreditError
from turncredit.sampling.loop import Loop
from turncredit.sampling.sampler import Reply, Request
from turncredit.sampling.vllm.broadcast import Broadcast
from turncredit.sampling.vllm.checks import Needs
from turncredit.sampling.vllm.sampler import VllmSampler
from turncredit.sampling.vllm.server import Launch
from turncredit.stages import memory
from turncredit.stages.learner import Learner
from turncredit.stages.servers import Servers
from turncredit.stages.serving import Result, Serving, stored_fingerprint
from turncredit.training.export import for_server
from turncredit.training.hub import adapter_base, fetch_model, load_looks, load_tokenizer
from turncredit.training.models import export_stored, pick_device, pick_dtype

PROBE_PROMPT, SHORT_PROBE, LONG_PROBE = 12, 8, 48  # tokens
CLEAR_CHANGE = 0.5  # in log-probability a token; ten times what rounding in bf16 makes
SHAKES = [1e-4 * 2**power for power in range(16)]


class VllmServing(Serving):
    sampler: VllmSampler

    def __init__(self, learner: Learner, loop: Loop, vocabulary: int, banned: Collection[int], scores: bool) -> None:
        self._method_scores = scores
        self._learner, self._loop, self._settings = learner, loop, learner.config.sampler
        self._stored = fetch_model(learner.reference)
        self._looks = load_looks(self._stored, load_tokenizer(self._stored), learner.config)
        self.sampler = VllmSampler(self._settings, banned, self._looks)
        allowed = np.setdiff1d(np.arange(vocabulary), list(banned))
        self._prompt: list[int] = np.random.default_rng(0).choice(allowed, PROBE_PROMPT).tolist()
        self._heard: list[Reply] = []  # each replica's reply to the probe, at the last version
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
        if self._lora_rank and dtype == "float32" and learner.gpus and not settings.urls:
            raise TurncreditError("on a GPU, vLLM cannot run an adapter in fp32; set precision: bf16, or use no LoRA")
        context = max(config.rollout.max_context_tokens, PROBE_PROMPT + LONG_PROBE)
        needs = Needs(context, self._lora_rank, dtype, config.vision.processor if self._looks else None)
        if self._looks:
            self._looks.check_servable()
        # A model that only plays is loaded here as well only if the method asks it for scores.
        self._sleeps = layout.shared and (not plays or self._method_scores)
        can_broadcast = bool(learner.gpus) and not (plays or layout.shared or self._lora_rank)
        wants_broadcast = can_broadcast and settings.transfer != "disk"
        if self._sleeps and not plays:
            learner.load()  # first, since vLLM measures the memory that is free
            learner.free_memory()
        servers: dict[str, Callable[[], str | None]] = dict.fromkeys(settings.urls, lambda: None)
        if not servers:
            # Threads that outnumber the cores spend their time waiting for one another.
            sharers = len(layout.servers) * (2 if config.train.staleness and not plays else 1)
            threads = 0 if learner.gpus else max(1, torch.get_num_threads() // sharers)
            launch = Launch(needs, self._memory_share(), self._sleeps, wants_broadcast, settings.arguments, threads)
            servers = self._servers.start(base, launch, layout.servers)
        if not plays:
            learner.load()  # while they start
        self._loop.wait(self.sampler.connect(servers, needs))

        if wants_broadcast and all(offer.takes_broadcasts for offer in self.sampler.offers):
            self._broadcast = Broadcast(self.sampler, settings.timeout_seconds)
        elif settings.transfer == "nccl" and not (plays or self._lora_rank):
            raise TurncreditError(
                "sampler.transfer: nccl needs servers on GPUs of their own, with --weight-transfer-config"
            )
        if settings.urls and (plays or self._lora_rank):  # they hold whatever they were last given
            self._ask(self.sampler.load_weights(str(copy := self._visible(fetch_model(base)))))
            self._servers.discard(copy)
        if plays:
            adapter = self._ask(self.sampler.load_adapter(str(self._visible(self._stored)))) if self._base else ""
            self._ask(self.sampler.release(0, stored_fingerprint(learner.reference), adapter))

    def publish(self, version: int) -> None:
        """A probe must come out otherwise than before. If it does not, or has nothing to differ from, rehearse."""
        fingerprint = self._learner.fingerprint()
        self.wake()
        self._ask(self.sampler.check_claim())
        adapter = self._send()
        heard = self._probe(adapter, SHORT_PROBE)
        unmoved = not self._heard or any(now == before for now, before in zip(heard, self._heard, strict=True))
        if unmoved and fingerprint != self.sampler.fingerprint:
            adapter = self._rehearse(adapter)
        self._heard = heard
        if self._learner.config.train.staleness:
            self._compare(adapter, heard)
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

    def _send(self) -> str:
        """Loads the working weights into every server, but starts no episode's request on them. Returns the adapter."""
        adapter = ""
        if self._broadcast:
            tensors = for_server(self._learner.model.decoder.model, self._learner.working_weights())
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
        return adapter

    def _rehearse(self, adapter: str) -> str:
        """One small update is lost in rounding. So this sends a large one, checks its effect, and takes it back."""
        learner, heard = self._learner, self._probe(adapter, LONG_PROBE)
        before = self._scores(heard)
        for amount in SHAKES:
            learner.shake(amount)
            if np.abs(self._scores(heard) - before).mean() > CLEAR_CHANGE:
                break
        self.wake()
        shaken = self._probe(self._send(), LONG_PROBE)
        near = self._gaps(shaken)
        learner.shake(0)
        far = self._gaps(shaken)
        self.wake()
        adapter = self._send()
        restored = self._gaps(self._probe(adapter, LONG_PROBE))
        self.wake()
        following = (np.maximum(near, restored) < far / 2) & (restored <= learner.config.train.max_mismatch)
        for replica, follows in zip(self.sampler.replicas, following, strict=True):
            if not follows:
                sent = "an adapter" if self._lora_rank else "new weights"
                raise replica.error(f"accepts {sent}, but does not then sample as the trainer does")
        return adapter

    def _compare(self, adapter: str, heard: list[Reply]) -> None:
        """With overlap, a batch may hold no token from the trainer's own weights, so this check stands in for its."""
        limit, gaps = self._learner.config.train.max_mismatch, self._gaps(heard)
        if not gaps.max() <= limit:  # a few tokens may have rounded badly
            gaps = self._gaps(self._probe(adapter, LONG_PROBE))
        self.metrics = {"probe_mismatch": gaps.max().item()}
        if not gaps.max() <= limit:
            fault = f"is {gaps.max():.3g} a token from the trainer on a probe, over train.max_mismatch ({limit:g})"
            raise self.sampler.replicas[gaps.argmax()].error(fault)

    def _probe(self, adapter: str, tokens: int) -> list[Reply]:
        return self._ask(self.sampler.probe(Request(self._prompt, tokens, 1.0, 0, frozenset()), adapter))

    def _scores(self, replies: list[Reply]) -> Floats:
        self.rest()
        return self._learner.probe(self._prompt, [reply.tokens for reply in replies])

    def _gaps(self, replies: list[Reply]) -> Floats:
        """How far each replica's log-probabilities are from the learner's."""
        return np.asarray(np.abs(self._scores(replies) - [reply.logprobs for reply in replies]).mean(1))

    def _shift(self, route: str) -> None:
        self._ask(self.sampler.everywhere(route, {}))

    def _ask(self, work: Coroutine[Any, Any, Result]) -> Result:
        return self._loop.wait(self.sampler.watched(work))

    def _visible(self, stored: Path) -> Path:
        """A copy where the servers can read it."""
        export_stored(stored, folder := self._servers.folder / uuid.uuid4().hex)
        return folder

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
