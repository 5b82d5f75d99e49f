"""Tiny random models of real architectures, and random forests to run them on. Needs no network."""

import io
from importlib.metadata import distribution

import numpy as np
import PIL.Image
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from turncredit.episodes.forest import Image
from turncredit.training.looks import family_of
from turncredit.training.packing import TokenPath

VOCABULARY = 272  # 256 bytes, 3 special tokens and 13 spare rows
IMAGE, IMAGE_START = 270, 271
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
MIXED = {"head_dim": 16, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
EYES = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64, "patch_size": 14}
PLACEHOLDERS = {
    "image_token_id": IMAGE,
    "vision_start_token_id": IMAGE_START,
    "vision_end_token_id": 269,
    "video_token_id": 268,
}

SHARING = {
    "llama": lambda: hf.LlamaConfig(**SHAPE, tie_word_embeddings=True),
    "qwen3": lambda: hf.Qwen3Config(**SHAPE, head_dim=16),
    "mistral-sliding": lambda: hf.MistralConfig(**SHAPE, sliding_window=7),
    "gemma3-mixed-windows": lambda: hf.Gemma3TextConfig(**SHAPE, **MIXED, final_logit_softcapping=3.0),
    "qwen3-moe": lambda: hf.Qwen3MoeConfig(**SHAPE, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32),
    "granite-scaled": lambda: hf.GraniteConfig(**SHAPE, logits_scaling=4.0),
    "gpt2": lambda: hf.GPT2Config(vocab_size=VOCABULARY, n_embd=64, n_layer=2, n_head=4, initializer_range=0.1),
}
UNSHARING = {
    "lfm2-convolution": lambda: hf.Lfm2Config(**SHAPE, layer_types=["conv", "full_attention"]),
    "gemma2-softcap": lambda: hf.Gemma2Config(**SHAPE, **MIXED, attn_logit_softcapping=2.0),
    "bloom-alibi": lambda: hf.BloomConfig(vocab_size=VOCABULARY, hidden_size=64, n_layer=2, n_head=4),
    "mamba": lambda: hf.MambaConfig(vocab_size=VOCABULARY, hidden_size=32, num_hidden_layers=2, state_size=4),
}
# vLLM's CPU attention takes no head narrower than 32.
SERVED = {
    "served-llama": lambda: hf.LlamaConfig(**SHAPE, head_dim=32, tie_word_embeddings=True),
    "served-moe": lambda: hf.Qwen3MoeConfig(
        **SHAPE, head_dim=32, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64
    ),
}
SEEING = {
    "smolvlm": lambda: hf.Idefics3Config(
        text_config=SHAPE | {"model_type": "llama"},
        vision_config={"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        | {"image_size": 32, "patch_size": 8},
        image_token_id=IMAGE,
        pad_token_id=258,
    ),
    "qwen2.5-vl": lambda: hf.Qwen2_5_VLConfig(
        text_config=SHAPE | {"rope_parameters": dict(ROPE)},
        vision_config=EYES | {"fullatt_block_indexes": [1]},
        **PLACEHOLDERS,
    ),
    "qwen3-vl": lambda: hf.Qwen3VLConfig(
        text_config=SHAPE | {"head_dim": 16, "rope_parameters": dict(ROPE)},
        vision_config=EYES | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
        **PLACEHOLDERS,
    ),
}


def model(name="llama", seed=0):
    torch.manual_seed(seed)
    loader = hf.AutoModelForImageTextToText if name in SEEING else hf.AutoModelForCausalLM
    return loader.from_config((SHARING | UNSHARING | SERVED | SEEING)[name](), attn_implementation="eager").eval()


def tokenizer(name="llama"):
    """One that sees has its family's own template and tokens, in the spare rows."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    template = CHATML
    if name in SEEING:
        file = f"trl/chat_templates/{name.replace('.', '_').replace('-', '_')}.jinja"
        template = distribution("trl").locate_file(file).read_text()
        backend.add_special_tokens(["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"])
        backend.add_special_tokens([f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2, 3)])
        image = "<image>" if name == "smolvlm" else "<|image_pad|>"
        backend.add_special_tokens(["<|video_pad|>", "<|vision_end|>", image, "<|vision_start|>"])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|im_end|>", chat_template=template
    )


def image_processor(name):
    if name == "smolvlm":  # up to four tiles
        return hf.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    return hf.Qwen2VLImageProcessorPil(size={"shortest_edge": 28 * 28, "longest_edge": 112 * 112})


def looks(name):
    return family_of(architecture := SEEING[name]())(architecture, image_processor(name), tokenizer(name))


def plain_inputs(name, ids, images):
    """What the model's own forward pass takes for a path's images."""
    if not images:
        return {}
    inputs = image_processor(name)(
        images=[[PIL.Image.open(io.BytesIO(each.data)) for each in images]], return_tensors="pt"
    )
    return dict(inputs) | ({} if name == "smolvlm" else {"mm_token_type_ids": torch.tensor(ids == IMAGE).int()[None]})


def save(folder, name="llama"):
    model(name).save_pretrained(folder)
    tokenizer(name).save_pretrained(folder)
    if name in SEEING:
        looks(name).save(folder)
    return folder


def picture(seed, width=84, height=56):
    file = io.BytesIO()
    PIL.Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)).save(file, "PNG")
    return Image(file.getvalue())


def random_paths(seed, count=9, longest=70):
    """Several trees, with branches anywhere, a repeated path and one that is a prefix of another."""
    random = np.random.default_rng(seed)
    rows = [random.integers(0, 256, longest)]
    for _ in range(count - 3):
        trunk = rows[random.integers(len(rows))]
        kept = random.integers(len(trunk)) if random.random() < 0.8 else 0
        rows.append(np.concatenate([trunk[:kept], random.integers(0, 256, random.integers(2, longest))]))
    rows += [rows[1], rows[0][: longest // 2]]
    return [TokenPath(ids, np.unique(random.integers(1, len(ids), len(ids) // 3 + 1))) for ids in rows]


def plain_log_probs(model, path, temperature=1.0, **inputs):
    """One ordinary forward pass over one path, with none of this project's code."""
    ids = torch.as_tensor(path.ids, device=model.device)
    logits = model(input_ids=ids[None], use_cache=False, **inputs).logits[0].float()
    return (logits / temperature).log_softmax(-1)[path.targets - 1, ids[path.targets]]


def gradient(model, log_probs):
    weights = torch.linspace(-1, 2, len(log_probs), device=log_probs.device)
    named = {name: each for name, each in model.named_parameters() if each.requires_grad}
    found = torch.autograd.grad(log_probs @ weights, list(named.values()), allow_unused=True)
    return {name: each for name, each in zip(named, found, strict=True) if each is not None}


def forest_log_probs(decoder, paths, budget, temperature=1.0):
    packs = list(decoder.packs(paths, budget))
    values = torch.cat([decoder.log_probs(pack, temperature) for pack in packs])
    return values[np.argsort(np.concatenate([pack.rows for pack in packs]))]


def assert_same_gradient(actual, expected, tolerance=1e-4):
    """Tensor by tensor. The floor is for those, such as a key's bias, whose true gradient is 0."""
    assert actual.keys() == expected.keys()
    floor = 1e-3 * max(each.norm() for each in expected.values())
    for name, wanted in expected.items():
        assert (actual[name] - wanted).norm() <= tolerance * max(wanted.norm(), floor), name
