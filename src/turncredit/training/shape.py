"""A model's size, from its config alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer

from turncredit.training.hub import adapter_base, load_architecture
from turncredit.training.models import adapt, fixed_tower, model_class

if TYPE_CHECKING:
    from turncredit.config import Config


@dataclass(frozen=True)
class Shape:
    """Counts of values, not bytes."""

    weights: int
    trainable: int
    layers: int
    layer_weights: int  # of the largest layer
    head_weights: int
    hidden: int
    activations: int  # that one layer keeps for one token
    cache: int  # keys and values for one token


def shape_of(folder: Path, config: "Config") -> Shape:
    architecture = load_architecture(folder)
    with torch.device("meta"):
        model = model_class(architecture).from_config(architecture, trust_remote_code=False)
        for part in fixed_tower(model, config).values():
            part.requires_grad_(False)
        if adapter_base(folder):
            import peft

            peft.get_peft_model(model, peft.LoraConfig.from_pretrained(str(folder), inference_mode=False))
        elif config.lora:
            adapt(model, None, "", config)
    text = architecture.get_text_config()
    layers = [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)] or [model]
    hidden, heads = text.hidden_size, getattr(text, "num_attention_heads", 1)
    head = getattr(text, "head_dim", None) or hidden // heads
    keys = head * (getattr(text, "num_key_value_heads", None) or heads)
    inner = getattr(text, "moe_intermediate_size", None) or getattr(text, "intermediate_size", None) or 4 * hidden
    experts = getattr(text, "num_experts_per_tok", None) or 1
    return Shape(
        weights=_count(model),
        trainable=sum(each.numel() for each in model.parameters() if each.requires_grad),
        layers=text.num_hidden_layers,
        layer_weights=max(map(_count, layers)),
        head_weights=_count(model.get_output_embeddings()),
        hidden=hidden,
        # Two norms in fp32, attention's inputs and output, and each chosen expert's input, gate and product.
        activations=8 * hidden + 5 * (head * heads + keys) + experts * (4 * inner + hidden),
        cache=2 * keys * text.num_hidden_layers,
    )


def _count(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())
