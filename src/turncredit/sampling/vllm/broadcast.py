"""Full weights from the trainer's GPU to the servers', through vLLM's transfer API and NCCL."""

import asyncio
import base64
from collections.abc import Callable, Coroutine, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from turncredit.envs.worker import Worker
from turncredit.errors import one_line
from turncredit.sampling.loop import together
from turncredit.sampling.sampler import SamplerError

if TYPE_CHECKING:
    from turncredit.sampling.vllm.sampler import VllmSampler

JOIN_SECONDS = 100.0


class Communicator:
    """Rank 0 of an NCCL group that vLLM's workers join by its id."""

    def __init__(self, size: int) -> None:
        from torch.cuda import nccl

        self._nccl, self._size = nccl, size
        self.id: bytes = nccl.unique_id()
        self._stream = torch.cuda.Stream()  # of its own, so that a checkpoint can be copied out while it hangs

    def join(self) -> None:
        with torch.cuda.stream(self._stream):
            self._group = [self._nccl.init_rank(self._size, self.id, 0)]
            self._nccl.all_reduce([torch.zeros(1, device="cuda")], comms=self._group)  # as each worker does
        self._stream.synchronize()

    def send(self, tensors: Sequence[Tensor]) -> None:
        self._stream.wait_stream(torch.cuda.default_stream())
        with torch.cuda.stream(self._stream):
            for tensor in tensors:
                self._nccl.broadcast([tensor.cuda().contiguous()], comms=self._group)
        self._stream.synchronize()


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
        try:
            await asyncio.wait_for(together(*asked, self._thread.run(own)), seconds)
        except (TimeoutError, RuntimeError) as error:
            cause = f"it took over {seconds:g} s" if isinstance(error, TimeoutError) else one_line(error)
            raise SamplerError(
                f"sending weights to vLLM by NCCL failed: {cause}; try sampler.transfer: disk"
            ) from error
