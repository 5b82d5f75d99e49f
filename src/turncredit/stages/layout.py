"""Which of a node's GPUs train, and which sample."""

from dataclasses import dataclass
from typing import Literal

from turncredit.config import Config
from turncredit.errors import TurncreditError

Purpose = Literal["play", "sft", "rl"]  # rollout and evaluation only play


@dataclass(frozen=True)
class Layout:
    """Of each node. Ranks take the first GPUs."""

    ranks: int
    servers: tuple[tuple[int, ...], ...]  # the GPUs of each vLLM server to start; none on a CPU
    nodes: int = 1

    @property
    def shared(self) -> bool:
        """Whether the servers and the trainer take turns on a GPU."""
        return any(gpu < self.ranks for server in self.servers for gpu in server)

    @property
    def world(self) -> int:
        return self.ranks * self.nodes

    def uses_zero(self, config: Config) -> bool:
        return self.world > 1 or bool(config.train.zero) or config.train.offload != "none"


def lay_out(config: Config, purpose: Purpose, gpus: int, nodes: int = 1) -> Layout:
    """`gpus` are one node's, or 0 to run on its CPU."""
    sampler, serves = config.sampler, config.sampler.starts_servers and purpose != "sft"
    if not gpus:
        return Layout(1 if purpose == "play" else config.train.ranks or 1, ((),) * sampler.replicas * serves, nodes)
    size = sampler.tensor_parallel
    apart = _sampling_gpus(config, gpus) if serves and purpose == "rl" else 0
    pool = range(gpus - apart if apart else 0, gpus) if serves else range(0)
    if len(pool) % size:
        raise TurncreditError(
            f"sampler.tensor_parallel is {size}, which does not divide the {len(pool)} GPUs that sample"
        )
    ranks = 1 if purpose == "play" else config.train.ranks or gpus - apart
    if ranks > gpus - apart:
        raise TurncreditError(f"train.ranks is {ranks}, and each node has {gpus - apart} GPUs left to train on")
    return Layout(ranks, tuple(tuple(pool[start : start + size]) for start in range(0, len(pool), size)), nodes)


def check_scale(config: Config) -> None:
    """What is wrong on any hardware."""
    sampler, train = config.sampler, config.train
    if sampler.name == "local" and (sampler.urls or sampler.gpus):
        raise TurncreditError(f"sampler.{'urls' if sampler.urls else 'gpus'} needs sampler.name: vllm")
    if sampler.name == "vllm" and config.lora and config.vision.train:
        raise TurncreditError("vLLM would ignore an adapter on the vision tower; unset vision.train, or lora")
    if train.offload == "all" and train.zero == 2:
        raise TurncreditError("train.offload: all needs train.zero: 3, which is the stage that shares out the weights")


def visible_gpus(config: Config) -> int:
    import torch

    from turncredit.training.models import pick_device

    return torch.cuda.device_count() if pick_device(config.device).type == "cuda" else 0


def _sampling_gpus(config: Config, gpus: int) -> int:
    """Those that the trainer leaves alone. With overlap they are half, unless the config says."""
    size, apart = config.sampler.tensor_parallel, config.sampler.gpus
    if apart is None:
        apart = max(size, gpus // 2 // size * size) if config.train.staleness else 0
    if config.train.staleness and not 0 < apart < gpus:
        raise TurncreditError(
            f"with train.staleness, vLLM needs GPUs of its own, and a node's {gpus} leave it or the trainer none; "
            "add GPUs, change sampler.gpus, or set train.staleness to 0"
        )
    if apart >= gpus:
        raise TurncreditError(f"sampler.gpus is {apart}, which leaves none of a node's {gpus} GPUs to train on")
    return apart
