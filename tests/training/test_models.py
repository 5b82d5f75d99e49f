import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from toy_envs import settings
from turncredit.config import load_config
from turncredit.errors import TurncreditError
from turncredit.sampling.local import LocalSampler
from turncredit.sampling.sampler import Request
from turncredit.training.models import load_model
from turncredit.training.packing import TokenPath


def load(folder, **changes):
    return load_model(str(folder), load_config("demo", settings(folder, **changes)))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_a_saved_model_loads_without_turncredit_and_holds_the_fp32_weights(tiny_folder, tmp_path, lora, precision):
    loaded = load(tiny_folder, lora=lora, precision=precision)
    for weight in loaded.weights.master.values():
        weight += 0.01 * torch.randn_like(weight)
    loaded.weights.refresh()
    loaded.save(tmp_path)

    loader = transformers.AutoModelForCausalLM if lora == "null" else peft.AutoPeftModelForCausalLM
    plain = loader.from_pretrained(tmp_path)
    saved = {name.removeprefix("base_model.model."): weight for name, weight in plain.named_parameters()}
    assert all(torch.equal(saved[name], weight) for name, weight in loaded.weights.master.items())
    assert load(tmp_path, lora=lora, precision=precision).weights.fingerprint() == loaded.weights.fingerprint()


@pytest.mark.parametrize("name", ["llama", "qwen2.5-vl"])
def test_spare_rows_and_image_placeholders_are_never_sampled_and_the_trainer_agrees(tmp_path, name):
    decoder = load(tiny.save(tmp_path, name)).decoder
    requests = [Request([1, 2], 20, 5.0, seed, frozenset()) for seed in range(40)]
    replies = LocalSampler(decoder, 4096).generate(requests)
    assert max(token for reply in replies for token in reply.tokens) == (267 if name in tiny.SEEING else 258)
    path = TokenPath(np.array([1, 2, *replies[0].tokens]), np.arange(2, 22))
    assert decoder.score([path], 5.0, 100).tolist() == pytest.approx(replies[0].logprobs, abs=1e-4)


@pytest.mark.parametrize(("name", "more"), [("qwen3-moe", []), ("qwen2.5-vl", []), ("llama", ["lm_head.weight"])])
def test_an_export_is_named_and_shaped_as_the_models_files_with_a_tied_layer_twice(tmp_path, name, more):
    load(tiny.save(tmp_path / "model", name)).export(tmp_path / "export")
    stored, exported = (load_file(tmp_path / each / "model.safetensors") for each in ("model", "export"))
    assert all(torch.equal(exported.pop(each), stored["model.embed_tokens.weight"]) for each in more)
    torch.testing.assert_close(exported, stored, rtol=0, atol=0)


def test_a_model_with_a_weight_missing_is_refused(tiny_folder, tmp_path):
    shutil.copytree(tiny_folder, tmp_path, dirs_exist_ok=True)
    weights = load_file(tiny_folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(TurncreditError, match=r"lacks weights, such as model\.norm\.weight"):
        load(tmp_path)


def test_an_adapter_whose_weights_do_not_load_is_refused(tiny_folder, tmp_path):
    load(tiny_folder, lora="{rank: 4}").save(tmp_path)
    file = tmp_path / "adapter_model.safetensors"
    save_file({name.replace("layers", "blocks"): weight.clone() for name, weight in load_file(file).items()}, file)
    with pytest.raises(TurncreditError, match="lacks weights"):
        load(tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_stage_configured_for_a_gpu_says_that_it_sees_none(tiny_folder):
    with pytest.raises(TurncreditError, match="sees no GPU"):
        load(tiny_folder, device="cuda")
