"""Loading and saving a policy: full weights, or a LoRA adapter on a frozen base."""

import re
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor, nn

from turncredit.errors import TurncreditError, one_line
from turncredit.training.decoder import Decoder
from turncredit.training.export import for_server, write_tensors
from turncredit.training.hub import (
    adapter_base,
    banned_ids,
    fetch_model,
    load_architecture,
    load_looks,
    load_tokenizer,
    split_reference,
)
from turncredit.training.looks import family_of
from turncredit.training.vision import Vision, tower_of
from turncredit.training.weights import Weights
from turncredit.training.zero import Zero, ZeroWeights

if TYPE_CHECKING:
    from turncredit.config import Config

_SAFE = {"use_safetensors": True, "trust_remote_code": False}


@dataclass(frozen=True)
class LoadedModel:
    decoder: Decoder
    weights: Weights
    tokenizer: Any
    adapted: Any  # the PEFT wrapper, or None

    def save(self, folder: Path | None) -> None:
        """In fp32, so that nothing learned is rounded away. Plain transformers or PEFT loads the folder.

        Every rank must call this, and the next. One that writes nothing gives None.
        """
        tensors = self.weights.whole(master=True, keep=folder is not None)
        if folder is None:
            return
        if self.adapted:
            self._save_adapter(tensors, folder)
        else:
            model = self.decoder.model
            fixed = {name: each for name, each in model.state_dict(keep_vars=True).items() if not each.requires_grad}
            model.save_pretrained(folder, state_dict=fixed | tensors)
            model.config.dtype = torch.float32  # it took the working weights'
            model.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        if self.decoder.vision:
            self.decoder.vision.looks.save(folder)

    def export(self, folder: Path | None) -> None:
        """The working weights, for a server."""
        tensors = self.weights.whole(keep=folder is not None)
        if folder and self.adapted:
            self._save_adapter(tensors, folder)
        elif folder:
            write_tensors(for_server(self.decoder.model, tensors), folder)

    def _save_adapter(self, tensors: dict[str, Tensor], folder: Path) -> None:
        named = {f"base_model.model.{name}": each for name, each in tensors.items()}
        self.adapted.save_pretrained(folder, state_dict=named, save_embedding_layers=False)


def load_model(reference: str, config: "Config", trainable: bool = True, zero: Zero | None = None) -> LoadedModel:
    """`reference` is as in `hub`. A folder that holds an adapter goes on training that adapter."""
    transformers.logging.disable_progress_bar()
    device = pick_device(config.device)
    dtype = pick_dtype(config.precision, device)
    folder = fetch_model(reference)
    base = adapter_base(folder)
    base_folder = fetch_model(base) if base else folder
    frozen = bool(base or config.lora)

    architecture = load_architecture(base_folder)
    # As stored, the files are mapped and not copied, so a node's ranks share one copy of them.
    loaded = dtype if frozen or not trainable else "auto" if zero else torch.float32
    model, found = model_class(architecture).from_pretrained(
        base_folder, dtype=loaded, output_loading_info=True, **_SAFE
    )
    if found["missing_keys"]:
        raise TurncreditError(f"model: {reference} lacks weights, such as {min(found['missing_keys'])}")
    for part in fixed_tower(model, config).values():
        for weight in part.requires_grad_(False).parameters():  # and not its buffers, such as rotary frequencies
            weight.data = weight.data.to(dtype)
    if not zero:
        model.to(device)
    adapted = adapt(model, folder if base else None, base or reference, config) if frozen else None
    weights = ZeroWeights(model, dtype, device, zero) if zero else Weights(model, dtype, trainable)

    tokenizer = load_tokenizer(folder)
    looks = load_looks(folder, tokenizer, config)
    vision = Vision(model, looks, weights.partitioned) if looks else None
    decoder = Decoder(model, banned_ids(folder, tokenizer), vision, weights.ranks)
    return LoadedModel(decoder, weights, tokenizer, adapted)


def export_stored(stored: Path, folder: Path) -> None:
    """As `LoadedModel.export` does, for a model that is not loaded."""
    if adapter_base(stored):
        shutil.copytree(stored, folder)
        return
    transformers.logging.disable_progress_bar()
    model = model_class(load_architecture(stored)).from_pretrained(stored, **_SAFE)
    write_tensors(for_server(model, {}), folder)


def model_class(architecture: Any) -> Any:
    sees = type(architecture) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def fixed_tower(model: Any, config: "Config") -> dict[str, nn.Module]:
    return tower_of(model) if family_of(model.config) and not config.vision.train else {}


def adapt(model: Any, adapter: Path | None, base: str, config: "Config") -> Any:
    import peft

    if adapter and not (adapter / "adapter_model.safetensors").is_file():  # PEFT would fall back on a pickle
        raise TurncreditError(f"model: the adapter in {adapter} lacks adapter_model.safetensors; save it in that form")
    if adapter or not config.lora:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")
            try:
                return peft.PeftModel.from_pretrained(model, str(adapter), is_trainable=True)
            except UserWarning as error:
                raise TurncreditError(f"model: the adapter in {adapter} lacks weights that its config names") from error
    torch.manual_seed(config.seed)
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=config.lora.rank, lora_alpha=config.lora.alpha, target_modules=config.lora.targets
    )
    if fixed := fixed_tower(model, config):
        lora.exclude_modules = rf"({'|'.join(map(re.escape, fixed))})\..*"
    try:
        adapted = peft.get_peft_model(model, lora)
    except ValueError as error:
        raise TurncreditError(f"lora.targets: {one_line(error)}") from error
    # The adapter must name its base as another machine can find it, not by this one's download folder.
    lora.base_model_name_or_path, lora.revision = split_reference(base)
    return adapted


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise TurncreditError("device is cuda, but this process sees no GPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` takes bf16 only where the hardware has it: emulated, it is slower than fp32."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and native) else torch.float32
