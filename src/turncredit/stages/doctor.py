"""Says whether a config fits its GPUs, and what to change if not. It reads no weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from math import ceil

from turncredit.config import Config, config_text, parse_config
from turncredit.errors import TurncreditError
from turncredit.stages.checks import check_context, check_fit
from turncredit.stages.layout import Layout, lay_out
from turncredit.stages.memory import GIB, USABLE, Estimate, estimate, pack_tokens
from turncredit.stages.parts import make_driver
from turncredit.training.hub import fetch_settings
from turncredit.training.shape import Shape, shape_of

NODE_GPUS = 8
MOST_GPUS = 64


@dataclass(frozen=True)
class Diagnosis:
    fits: bool
    lines: list[str]


def diagnose(config: Config, nodes: int, gpus: int, gpu_bytes: float) -> Diagnosis:
    """`gpus` are each node's."""
    check_fit(config, make_driver(config.env))
    if config.model_is_registered:
        raise TurncreditError(
            "model: doctor does not read the registry; add --set model=NAME for one of the same shape"
        )
    folder = fetch_settings(config.model)
    check_context(config, folder)

    @cache
    def shape(lora: bool) -> Shape:
        return shape_of(folder, _changed(config, "lora={}") if lora and not config.lora else config)

    def judge(trial: Config, nodes: int, gpus: int) -> Estimate:
        return estimate(shape(bool(trial.lora)), trial, lay_out(trial, "rl", gpus, nodes), gpu_bytes)

    def fits(trial: Config, nodes: int, gpus: int) -> bool:
        try:
            return judge(trial, nodes, gpus).fits
        except TurncreditError:  # it cannot be laid out
            return False

    found = judge(config, nodes, gpus)
    lines = list(_describe(config, shape(bool(config.lora)), lay_out(config, "rl", gpus, nodes), found))
    if found.fits:
        return Diagnosis(True, [*lines, "", "It should fit. This is an estimate."])

    def options(nodes: int, gpus: int) -> list[str]:
        """The smallest sets of changes that fit."""
        kept: list[tuple[str, ...]] = []
        for changes in _remedies(config):
            if not any(set(each) <= set(changes) for each in kept) and fits(_changed(config, *changes), nodes, gpus):
                kept.append(changes)
        return [" ".join(f"--set {each}" for each in changes) for changes in kept]

    advice = options(nodes, gpus)[:4]
    for more in (2**power for power in range(MOST_GPUS.bit_length()) if 2**power > nodes * gpus):
        if (fitting := options(max(1, more // NODE_GPUS), min(more, NODE_GPUS))) and not (advice and fitting[0]):
            advice.append(f"--gpus {more} {fitting[0]}".strip())
            break
    verdict = (
        "It will not fit. Any one of these should:"
        if advice
        else "It will not fit. Use a smaller model, or larger GPUs."
    )
    return Diagnosis(False, [*lines, "", verdict, *(f"  {each}" for each in advice)])


def _changed(config: Config, *changes: str) -> Config:
    return parse_config(config_text(config), "the config", changes)


def _remedies(config: Config) -> list[tuple[str, ...]]:
    """Every combination of at most one change of each kind, the fewest first."""
    train, context = config.train, config.rollout.max_context_tokens
    kinds = [
        ["train.zero=3"] * (train.zero == 2),
        [f"train.pack_tokens={context}"] * (pack_tokens(config) > context),
        ["train.activation_tokens=1"],
        [f"sampler.tensor_parallel={size}" for size in (2, 4, 8) if config.sampler.starts_servers],
        [f"rollout.cache_tokens={context}", "sampler.name=vllm"] * (config.sampler.name == "local"),
        ["train.offload=optimiser"] + ["train.offload=all"] * (train.zero != 2),
        ["lora.rank=16"] * (not config.lora),
    ]
    combinations: list[tuple[str, ...]] = [()]
    for choices in kinds:
        combinations += [(*changes, choice) for choice in choices for changes in combinations]
    return sorted(combinations, key=len)


def _describe(config: Config, shape: Shape, layout: Layout, found: Estimate) -> Iterator[str]:
    yield f"Model      {shape.weights / 1e9:.2f} billion weights, {shape.trainable / 1e9:.3g} billion of them trained"
    zero = f", ZeRO-{found.zero}" if found.zero else ""
    yield f"Trainer    {layout.world} GPU{'s' * (layout.world > 1)}{zero}"
    yield from _table({**found.resident, **found.passing}, USABLE * found.gpu)
    if layout.servers:
        where = "taking turns with the trainer" if layout.shared else "apart from the trainer"
        size = config.sampler.tensor_parallel
        yield f"vLLM       {len(layout.servers) * layout.nodes} x {size} GPU{'s' * (size > 1)}, {where}"
        yield from _table(found.server, found.share * found.gpu)
        contexts = found.cache_tokens // config.rollout.max_context_tokens
        yield f"  Each replica's cache holds {found.cache_tokens:,} tokens, or {contexts} whole contexts."
    memory = ceil(found.host / GIB) + 8 * layout.ranks
    yield f"Host       give each node --memory {memory}Gi, and {ceil(found.disk / GIB)} GiB of free disk"


def _table(parts: Mapping[str, float], room: float) -> Iterator[str]:
    yield from (f"  {name:<14}{size / GIB:7.1f}" for name, size in parts.items() if size)
    yield f"  {'each GPU':<14}{sum(parts.values()) / GIB:7.1f} GiB of {room / GIB:.1f}"
