"""Estimates what a config needs of each GPU, in bytes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from turncredit.config import Config
from turncredit.stages.layout import Layout
from turncredit.stages.parts import make_method

if TYPE_CHECKING:
    from turncredit.training.shape import Shape

GIB = 2**30
ACTIVATION_TOKENS = {"cpu": 1024, "cuda": 4096}
RUNTIME = 2 * GIB  # a process's CUDA context, NCCL's buffers and compiled kernels
LOGITS = 14 * 2**28  # one chunk, its log-probabilities and their gradients
SERVER_WORKSPACE = 4 * GIB  # vLLM's activations and CUDA graphs
USABLE = 0.92  # the rest is lost to fragmentation


@dataclass(frozen=True)
class Estimate:
    zero: int | None
    resident: dict[str, float]  # what a rank holds all the time
    passing: dict[str, float]  # and what it adds while it trains
    server: dict[str, float]  # the least that vLLM needs of each of its GPUs
    share: float  # of a GPU, which vLLM is given
    cache_tokens: int  # that each replica then has room for
    host: float  # of a node's own memory
    disk: float
    gpu: float

    @property
    def training(self) -> float:
        return sum(self.resident.values()) + sum(self.passing.values())

    @property
    def trainer_fits(self) -> bool:
        return self.training <= USABLE * self.gpu

    @property
    def fits(self) -> bool:
        return self.trainer_fits and sum(self.server.values()) <= self.share * self.gpu


def pack_tokens(config: Config) -> int:
    # A budget below a shared prompt's length would share nothing.
    return config.train.pack_tokens or 2 * config.rollout.max_context_tokens


def estimate(shape: "Shape", config: Config, layout: Layout, gpu: float) -> Estimate:
    """Unless the config names a stage, it is ZeRO-2 where that fits, since it is quicker, and else ZeRO-3."""
    if not layout.uses_zero(config):
        return _estimate(shape, config, layout, gpu, None)
    if stage := config.train.zero or (config.train.offload == "all" and 3):
        return _estimate(shape, config, layout, gpu, stage)
    quicker = _estimate(shape, config, layout, gpu, 2)
    return quicker if quicker.fits else _estimate(shape, config, layout, gpu, 3)


def server_share(config: Config, gpu: float, taken: float) -> float:
    """`taken` is what another process holds on the same GPU while vLLM is awake."""
    return config.sampler.memory_share or max(0.0, USABLE - 0.02 - taken / gpu)


def value_bytes(config: Config) -> int:
    return 4 if config.precision == "fp32" else 2


def _estimate(shape: "Shape", config: Config, layout: Layout, gpu: float, zero: int | None) -> Estimate:
    train, width, ranks = config.train, value_bytes(config), layout.world
    split = ranks if zero == 3 else 1
    weights = {
        "weights": shape.weights * width / split,
        "reference": shape.trainable * width / split * bool(train.kl or "reference" in make_method(config).needs),
    }
    # The fp32 master copy and Adam's two moments, and the fp32 gradient.
    optimiser = {"optimiser": 12 * shape.trainable / ranks, "gradients": 4 * shape.trainable / ranks}
    offloaded = {"none": {}, "optimiser": optimiser, "all": weights | optimiser}[train.offload]
    resident = {name: size for name, size in (weights | optimiser).items() if name not in offloaded}
    resident["runtime"] = RUNTIME
    if config.sampler.name == "local":
        own_copy = shape.weights * width if train.staleness or zero == 3 else 0
        resident["sampler"] = own_copy + config.rollout.cache_tokens * shape.cache * width

    tokens = max(pack_tokens(config), config.rollout.max_context_tokens)
    kept = 0 if zero == 3 else min(tokens, train.activation_tokens or ACTIVATION_TOKENS["cuda"])
    # Layers that keep their activations, the inputs of the others, and one layer's backward pass.
    values = (kept * shape.activations + tokens * shape.hidden) * shape.layers + 2 * tokens * shape.activations
    passing: dict[str, float] = {"activations": values * width + LOGITS}
    whole = shape.head_weights + 2 * shape.layer_weights
    # Their gradients exist whole before they are added up, and under ZeRO-3 so do they.
    passing["buffers"] = whole * (width * (zero == 3) + (width + 4) * shape.trainable / shape.weights)
    if layout.shared:
        passing["sleeping vLLM"] = RUNTIME

    size, per_token = config.sampler.tensor_parallel, shape.cache * width
    server = {"weights": shape.weights * width / size, "workspace": SERVER_WORKSPACE}
    share = server_share(config, gpu, sum(resident.values()) if layout.shared else 0)
    cache_tokens = max(0, int((share * gpu - sum(server.values())) * size / per_token))
    server["one context"] = config.rollout.max_context_tokens * per_token / size

    # A checkpoint's copy on its way out, the final model as it is gathered, and the weights of servers that sleep.
    host = layout.ranks * (sum(offloaded.values()) + optimiser["optimiser"]) + 4 * shape.trainable
    host += len(layout.servers) * shape.weights * width * layout.shared
    # The starting model in fp32; and a checkpoint's share with an export for the servers, or else the final model.
    saving = layout.ranks * optimiser["optimiser"] + width * shape.trainable * bool(layout.servers)
    disk = 4 * shape.weights + max(saving, 4 * shape.trainable)
    return Estimate(zero, resident, passing, server if layout.servers else {}, share, cache_tokens, host, disk, gpu)
