"""The vLLM sampler: ids in and out, over several replicas."""

import asyncio
import os
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar, cast

import aiohttp

from turncredit.episodes.forest import Group
from turncredit.episodes.images import data_uri
from turncredit.errors import TurncreditError
from turncredit.sampling.loop import first, together
from turncredit.sampling.sampler import Reply, Request, Sample
from turncredit.sampling.vllm.admission import Admission
from turncredit.sampling.vllm.checks import GENERATE, Needs, Offer, inspect
from turncredit.sampling.vllm.replica import SILENCE_SECONDS, Replica

if TYPE_CHECKING:
    from turncredit.config import SamplerConfig
    from turncredit.training.looks import Looks

MAX_BANNED = 1024  # vLLM's limit
BAN = -100  # the strongest bias that it takes
# Ids and their log-probabilities, with no default of the server's in the way.
_PLAIN: dict[str, Any] = {"logprobs": 0, "ignore_eos": True, "top_p": 1, "top_k": 0, "min_p": 0}
_PLAIN |= {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
Result = TypeVar("Result")
Json = dict[str, Any]
_Answer = tuple[Json, list[float]]  # a choice, and its tokens' log-probabilities


class VllmSampler:
    """Use it on one event loop. It samples nothing between `hold` and `release`, or before the first `release`."""

    def __init__(self, settings: "SamplerConfig", banned: Collection[int], looks: "Looks | None" = None) -> None:
        if len(banned) > MAX_BANNED:
            raise TurncreditError(f"model: it has {len(banned)} spare or placeholder tokens; vLLM can ban {MAX_BANNED}")
        self.fingerprint, self._looks = "", looks
        self.replicas: list[Replica] = []
        self.offers: list[Offer] = []
        self._settings, self._bias = settings, dict.fromkeys(map(str, sorted(banned)), BAN)
        self._claim = f"turncredit-{uuid.uuid4().hex}"
        self._version, self._adapter = 0, ""
        self._adapters: set[str] = set()
        self._open, self._idle = asyncio.Event(), asyncio.Event()
        self._running: Counter[str] = Counter()  # requests, by adapter

    async def connect(self, servers: Mapping[str, Callable[[], str | None]], needs: Needs) -> None:
        """`servers` are URLs, each with its `Replica.last_words`."""
        settings, key = self._settings, os.environ.get("VLLM_API_KEY")
        session = aiohttp.ClientSession(
            # vLLM closes a connection that has been idle for 5 s.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=aiohttp.ClientTimeout(),
        )
        self.replicas = [
            Replica(url.rstrip("/").removesuffix("/v1"), session, settings.retries, settings.timeout_seconds, words)
            for url, words in servers.items()
        ]
        patience = (
            settings.startup_seconds if settings.starts_servers else min(settings.startup_seconds, SILENCE_SECONDS)
        )
        await together(*(replica.ready(patience) for replica in self.replicas))
        self.offers = await together(*(inspect(replica, needs) for replica in self.replicas))
        self._admission = Admission([offer.cache_tokens for offer in self.offers], needs.context_tokens)
        await self.everywhere("/update_weight_version", {"new_version": self._claim})

    async def close(self) -> None:
        if not self.replicas:
            return
        if not self._settings.starts_servers:  # they go on running
            unloading = together(*map(self._unload, list(self._adapters)))
            await asyncio.gather(asyncio.wait_for(unloading, 5), return_exceptions=True)
        await self.replicas[0].session.close()

    def lane(self) -> AbstractContextManager[None]:
        return nullcontext()

    @asynccontextmanager
    async def seat(self, group: Group) -> AsyncIterator[Sample]:
        async with self._admission.seat(group) as seat:

            async def sample(request: Request) -> Reply:
                reply = await self._sample(seat.replica, request)
                seat.saw(len(request.prompt), len(reply.tokens))
                return reply

            yield sample

    async def watched(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Fails as soon as any server dies, whether or not `work` is waiting for that one."""
        return await first(work, *(replica.watch() for replica in self.replicas))

    async def check_claim(self) -> None:
        """A server that restarted behind its URL answers as before, from other weights."""
        for replica, info in zip(self.replicas, await self.everywhere("/weight_info"), strict=True):
            if info["weight_version"] != self._claim:
                raise replica.error("was restarted, or is being used by another run, so it has lost this run's weights")

    async def everywhere(self, path: str, body: Any = None) -> list[Any]:
        return await together(*(replica.call(path, body) for replica in self.replicas))

    async def hold(self) -> None:
        """Waits for the replies under way, so that each is sampled by one version."""
        self._open.clear()
        while self._running:
            self._idle.clear()
            await self._idle.wait()

    async def release(self, version: int, fingerprint: str, adapter: str = "") -> list[str]:
        """New requests go to this version. Returns the adapters that were no longer in use, and are now unloaded."""
        self._version, self.fingerprint, self._adapter = version, fingerprint, adapter
        self._open.set()
        spent = list(self._adapters - {adapter, *self._running})
        await together(*map(self._unload, spent))
        return spent

    async def load_adapter(self, folder: str) -> str:
        """Returns its name. Each has a new one, or the cache would serve it blocks that an earlier one computed."""
        name = f"turncredit-{uuid.uuid4().hex}"
        self._adapters.add(name)
        body = {"lora_name": name, "lora_path": folder}
        await together(*(replica.call("/v1/load_lora_adapter", body, repeatable=False) for replica in self.replicas))
        return name

    async def load_weights(self, folder: str) -> None:
        await self.everywhere("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": folder}})
        await self.clear_cache()

    async def clear_cache(self) -> None:
        async def clear(replica: Replica) -> None:
            # A request that was given up may hold its blocks a moment longer.
            for attempt in range(8):
                if (await replica.call("/reset_prefix_cache", {}))["success"]:
                    return
                await asyncio.sleep(0.05 * 2**attempt)
            raise replica.error("cannot clear its prefix cache; is something else sending it requests?")

        await together(*map(clear, self.replicas))
        if self._looks:  # or it would go on using the features that an earlier tower computed
            await self.everywhere("/reset_encoder_cache", {})

    async def probe(self, request: Request, adapter: str) -> list[Reply]:
        """Each replica's reply, from weights that may not be released yet.

        It is an ordinary request: one for a prompt's log-probabilities can crash a server that is busy with LoRA.
        """
        return await together(*(self._ask(index, request, 0, adapter) for index in range(len(self.replicas))))

    async def _sample(self, index: int, request: Request) -> Reply:
        while not self._open.is_set():
            await self._open.wait()
        return await self._ask(index, request, self._version, self._adapter)

    async def _ask(self, index: int, request: Request, version: int, adapter: str) -> Reply:
        sampling = _PLAIN | {"max_tokens": request.max_tokens, "temperature": request.temperature, "seed": request.seed}
        sampling |= {"stop_token_ids": sorted(request.stop_ids), "logit_bias": self._bias or None}
        body = {"model": adapter or self.offers[index].model, "return_token_ids": True}
        self._running[adapter] += 1
        try:
            ask = self._with_images if request.images else self._complete
            choice, logprobs = await ask(self.replicas[index], request, body, sampling)
        finally:
            self._running -= Counter([adapter])
            self._idle.set()
        tokens = choice["token_ids"]
        stopped = bool(tokens) and tokens[-1] in request.stop_ids
        if len(tokens) != len(logprobs) or not (stopped or len(tokens) == request.max_tokens):
            raise self.replicas[index].error(f"cut a reply short ({choice['finish_reason']})")
        return Reply(tokens, logprobs, "stop" if stopped else "length", version)

    async def _complete(self, replica: Replica, request: Request, body: Json, sampling: Json) -> _Answer:
        body = body | sampling | {"prompt": request.prompt, "return_tokens_as_token_ids": True}
        (choice,) = (await replica.call("/v1/completions", body))["choices"]
        return choice, choice["logprobs"]["token_logprobs"]

    async def _with_images(self, replica: Replica, request: Request, body: Json, sampling: Json) -> _Answer:
        """The server spells each image itself, and must do so as the trainer will."""
        parts = [{"type": "image_url", "url": data_uri(each), "uuid": each.digest} for each in request.images]
        ids = cast("Looks", self._looks).unspelt(request.prompt, request.images)
        body = body | {"token_ids": ids, "content_parts": parts, "sampling_params": sampling | {"detokenize": False}}
        answer = await replica.call(GENERATE, body)
        if answer["prompt_token_ids"] != request.prompt:
            raise replica.error("spells an image in other tokens than the trainer does; check vision.processor")
        (choice,) = answer["choices"]
        return choice, [each["logprob"] for each in choice["logprobs"]["content"]]

    async def _unload(self, adapter: str) -> None:
        self._adapters.discard(adapter)
        await self.everywhere("/v1/unload_lora_adapter", {"lora_name": adapter})
