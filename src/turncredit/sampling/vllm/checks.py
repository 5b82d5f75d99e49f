"""What a server must offer. vLLM's routes move between releases, and its defaults would give wrong numbers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from turncredit.sampling.vllm.replica import Replica

GENERATE = "/inference/v1/generate"  # the one route that takes ids and images together
_DEV = "VLLM_SERVER_DEV_MODE=1, on vLLM 0.32 or later"
_ROUTES = ("/server_info", "/collective_rpc", "/reset_prefix_cache", "/update_weight_version", "/weight_info")


@dataclass(frozen=True)
class Needs:
    context_tokens: int
    lora_rank: int  # 0 for full weights
    dtype: str
    images: Mapping[str, Any] | None = None  # for a model that sees, the settings of its image processor


@dataclass(frozen=True)
class Offer:
    model: str
    cache_tokens: int
    workers: int
    takes_broadcasts: bool


async def inspect(replica: Replica, needs: Needs) -> Offer:
    routes = (await replica.call("/openapi.json") or {}).get("paths", ())
    if missing := [route for route in _ROUTES if route not in routes]:
        raise replica.error(f"has no route {missing[0]}; start it with {_DEV}")
    settings: dict[str, Any] = (await replica.call("/server_info?config_format=json"))["vllm_config"]
    model, cache, parallel = (settings[f"{part}_config"] for part in ("model", "cache", "parallel"))
    lora_rank = (settings["lora_config"] or {}).get("max_lora_rank", 0)
    remedies = {
        "--logprobs-mode processed_logprobs": model["logprobs_mode"] == "processed_logprobs",
        "--generation-config vllm": model["generation_config"] == "vllm",
        f"--dtype {needs.dtype}": model["dtype"].endswith(f".{needs.dtype}"),
        f"--max-model-len {needs.context_tokens} or more": model["max_model_len"] >= needs.context_tokens,
        "--data-parallel-size 1, and a URL for each replica": parallel["data_parallel_size"] == 1,
        f"--enable-lora --max-lora-rank {needs.lora_rank} or more": lora_rank >= needs.lora_rank,
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1": "/v1/load_lora_adapter" in routes or not needs.lora_rank,
    }
    if needs.images is not None:
        given = (model["multimodal_config"] or {}).get("mm_processor_kwargs") or {}
        remedies["--enable-scale-out"] = GENERATE in routes
        remedies["its tokenizer"] = not model["skip_tokenizer_init"]
        remedies[f"--mm-processor-kwargs '{json.dumps(needs.images)}'"] = given == needs.images
    if wanted := [remedy for remedy, met in remedies.items() if not met]:
        raise replica.error(f"must be started with {', '.join(wanted)}")
    served = (await replica.call("/v1/models"))["data"]
    return Offer(
        next(each["id"] for each in served if not each["parent"]),
        cache["kv_cache_size_tokens"] or cache["num_gpu_blocks"] * cache["block_size"],
        parallel["tensor_parallel_size"] * parallel["pipeline_parallel_size"],
        (settings["weight_transfer_config"] or {}).get("backend") == "nccl",
    )
