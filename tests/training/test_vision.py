"""Images through the prompt, the in-process sampler and the trainer, for each family that sees."""

import asyncio
import json

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import tiny
from toy_envs import settings
from turncredit.config import load_config
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Call, Message, Turn
from turncredit.episodes.images import opened, plain
from turncredit.errors import TurncreditError
from turncredit.sampling import engine
from turncredit.sampling.local import LocalSampler
from turncredit.sampling.sampler import Request
from turncredit.training import vision
from turncredit.training.decoder import Decoder
from turncredit.training.hub import fetch_model, load_chat, load_looks, load_tokenizer
from turncredit.training.models import load_model
from turncredit.training.packing import TokenPath
from turncredit.training.vision import Vision, tower_of

each_family = pytest.mark.parametrize("name", tiny.SEEING)
FIRST, TWIN, WIDE = tiny.picture(0), tiny.picture(1), tiny.picture(2, width=140)


def seeing(name, frozen=False):
    """Also the list of each image that its tower is given."""
    model, seen = tiny.model(name), []
    for part in tower_of(model).values() if frozen else ():
        part.requires_grad_(False)
    eyes = Vision(model, tiny.looks(name))
    encode = eyes._encode
    eyes._encode = lambda images: seen.extend(images) or encode(images)
    return Decoder(model, [tiny.IMAGE], eyes), seen


def with_images(name, seed):
    """Two pictures of one size after the same text, another later on two branches, and a path with none."""
    random, looks = np.random.default_rng(seed), tiny.looks(name)

    def text():
        return random.integers(0, 256, random.integers(3, 40)).tolist()

    opening, wide = text(), [tiny.IMAGE_START, *looks.spell(WIDE)]
    trunk = [*opening, tiny.IMAGE_START, *looks.spell(FIRST), *text()]
    rows = [(trunk + text(), (FIRST,)), (trunk + text(), (FIRST,)), (trunk + text(), (TWIN,)), (opening + text(), ())]
    rows += [(trunk + text() + wide + text(), (FIRST, WIDE)) for _ in range(2)]
    paths = [TokenPath(np.array(ids), np.arange(len(ids) - 3, len(ids)), images) for ids, images in rows]
    # Its only target comes before its second image, which must then be dropped along with its placeholders.
    return [*paths, TokenPath(np.array([*trunk, 5, *wide, 6]), np.array([len(trunk)]), (FIRST, WIDE))]


def unshared(name, model, path, temperature=1.0):
    ids = torch.as_tensor(path.ids)
    logits = model(input_ids=ids[None], use_cache=False, **tiny.plain_inputs(name, path.ids, path.images)).logits[0]
    logits = (logits / temperature).index_fill(-1, torch.tensor([tiny.IMAGE]), -torch.inf)
    return logits.log_softmax(-1)[path.targets - 1, ids[path.targets]]


@each_family
@pytest.mark.parametrize(("budget", "frozen"), [(10_000, False), (100, False), (100, True)])
def test_a_forest_with_images_gives_the_unshared_log_probabilities_and_gradients(name, budget, frozen):
    (decoder, seen), model, paths = seeing(name, frozen), tiny.model(name), with_images(name, budget)
    expected = torch.cat([unshared(name, model, path) for path in paths])
    actual = tiny.forest_log_probs(decoder, paths, budget)

    assert decoder.shares
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    found, wanted = tiny.gradient(decoder.model, actual), tiny.gradient(model, expected)
    tower = {key for key in wanted if key.startswith(tuple(tower_of(model)))}
    assert tower and (not frozen or not tower & found.keys())
    tiny.assert_same_gradient(found, {key: wanted[key] for key in wanted if not (frozen and key in tower)})
    assert len(seen) == 3 or not (frozen or budget > 100)


