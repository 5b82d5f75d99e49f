"""Writes a trained model as a server wants it: whole, in bf16, and prompted and sampled as it was evaluated."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
import yaml

from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Message
from turncredit.training.hub import adapter_base, fetch_model, load_chat, load_looks, load_tokenizer
from turncredit.training.models import adapt, model_class

if TYPE_CHECKING:
    from turncredit.config import Config

TOOLS, VLLM = "tools.json", "vllm.yaml"


def write_servable(trained: Path, folder: Path, config: "Config", tools: Sequence[dict[str, Any]]) -> None:
    transformers.logging.disable_progress_bar()
    base = adapter_base(trained)
    whole = fetch_model(base) if base else trained
    kind = model_class(transformers.AutoConfig.from_pretrained(whole))
    model = kind.from_pretrained(whole, dtype=torch.bfloat16, use_safetensors=True)
    (adapt(model, trained, base, config).merge_and_unload() if base else model).save_pretrained(folder)

    tokenizer = load_tokenizer(trained)
    chat, looks = load_chat(trained, tokenizer, config), load_looks(trained, tokenizer, config)
    template = chat.served_template(tools)
    if looks:
        looks.save(folder)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    (folder / TOOLS).write_text(json.dumps(tools, indent=2) + "\n")
    (folder / "generation_config.json").write_text(json.dumps(_sampling(config, chat, tokenizer), indent=2) + "\n")
    (folder / VLLM).write_text(yaml.safe_dump(_vllm_options(config, chat)))


def _sampling(config: "Config", chat: Chat, tokenizer: Any) -> dict[str, Any]:
    """In place of the base model's, whose top-k and penalties were never used. vLLM takes these as its defaults."""
    temperature = config.evaluate.temperature
    return {
        "do_sample": temperature > 0,
        "temperature": temperature,
        **({"top_k": 0} if temperature else {}),
        "max_new_tokens": config.rollout.max_reply_tokens,
        "eos_token_id": sorted(chat.stop_ids),
        "pad_token_id": tokenizer.pad_token_id,
    }


def _vllm_options(config: "Config", chat: Chat) -> dict[str, Any]:
    options: dict[str, Any] = {"max-model-len": config.rollout.max_context_tokens}
    if parser := chat.dialect.vllm_calls:
        options |= {"enable-auto-tool-choice": True, "tool-call-parser": parser}
        if chat.can_reason(chat.prompt([Message("user", "Hello")], [], [])):
            options["reasoning-parser"] = chat.dialect.vllm_reasoning
    return options
