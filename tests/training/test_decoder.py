import numpy as np
import pytest
import torch

import tiny
from turncredit.training import attention, cpu
from turncredit.training.decoder import Decoder
from turncredit.training.packing import TokenPath


@pytest.mark.parametrize(("seed", "budget"), [(0, 10_000), (1, 150), (2, 1)])
@pytest.mark.parametrize("name", tiny.SHARING | tiny.UNSHARING)
def test_a_forest_gives_the_unshared_log_probabilities_and_gradients(name, seed, budget):
    plain, decoder, paths = tiny.model(name), Decoder(tiny.model(name)), tiny.random_paths(seed)
    decoder.head.chunk_rows = 17
    expected = torch.cat([tiny.plain_log_probs(plain, path, 0.7) for path in paths])
    actual = tiny.forest_log_probs(decoder, paths, budget, 0.7)

    assert decoder.shares == (name in tiny.SHARING)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    tiny.assert_same_gradient(tiny.gradient(decoder.model, actual), tiny.gradient(plain, expected))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", ["qwen3", "gemma3-mixed-windows"])
def test_the_gpus_block_sparse_mask_scores_as_the_unshared_pass_does(name, monkeypatch):
    plain, decoder, paths = tiny.model(name), Decoder(tiny.model(name)), tiny.random_paths(3)
    monkeypatch.setattr(attention, "segment_wise", attention.block_sparse)
    expected = torch.cat([tiny.plain_log_probs(plain, path) for path in paths])
    torch.testing.assert_close(decoder.score(paths, 1.0, 10_000), expected, rtol=1e-4, atol=0)


def test_bf16_shares_and_stays_close_to_fp32():
    plain, decoder, paths = tiny.model(), Decoder(tiny.model().bfloat16()), tiny.random_paths(4)
    expected = torch.cat([tiny.plain_log_probs(plain, path) for path in paths])
    actual = tiny.forest_log_probs(decoder, paths, 10_000)
    assert decoder.shares
    tiny.assert_same_gradient(tiny.gradient(decoder.model, actual), tiny.gradient(plain, expected), tolerance=0.06)


def test_a_model_with_a_head_of_its_own_falls_back_to_its_own_logits():
    plain, model, paths = tiny.model(), tiny.model(), tiny.random_paths(5)
    for each in (plain, model):
        each.register_forward_hook(lambda _, __, output: type(output)(logits=output.logits * 3))
    decoder = Decoder(model)
    assert not decoder.shares
    torch.testing.assert_close(decoder.score(paths, 1, 999), torch.cat([tiny.plain_log_probs(plain, p) for p in paths]))


def test_logits_are_computed_only_where_needed_and_in_chunks():
    decoder, rows = Decoder(tiny.model()), []
    decoder.head.chunk_rows, logits = 4, decoder.head.logits
    decoder.head.logits = lambda hidden: rows.append(len(hidden)) or logits(hidden)
    siblings = [TokenPath(np.array([*range(100), last]), np.arange(91, 101)) for last in (1, 2, 3)]
    decoder.score(siblings, 1.0, 1000)
    assert rows == [4, 4, 2]


def test_the_gradient_of_many_targets_at_one_position_repeats_bit_for_bit():
    decoder = Decoder(tiny.model())
    (pack,) = decoder.packs([TokenPath(np.arange(2), np.array([1]))] * 4000, 100)
    tokens = torch.zeros(4000, 1000, dtype=torch.long)
    first, *others = (tiny.gradient(decoder.model, decoder.log_probs(pack, 1, tokens).flatten()) for _ in range(6))
    torch.testing.assert_close(others, [first] * 5, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["llama", "qwen3", "gemma3-mixed-windows", "granite-scaled"])
def test_a_loss_worked_out_chunk_by_chunk_has_autograds_gradient(name):
    decoder = Decoder(tiny.model(name), banned=range(259, 272))
    decoder.head.chunk_rows = 5
    (pack,) = decoder.packs(tiny.random_paths(6), 10_000)
    tokens, weights = torch.randint(256, (len(pack.labels), 3)), torch.randn(len(pack.labels), 3)
    log_probs = decoder.log_probs(pack, 0.7, tokens)
    loss, found = decoder.loss(pack, 0.7, tokens, lambda values, targets: (values**2 * weights[targets]).sum())
    expected = (log_probs**2 * weights).sum()
    torch.testing.assert_close((loss, found), (expected, log_probs), rtol=1e-4, atol=0)
    tiny.assert_same_gradient(*(tiny.gradient(decoder.model, 3 * each[None]) for each in (loss, expected)))


@pytest.mark.parametrize("rows", [1, 2, 13, 32, 33])
def test_a_product_of_few_rows_is_the_plain_one(rows):
    layer, states = torch.nn.Linear(24, 40), torch.randn(1, 24, rows).mT
    expected = layer(states)
    cpu.tune(layer)
    with torch.inference_mode():
        torch.testing.assert_close(layer(states), expected)
