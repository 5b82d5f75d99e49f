"""Full weights from the trainer's GPU to the servers', through vLLM's transfer API and NCCL."""

import asyncio
import base64
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from torch import Tensor

from turncredit.envs.worker import Worker
from turncredit.errors import one_line
from turncredit.sampling.loop import together
from turncredit.sampling.sampler import SamplerError
from turncredit.sampling.vllm.communicator import Communicator

if TYPE_CHECKING:
    from turncredit.sampling.vllm.sampler import VllmSampler

JOIN_SECONDS = 100.0


class Broadcast:
    def __init__(self, sampler: "VllmSampler", timeout_seconds: float) -> None:
        self._sampler, self._timeout_seconds = sampler, timeout_seconds
        self._thread = Worker()  # NCCL waits for ever for a peer that has failed
        self._communicator: Communicator | None = None

    async def send(self, tensors: Mapping[str, Tensor]) -> None:
        sampler = self._sampler
        communicator = self._communicator = self._communicator or await self._join()
        listing = {
            "names": list(tensors),
            "dtype_names": [str(each.dtype).removeprefix("torch.") for each in tensors.values()],
            "shapes": [list(each.shape) for each in tensors.values()],
        }
        await sampler.everywhere("/start_weight_update", {})
        asked = [each.call("/update_weights", {"update_info": listing}, repeatable=False) for each in sampler.replicas]
        await self._beside(asked, lambda: communicator.send(list(tensors.values())), self._timeout_seconds)
        await sampler.everywhere("/finish_weight_update", {})
        await sampler.clear_cache()

    async def _join(self) -> Communicator:
        *offsets, size = accumulate((offer.workers for offer in self._sampler.offers), initial=1)
        # A server that outlives its runs would otherwise keep each earlier group's buffers on its GPU.
        await self._sampler.everywhere("/shutdown_weight_transfer_engine", {})
        with _explained():
            communicator = Communicator(size)
        shared = {"nccl_unique_id_b64": base64.b64encode(communicator.id).decode(), "world_size": size, "packed": False}
        asked = [
            each.call("/init_weight_transfer_engine", {"init_info": shared | {"rank_offset": offset}}, repeatable=False)
            for each, offset in zip(self._sampler.replicas, offsets, strict=True)
        ]
        await self._beside(asked, communicator.join, min(JOIN_SECONDS, self._timeout_seconds))
        return communicator

    async def _beside(self, asked: Sequence[Coroutine[Any, Any, Any]], own: Callable[[], None], seconds: float) -> None:
        """The servers answer only once this side has done its half."""
        with _explained():
            try:
                await asyncio.wait_for(together(*asked, self._thread.run(own)), seconds)
            except TimeoutError:
                raise SamplerError(f"it took over {seconds:g} s") from None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SamplerError(f"sending weights by NCCL failed: {one_line(error)}; try sampler.transfer: disk") from error
