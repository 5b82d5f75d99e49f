from dataclasses import replace

import numpy as np
import pytest
import torch

import tiny
from turncredit.credit import Channel, Credit
from turncredit.episodes.forest import Episode, Turn
from turncredit.errors import TurncreditError
from turncredit.training.batch import build_batch
from turncredit.training.checkpoint import Part, load_part
from turncredit.training.decoder import Decoder
from turncredit.training.loss import Objective, kl_loss, policy_loss
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer
from turncredit.training.weights import Weights


def make_trainer(pack_tokens=1000, dtype=torch.float32, **settings):
    model = tiny.model()
    weights = Weights(model, dtype)
    return Trainer(Decoder(model), weights, pack_tokens, **settings)


def episode(*replies):
    turns = []
    for reply in replies:
        parent = turns[-1] if turns else None
        turns.append(Turn(parent, parent.length if parent else 0, [7, 8, 9], list(reply), []))
    return Episode(turns, 0.0)


EPISODES = [episode([1, 2, 3], [4, 5]), episode([1, 2, 6, 7]), episode([9], [9], [9, 9, 9, 9])]
ADVANTAGES = [[1.0, -0.5], [0.25], [0.0, 2.0, np.array([1.0, 0.0, -1.0, 0.0])]]
CREDIT = Credit(EPISODES, [Channel("outcome", ADVANTAGES)])


def gradient(trainer, batch):
    _, metrics = trainer.backward(batch)
    return {name: weight.grad.clone() for name, weight in trainer.weights.master.items()}, metrics["packed_tokens"]


@pytest.mark.parametrize(
    ("pack_tokens", "activation_tokens"), [(1, 1000), (16, 1000), (1000, 1000), (1000, 20), (16, 1)]
)
@pytest.mark.parametrize(
    ("average", "divisors"), [("token", [15] * 3), ("episode", [15, 12, 18]), ("constant", [3 * 50] * 3)]
)
def test_the_gradient_is_the_textbook_one_at_any_pack_size(average, divisors, pack_tokens, activation_tokens):
    plain, loss = tiny.model(), 0
    for each, advantages, divisor in zip(EPISODES, ADVANTAGES, divisors, strict=True):
        for turn, advantage in zip(each.turns, advantages, strict=True):
            path = TokenPath(np.array(turn.path()), np.arange(turn.length - len(turn.tokens), turn.length))
            loss -= (tiny.plain_log_probs(plain, path) * torch.tensor(advantage).float()).sum() / divisor
    loss.backward()
    actual, _ = gradient(
        make_trainer(pack_tokens, activation_tokens=activation_tokens), build_batch([CREDIT], average, 50)
    )
    tiny.assert_same_gradient(actual, {name: weight.grad for name, weight in plain.named_parameters()})


def test_an_episode_with_no_advantage_costs_no_compute_and_keeps_its_place_in_the_divisor():
    idle = Credit([episode(range(20, 35))], [Channel("outcome", [[0.0]])])
    alone, tokens = gradient(make_trainer(), build_batch([CREDIT], "token"))
    halved, tokens_with_idle = gradient(make_trainer(), build_batch([CREDIT, idle], "token"))
    assert tokens_with_idle == tokens
    tiny.assert_same_gradient({name: 2 * each for name, each in halved.items()}, alone)


def test_a_fully_masked_row_changes_nothing():
    batch = build_batch([CREDIT], "token")
    padded = replace(batch, paths=[TokenPath(np.arange(30), np.array([], int)), *batch.paths])
    torch.testing.assert_close(gradient(make_trainer(), padded), gradient(make_trainer(), batch), rtol=0, atol=0)


def test_nan_and_minus_infinity_at_masked_positions_change_nothing():
    def result(masked):
        played = episode([1, 2, 3, 4])
        played.turns[0].logprobs = [-5.0, masked, -6.0, masked]
        credit = Credit([played], [Channel("outcome", [[np.array([1.0, 0, -1, 0])]])])
        return gradient(make_trainer(objective=Objective(importance_cap=2)), build_batch([credit], "token"))

    for masked in (np.nan, -np.inf):
        torch.testing.assert_close(result(masked), result(-1.0), rtol=0, atol=0)


def test_an_advantage_that_is_not_finite_is_refused():
    with pytest.raises(TurncreditError, match="not finite, in 'outcome'"):
        build_batch([Credit([episode([1])], [Channel("outcome", [[np.nan]])])], "token")


def slopes(ratios, advantages, objective, weights=(1.0,)):
    """The objective's derivative by each token's log-probability, where the old ones are all 0."""
    log_probs = torch.tensor(ratios).log().requires_grad_()
    policy_loss(log_probs, torch.zeros(1), torch.tensor(advantages), torch.tensor(weights), objective).sum().backward()
    return (-log_probs.grad).tolist()


