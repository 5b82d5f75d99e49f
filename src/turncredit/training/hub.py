"""Finds a model's files. A reference is a folder, a hub name or an S3 URI; the last two may end in `@revision`."""

import copy
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from turncredit.episodes.chat import Chat
from turncredit.episodes.dialects import Code
from turncredit.episodes.files import reading
from turncredit.errors import TurncreditError
from turncredit.tracking.store import is_s3
from turncredit.training.looks import Looks, QwenLooks, family_of

if TYPE_CHECKING:
    from turncredit.config import Config

_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
_PLACEHOLDERS = ("image_token_id", "video_token_id", "audio_token_id", "vision_start_token_id", "vision_end_token_id")


def split_reference(reference: str) -> tuple[str, str | None]:
    if is_s3(reference) and not re.search(r"@[0-9a-f]{32}$", reference):
        return reference, None
    name, _, revision = reference.rpartition("@") if is_s3(reference) else reference.partition("@")
    return (reference, None) if Path(reference).is_dir() else (name, revision or None)


def fetch_model(reference: str, files: Sequence[str] = _FILES) -> Path:
    path = Path(reference).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.exists() or reference.startswith(("/", ".", "~")):
        raise TurncreditError(f"model: there is no folder {reference}")
    name, revision = split_reference(reference)
    if is_s3(name):
        from turncredit.tracking.inputs import cached_model  # boto3 is slow to import

        return cached_model(name, revision if files == _FILES else None, files)  # a revision is a digest of them all
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(files), ignore_patterns="*/*"))
    except (OSError, HFValidationError) as error:
        raise TurncreditError(
            f"model: {reference!r} is not a folder, and the Hugging Face hub did not provide it "
            f"({type(error).__name__}); check the name, the network, and HF_TOKEN for a gated model"
        ) from error


def fetch_settings(reference: str) -> Path:
    """A folder with at least the model's JSON files."""
    folder = fetch_model(reference, ["*.json"])
    if not (adapter_base(folder) or (folder / "config.json").is_file()):
        raise TurncreditError(f"model: {reference} lacks config.json")
    return folder


def pin_model(reference: str) -> str:
    """A reference that will always mean today's files."""
    folder = fetch_model(reference)
    base = adapter_base(folder)
    if not (base or (folder / "config.json").is_file()) or not any(folder.glob("*.safetensors")):
        raise TurncreditError(f"model: {reference} lacks config.json or safetensors weights")
    if base and adapter_base(fetch_model(base)):
        raise TurncreditError(f"model: the base of {reference} is an adapter too; merge that one into its own base")
    if base:
        pin_model(base)
    return str(folder) if Path(reference).expanduser().is_dir() else f"{split_reference(reference)[0]}@{folder.name}"


def adapter_base(folder: Path) -> str | None:
    """The reference of the base model, if `folder` holds an adapter."""
    if not (folder / "adapter_config.json").is_file():
        return None
    with reading(folder / "adapter_config.json"):
        adapter = json.loads((folder / "adapter_config.json").read_text())
        return "@".join(filter(None, [adapter["base_model_name_or_path"], adapter.get("revision")]))


def _with_base(folder: Path, name: str) -> Path:
    """An adapter's own copy of a file, or else its base's."""
    base = None if (folder / name).is_file() else adapter_base(folder)
    return (fetch_model(base) if base else folder) / name


def load_architecture(folder: Path) -> Any:
    from transformers import AutoConfig

    base = adapter_base(folder)
    try:
        return AutoConfig.from_pretrained(fetch_settings(base) if base else folder, trust_remote_code=False)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise TurncreditError(f"model: {base or folder} needs code of its own, and that is never run") from None


def banned_ids(folder: Path, tokenizer: Any) -> set[int]:
    """What is never sampled: the output layer's spare rows, and placeholders."""
    architecture = load_architecture(folder)
    spare = range(len(tokenizer), architecture.get_text_config().vocab_size)
    return {*spare, *(token for name in _PLACEHOLDERS if (token := getattr(architecture, name, None)) is not None)}


def context_limit(folder: Path) -> int | None:
    """LongRoPE rescales every position once a text passes its original length, which a KV cache cannot follow."""
    config = load_architecture(folder).get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return None if rope.get("rope_type") == "yarn" else getattr(config, "max_position_embeddings", None)


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(_with_base(folder, "tokenizer_config.json").parent, trust_remote_code=False)


def load_looks(folder: Path, tokenizer: Any, config: "Config") -> Looks | None:
    architecture, options = load_architecture(folder), config.vision.processor
    if not (family := family_of(architecture)):
        if options or config.vision.train:
            raise TurncreditError(f"vision is set, and {config.model} is not a SmolVLM, Idefics3 or Qwen-VL model")
        return None
    from transformers import AutoImageProcessor

    own = (folder / "processor_config.json").is_file()  # an adapter's, which may hold the image processor too
    source = folder if own else _with_base(folder, "preprocessor_config.json").parent
    kind = type(AutoImageProcessor.from_pretrained(source, backend="pil", trust_remote_code=False))
    if unknown := options.keys() - kind.valid_kwargs.__annotations__.keys():
        raise TurncreditError(f"vision.processor: {kind.__name__} has no setting {min(unknown)}")
    # Qwen2.5-VL's files set these two, which would win over a size. It also writes into the size that it is given.
    unset = dict.fromkeys(("min_pixels", "max_pixels")) if "size" in options and family is QwenLooks else {}
    processor = kind.from_pretrained(source, **unset | copy.deepcopy(options))
    return family(architecture, processor, tokenizer)


def load_chat(folder: Path, tokenizer: Any, config: "Config") -> Chat:
    """Only the stop tokens are taken from `generation_config.json`. Its top-k and penalties never apply."""
    path = _with_base(folder, "generation_config.json")
    stops = json.loads(path.read_text()).get("eos_token_id") if path.is_file() else None
    stop_ids, rollout = [stops] if isinstance(stops, int) else stops or [], config.rollout
    looks, dialect = load_looks(folder, tokenizer, config), Code() if rollout.calls == "code" else None
    return Chat(tokenizer, stop_ids, rollout.template_options, rollout.concurrency * rollout.max_turns, looks, dialect)