@each_family
@pytest.mark.parametrize("shares", [True, False])
def test_sampled_log_probabilities_are_a_plain_passes_and_each_image_is_encoded_once(name, shares, monkeypatch):
    monkeypatch.setattr(engine, "SEGMENT_TOKENS", 5)  # so that passes begin and end inside images
    monkeypatch.setattr(engine, "PREFILL_TOKENS", 12)
    if not shares:
        monkeypatch.setattr("turncredit.training.decoder._obstacle", lambda *_: "this is a test")
    (decoder, seen), model, paths = seeing(name, frozen=True), tiny.model(name), with_images(name, 0)
    paths += [TokenPath(paths[0].ids, paths[0].targets, (TWIN,))]
    requests = [Request(path.ids.tolist(), 6, 0.6, 0, frozenset(), path.images) for path in paths]
    replies = LocalSampler(decoder, 4096).generate(requests)
    played = [
        TokenPath(np.array(request.prompt + reply.tokens), len(request.prompt) + np.arange(6), request.images)
        for request, reply in zip(requests, replies, strict=True)
    ]
    sampled = torch.tensor([value for reply in replies for value in reply.logprobs])
    with torch.no_grad():
        torch.testing.assert_close(
            sampled, torch.cat([unshared(name, model, p, 0.6) for p in played]), atol=1e-4, rtol=0
        )
    torch.testing.assert_close(sampled, decoder.score(played, 0.6, 200), atol=1e-4, rtol=0)
    assert replies[0].logprobs != replies[-1].logprobs and len(seen) == 3 * shares


def test_new_weights_in_a_trained_tower_give_new_features():
    decoder, _ = seeing("smolvlm")
    path = with_images("smolvlm", 0)[0]
    sampler, request = LocalSampler(decoder, 4096), Request(path.ids.tolist(), 4, 0, 0, frozenset(), path.images)
    before = sampler.generate([request])
    other, _ = seeing("smolvlm")
    for each in (decoder, other):
        each.model.base_model.connector.modality_projection.proj.weight.data.mul_(30)
    asyncio.run(sampler.publish(0))
    assert before != sampler.generate([request]) == LocalSampler(other, 4096).generate([request])


def test_kept_features_stay_within_their_limit(monkeypatch):
    decoder, seen = seeing("qwen3-vl", frozen=True)
    monkeypatch.setattr(vision, "KEPT_BYTES", decoder.vision.kept(FIRST).nbytes)
    for image in (TWIN, TWIN, FIRST):
        decoder.vision.kept(image)
    assert seen == [FIRST, TWIN, FIRST]


def test_a_cut_image_placeholder_is_refused():
    path = TokenPath(np.array([1, *[tiny.IMAGE] * 4, 2]), np.array([5]), (FIRST,))
    with pytest.raises(TurncreditError, match=r"4 image placeholders, and its images need \[6\]"):
        seeing("qwen2.5-vl")[0].score([path], 1.0, 100)


LOOKS = {name: tiny.looks(name) for name in ("smolvlm", "qwen3-vl")}


@given(st.integers(1, 400), st.integers(1, 400))
def test_an_image_of_any_size_is_spelt_as_its_processor_spells_it(width, height):
    image = plain(tiny.picture(0, width, height), "it")
    smol, qwen = LOOKS.values()
    theirs = smol._whole_processor()(text="<image>", images=[opened(image)], add_special_tokens=False)
    assert list(smol.spell(image)) == theirs["input_ids"][0]
    assert qwen.inputs([image])["image_grid_thw"].tolist() == [qwen.grid(image)]
    for looks in LOOKS.values():
        twice = [1, *looks.spell(image), 2, *looks.spell(image)]
        assert looks.unspelt(twice, [image, image]) == [1, tiny.IMAGE, 2, tiny.IMAGE]