def test_clipping_stops_only_moves_that_have_gone_far_enough():
    found = slopes([1.25, 1.3, 0.7, 0.7, 1.3], [[1.0, 1, 1, -1, -1]], Objective(clip_high=0.28))
    assert found == pytest.approx([1.25, 0, 0.7, 0, -1.3])


def test_channels_are_clipped_one_by_one_and_not_as_a_sum():
    assert slopes([1.5], [[1.0], [-2.0]], Objective(), weights=(1.0, 0.15)) == pytest.approx([-0.45])


@pytest.mark.parametrize(("ratio", "weight"), [(0.5, 0.5), (10, 2)])
def test_importance_weights_against_the_sampler_are_truncated(ratio, weight):
    trainer, batch = make_trainer(objective=Objective(importance_cap=2)), build_batch([CREDIT], "token")
    plain, _ = gradient(trainer, batch)
    weighted, _ = gradient(
        trainer, replace(batch, sampled=trainer.score(batch.paths).numpy() - np.float32(np.log(ratio)))
    )
    tiny.assert_same_gradient(weighted, {name: weight * each for name, each in plain.items()})


def test_on_average_the_kl_term_is_the_kl_and_has_the_gradient_of_grpos():
    torch.manual_seed(0)
    logits, start = (0.5 * torch.randn(30)).requires_grad_(), torch.randn(30).log_softmax(0)
    own = logits.log_softmax(0)
    tokens = torch.cat([torch.arange(30)[:, None], start.topk(8).indices.expand(30, -1)], 1)  # each token, as sampled
    ours, theirs = kl_loss(own[tokens], start[tokens], tokens), (start - own).expm1() - (start - own)
    means = [own.exp().detach() @ term for term in (ours, theirs)]
    torch.testing.assert_close(means[0], start.exp() @ (start - own))
    torch.testing.assert_close(*(torch.autograd.grad(mean, logits, retain_graph=True) for mean in means))


def test_kl_brings_back_a_choice_that_is_no_longer_sampled():
    trainer = make_trainer(objective=Objective(kl=1.0))
    choices = [TokenPath(np.array([7, 8, 9, token]), np.array([3])) for token in range(256)]
    favourite = trainer.score(choices).argmax().item()

    def train(token, advantage):
        credit = Credit([episode([token])], [Channel("outcome", [[advantage]])])
        trainer.weights.optimiser.state.clear()
        trainer.update(build_batch([credit], "token", keep_idle=True), 1e-3)
        return trainer.score(choices)[favourite]

    faded = [train(favourite, -100.0) for _ in range(5)][-1]
    assert [train(favourite + 1, 0.0) for _ in range(3)][-1] > faded + 1


def test_later_passes_are_clipped_against_the_first():
    trainer, batch = make_trainer(), build_batch([Credit([episode([1])], [Channel("outcome", [[1.0]])])], "token")
    before = trainer.score(batch.paths)
    trainer.update(batch, 1e-3, passes=2)
    assert trainer.score(batch.paths) - before > np.log(1.2)
    state = next(iter(trainer.weights.optimiser.state.values()))
    # Adam's two moments after one gradient g and then a zero one: 0.09 g, and 0.000999 g squared.
    assert state["step"] == 2
    torch.testing.assert_close((state["exp_avg"] / 0.09) ** 2, state["exp_avg_sq"] / 0.000999)


def test_a_mismatch_with_the_sampler_fails_before_any_update():
    trainer, batch = make_trainer(max_mismatch=0.2), build_batch([CREDIT], "token")
    before = trainer.weights.fingerprint()
    with pytest.raises(TurncreditError, match=r"differ by 0\.5 a token"):
        trainer.update(replace(batch, sampled=trainer.score(batch.paths).numpy() - 0.5), 1e-3)
    assert trainer.weights.fingerprint() == before


def test_the_fingerprint_sees_one_small_update_in_bf16():
    trainer = make_trainer(dtype=torch.bfloat16)
    before = trainer.weights.fingerprint()
    trainer.update(build_batch([CREDIT], "token"), 1e-6)
    assert trainer.weights.fingerprint() != before


def test_a_rate_of_1e_6_adds_up_in_bf16_across_a_hundred_reloads(tmp_path):
    batch, name = build_batch([CREDIT], "token"), "model.norm.weight"  # near 1, where bf16 steps by 0.008
    for step in range(100):
        trainer = make_trainer(dtype=torch.bfloat16)
        if step:
            load_part(trainer.weights, tmp_path)
            trainer.weights.refresh()
        trainer.update(batch, 1e-6)
        Part.of(trainer.weights).write(tmp_path)
    assert (trainer.weights.master[name] - 1).abs().median().item() == pytest.approx(1e-4, rel=0.1)
