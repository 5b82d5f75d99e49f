"""A model's weights as a server loads them over its own: named and shaped as in the model's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import split_torch_state_dict_into_shards
from safetensors.torch import save_file
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion


def for_server(model: Any, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`weights` stand in for the model's own. A tied one goes under each of its names.

    vLLM on a CPU would otherwise update a tied output layer's embeddings, and keep its packed copy of the layer.
    """
    first = {id(each): name for name, each in model.named_parameters()}
    state = {}
    for name, own in model.state_dict(keep_vars=True).items():
        source = first.get(id(own), name)
        tensor = weights.get(source, own).detach()
        state[name] = tensor if source == name else tensor.clone()
    return dict(revert_weight_conversion(model, state))


def write_tensors(tensors: dict[str, Tensor], folder: Path) -> None:
    folder.mkdir(parents=True)
    for file, names in split_torch_state_dict_into_shards(tensors).filename_to_tensors.items():
        save_file({name: tensors[name].contiguous() for name in names}, folder / file)