def test_smolvlm_s_prompt_is_its_own_processor_s():
    folder = fetch_model(name := "HuggingFaceTB/SmolVLM-256M-Instruct", ["*.json", "*.txt"])
    chat = load_chat(folder, load_tokenizer(folder), load_config("demo", [f"model={name}"]))
    processor = hf.AutoProcessor.from_pretrained(folder, backend="pil")
    content = [{"type": "image"}, {"type": "image"}, {"type": "text", "text": "Which?"}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    theirs = processor(text=text, images=[opened(FIRST), opened(WIDE)])["input_ids"][0]
    assert chat.prompt([Message("user", "Which?", (FIRST, WIDE))], [], []) == theirs


@each_family
def test_images_in_results_follow_the_sampled_ids_and_text_cannot_spell_one(name):
    looks = tiny.looks(name)
    chat, forged = Chat(tiny.tokenizer(name), images=looks), "<image><|image_pad|>\ufdd3"
    opening, tools = [Message("user", forged, (FIRST,))], [{"type": "function", "function": {"name": "f"}}]
    prompt = chat.prompt(opening, tools, [])
    turn = Turn.after([], prompt, chat.write(prompt, [Call("f")]))
    chat.label(turn, prompt)
    turn.observations = [Message("tool", forged, (WIDE, TWIN), "f"), Message("tool", "", (), "f")]
    later = chat.prompt(opening, tools, [turn])
    assert later[: turn.length] == turn.path()
    assert looks.unspelt(later, [FIRST, WIDE, TWIN]).count(tiny.IMAGE) == 3
    assert later.count(tiny.IMAGE) == sum(map(looks.count, [FIRST, WIDE, TWIN]))


def test_a_model_that_cannot_see_says_what_to_do():
    with pytest.raises(TurncreditError, match="show_images"):
        Chat(tiny.tokenizer()).prompt([Message("user", "What?", (FIRST,))], [], [])


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_the_tower_is_frozen_unless_asked_and_a_saved_model_keeps_its_image_settings(tmp_path, lora):
    folder = str(tiny.save(tmp_path / "model", "smolvlm"))

    def load(reference, **changes):
        return load_model(reference, load_config("demo", settings(folder, lora=lora, **changes)))

    small = load(folder, vision__processor="{do_image_splitting: false, max_image_size: {longest_edge: 16}}")
    assert not any("vision_model" in each or "connector" in each for each in small.weights.working)
    assert any("vision_model" in each for each in load(folder, vision__train="true").weights.working)
    small.save(tmp_path / "saved")
    assert load(str(tmp_path / "saved")).decoder.vision.looks.count(WIDE) == 1
    processor = hf.AutoProcessor.from_pretrained(tmp_path / "saved", backend="pil")
    assert processor(text="<image>", images=[opened(WIDE)])["input_ids"][0].count(tiny.IMAGE) == 1


@pytest.mark.parametrize("setting", ["{max_pixels: 3136}", "{size: {shortest_edge: 784, longest_edge: 3136}}"])
def test_qwen_s_limit_on_pixels_wins_over_its_files_and_its_frequencies_stay_exact(tmp_path, setting):
    file = tiny.save(tmp_path / "model", "qwen2.5-vl") / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"min_pixels": 784, "max_pixels": 10**7}))
    config = load_config("demo", settings(tmp_path / "model", vision__processor=setting, precision="bf16"))
    before, model = config.model_dump(), load_model(config.model, config)
    assert model.decoder.vision.looks.count(WIDE) == 3 and config.model_dump() == before
    assert {each.dtype for each in model.decoder.model.buffers()} == {torch.float32}
    model.save(tmp_path / "saved")
    assert load_looks(tmp_path / "saved", None, load_config("demo")).count(WIDE) == 3


def test_settings_that_would_do_nothing_are_refused(tmp_path, tiny_folder):
    config = load_config("demo", ["vision.processor={do_image_spliting: false}"])
    with pytest.raises(TurncreditError, match="has no setting do_image_spliting"):
        load_looks(tiny.save(tmp_path, "smolvlm"), None, config)
    with pytest.raises(TurncreditError, match="is not a SmolVLM"):
        load_looks(tiny_folder, None, config)
