"""Where each GPU stage runs. It comes from the cluster's settings, so one compiled pipeline serves every cluster."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from turncredit.config import Config
from turncredit.errors import TurncreditError
from turncredit.stages.layout import lay_out
from turncredit.tracking import links

LAUNCHER = {"gpus": "0", "cpus": "250m", "memory": "2Gi", "selector": {}, "tolerations": []}


@dataclass(frozen=True)
class Nodes:
    """What a TrainJob asks for. All but `count` is for each node."""

    count: int
    gpus: str
    cpus: str
    memory: str
    image: str
    selector: dict[str, str]
    tolerations: list[dict[str, Any]]


def spread(config: Config, gpus: int) -> tuple[int, int]:
    """How many nodes train, and each one's GPUs. Refuses what cannot be laid out, or is over the budget."""
    cluster, most = config.cluster, _setting("TURNCREDIT_GPUS_PER_NODE", int) or 8
    nodes = cluster.nodes or max(1, -(-gpus // most))
    if gpus % nodes or gpus > nodes * most:
        raise TurncreditError(f"{gpus} GPUs cannot be shared equally by {nodes} nodes of up to {most}")
    if cluster.gpu_budget and gpus > cluster.gpu_budget:
        raise TurncreditError(f"training asks for {gpus} GPUs, and cluster.gpu_budget is {cluster.gpu_budget}")
    if config.device != "cpu":
        lay_out(config, "rl", gpus // nodes, nodes)
    return nodes, gpus // nodes


def placement(config: Config, gpus: int, shards: int, memory: str, image: str, gpu_image: str) -> dict[str, Any]:
    """Outputs of `prepare`. One stage runs at a time, so each has the whole budget."""
    pool = {
        "selector": _setting("TURNCREDIT_GPU_SELECTOR", dict),
        "tolerations": _setting("TURNCREDIT_GPU_TOLERATIONS", list),
    }
    pool["cpus"] = os.environ.get("TURNCREDIT_GPU_STAGE_CPUS", "4")
    if not gpus:
        pool = {"selector": {}, "tolerations": [], "cpus": "1"}
    count, each = spread(config, gpus)
    training: dict[str, Any] = pool | {"gpus": str(each), "memory": memory, "image": gpu_image}
    nodes = ""
    if links.in_pod() and (count > 1 or config.cluster.queue):
        nodes, training = json.dumps(asdict(Nodes(count, **training))), LAUNCHER | {"image": image or gpu_image}

    shard_gpus = min(gpus, config.sampler.tensor_parallel if config.sampler.starts_servers else 1)
    if config.sampler.urls:  # they hold one model at a time
        shards = 1
    elif shard_gpus and config.cluster.gpu_budget:
        shards = min(shards, config.cluster.gpu_budget // shard_gpus)
    plan = pool | {f"train_{key}": value for key, value in training.items()}
    audit = pool | {"gpus": str(min(gpus, 1)), "memory": memory, "image": gpu_image}
    if not any(teacher.local for teacher in config.anchor.teachers):  # it only waits for endpoints
        audit = LAUNCHER | {"memory": "4Gi", "image": image or gpu_image}
    plan |= {f"audit_{key}": value for key, value in audit.items()}
    return plan | {"nodes": nodes, "shard_gpus": str(shard_gpus), "shards": shards}


def arms_at_once(config: Config, gpus: int, shards: int) -> int:
    """Each has all the GPUs of a training stage."""
    return min(shards, config.cluster.gpu_budget // gpus) if gpus and config.cluster.gpu_budget else shards


def _setting(name: str, kind: type) -> Any:
    try:
        value = json.loads(os.environ[name]) if os.environ.get(name) else kind()
    except ValueError:
        value = None
    if not isinstance(value, kind):
        described = {dict: "a JSON object", list: "a JSON array", int: "a whole number"}
        raise TurncreditError(f"{name} should be {described[kind]}")
    return value
