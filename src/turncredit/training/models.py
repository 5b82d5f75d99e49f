"""Loading and saving a policy: full weights, or a LoRA adapter on a frozen base."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers

from turncredit.episodes.chat import Chat
from turncredit.errors import TurncreditError, one_line
from turncredit.training.decoder import Decoder
from turncredit.training.hub import adapter_base, fetch_model, load_chat, load_tokenizer, split_reference
from turncredit.training.vision import Vision
from turncredit.training.weights import Weights

if TYPE_CHECKING:
    from turncredit.config import Config

_PLACEHOLDERS = ("image_token_id", "video_token_id", "audio_token_id", "vision_start_token_id", "vision_end_token_id")


@dataclass(frozen=True)
class LoadedModel:
    decoder: Decoder
    weights: Weights
    chat: Chat
    tokenizer: Any
    adapted: Any  # the PEFT wrapper, or None

    def save(self, folder: Path) -> None:
        """In fp32, so that nothing learned is rounded away. Plain transformers or PEFT loads the folder."""
        with self.weights.replaced_by(self.weights.master):
            if self.adapted:
                self.adapted.save_pretrained(folder, save_embedding_layers=False)
            else:
                self.decoder.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        if self.decoder.vision:
            self.decoder.vision.processor.save_pretrained(folder)


def load_model(reference: str, config: "Config") -> LoadedModel:
    """`reference` is as in `hub`. A folder that holds an adapter goes on training that adapter."""
    transformers.logging.disable_progress_bar()
    device = _device(config.device)
    dtype = _dtype(config.precision, device)
    folder = fetch_model(reference)
    base = adapter_base(folder)
    base_folder = fetch_model(base) if base else folder
    frozen = bool(base or config.lora)

    architecture = transformers.AutoConfig.from_pretrained(base_folder)
    sees = type(architecture) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    loader: Any = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model, found = loader.from_pretrained(
        base_folder, dtype=dtype if frozen else torch.float32, use_safetensors=True, output_loading_info=True
    )
    if found["missing_keys"]:
        raise TurncreditError(f"model: {reference} lacks weights, such as {min(found['missing_keys'])}")
    model.to(device)
    adapted = _adapt(model, folder if base else None, base or reference, config) if frozen else None
    weights = Weights(model, dtype)

    tokenizer = load_tokenizer(folder)
    spare = range(len(tokenizer), model.config.get_text_config().vocab_size)
    banned = {*spare, *(token for name in _PLACEHOLDERS if (token := getattr(architecture, name, None)) is not None)}
    vision = None
    if hasattr(model.base_model, "get_rope_index"):
        vision = Vision(model, transformers.AutoImageProcessor.from_pretrained(base_folder, backend="pil"))
    return LoadedModel(
        Decoder(model, banned, vision), weights, load_chat(folder, tokenizer, config), tokenizer, adapted
    )


def _adapt(model: Any, adapter: Path | None, base: str, config: "Config") -> Any:
    import peft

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
    try:
        adapted = peft.get_peft_model(model, lora)
    except ValueError as error:
        raise TurncreditError(f"lora.targets: {one_line(error)}") from error
    # The adapter must name its base as another machine can find it, not by this one's download folder.
    lora.base_model_name_or_path, lora.revision = split_reference(base)
    return adapted


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise TurncreditError("device is cuda, but this process sees no GPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` takes bf16 only where the hardware has it: emulated, it is slower than fp32."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and native) else torch.float32
