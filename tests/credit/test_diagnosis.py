"""Critical-State RL's statistics, on tables of numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diagnosis as synthetic
from turncredit.credit import advantages
from turncredit.credit.critical_state import CriticalState
from turncredit.credit.diagnosis import chosen, diagnose
from turncredit.credit.intervals import bootstrap, confidence_sequence
from turncredit.credit.nested import Prefix, evidence, headroom, trainability
from turncredit.errors import TurncreditError


def verdicts(stop_early=True, seed=0, **makers):
    """Each maker draws one prefix's labels, or its labels and returns."""
    random = np.random.default_rng(seed)

    def tables(name):
        made = makers[name](random)
        return tuple(
            np.broadcast_to(each, (8, 4)).astype(float) for each in (made if type(made) is tuple else [made] * 2)
        )

    def sample(wanted):
        return {name: [tables(name) for _ in range(count)] if makers[name] else [] for name, count in wanted.items()}

    found = diagnose(list(makers), sample, CriticalState(stop_early=stop_early))
    return {each.name: each.verdict for each in found}, getattr(chosen(found), "name", None), found


def coins(random, *shape):
    return random.integers(0, 2, shape)


def test_the_published_vectors():
    assert trainability([[1, 1, 0, 1], [0, 0, 1, 0], [1, 1, 1, 1]]) == pytest.approx(0.10417, abs=1e-5)
    assert trainability([[1, 0, 1, 0], [0, 1, 1, 0]]) == pytest.approx(-0.08333, abs=1e-5)


@given(st.integers(0, 999), st.floats(-50, 50), st.floats(0.1, 20))
def test_a_shift_changes_nothing_and_a_scale_only_the_units(seed, shift, scale):
    labels = np.random.default_rng(seed).random((5, 4))
    moved = shift + scale * labels
    assert trainability(moved) == pytest.approx(scale**2 * trainability(labels), abs=1e-8)
    assert headroom(moved) == pytest.approx(scale * headroom(labels), abs=1e-8)
    assert evidence(moved) == pytest.approx(evidence(labels), abs=1e-5)


def test_noise_alone_gives_no_trainability_no_headroom_and_no_evidence_on_average():
    tables = (np.random.default_rng(0).random((3000, 8, 4)) < 0.3).astype(float)
    assert np.mean([trainability(each) for each in tables]) == pytest.approx(0, abs=2e-3)
    assert np.mean([headroom(each) for each in tables]) == pytest.approx(0, abs=0.01)
    assert np.mean([np.exp(evidence(each)) for each in tables]) == pytest.approx(1, abs=0.05)
    assert (
        np.mean([each.mean(1).max() - each.mean() for each in tables]) > 0.25
    )  # what choosing and valuing alike gives


def test_the_confidence_sequence_survives_a_look_at_every_length_and_the_bootstrap_does_not():
    runs = np.random.default_rng(1).normal(size=(120, 32))

    def misses(interval):
        looks = ([interval(run[:length], 0.05) for length in range(6, 33, 2)] for run in runs)
        return np.mean([any(not each.low <= 0 <= each.high for each in run) for run in looks])

    assert misses(confidence_sequence) <= 0.05 and misses(bootstrap) > 0.2


@pytest.mark.parametrize(("effect", "pick"), [(0.3, "planted"), (0.0, "none")])
def test_it_finds_the_planted_turn_or_none_and_stopping_early_halves_the_samples(effect, pick):
    counts = synthetic.study(effect, 100)
    assert min(counts[f"full: {pick}"], counts[f"early: {pick}"], counts["same verdicts"]) >= 95
    assert counts["reward variance: decoy"] >= 95 and counts["share of samples"] <= 0.5


@pytest.mark.parametrize("stop_early", [False, True])
def test_each_condition_fails_the_turn_that_breaks_it(stop_early):
    def leaky(random):
        labels = coins(random, 8, 1)
        return labels, labels + 2 * coins(random, 8, 1)

    def noisy(random):
        labels = coins(random, 8, 1)
        return labels, labels + coins(random, 8, 4)

    found, pick, findings = verdicts(
        stop_early,
        settled=lambda random: coins(random, 1, 1),  # it differs between prefixes alone, which are never pooled
        slight=lambda random: 0.05 * coins(random, 8, 1),
        leaky=leaky,
        sound=noisy,
        unreached=None,
    )
    assert list(found.values()) == [
        "not trainable",
        "no headroom",
        "label not sufficient",
        "passes",
        "too few prefixes",
    ]
    assert pick == "sound" and [each.by_construction for each in findings[:4]] == [True, True, False, False]


def test_close_rivals_are_sampled_until_the_larger_is_known_and_distant_ones_are_not():
    def scaled(size):
        return lambda random: size * coins(random, 8, 1)

    _, pick, close = verdicts(less=scaled(0.95), more=scaled(1))
    assert pick == "more" and [each.prefixes for each in close] == [32, 32]
    _, pick, distant = verdicts(less=scaled(0.5), more=scaled(1))
    assert pick == "more" and max(each.prefixes for each in distant) <= 12


def test_a_turn_that_matters_at_one_prefix_in_three_is_not_given_up():
    def sparse(random):
        return coins(random, 8, 1) * (random.random() < 1 / 3)

    assert sum(verdicts(seed=seed, rare=sparse)[1] == "rare" for seed in range(20)) >= 19


def test_strata_with_one_action_are_skipped_and_counted():
    labels = np.array([[1.0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]])
    found = Prefix.of(labels, np.array([[9.0, 9, 9, 9], [1, 1, 1, 1], [3, 3, 3, 3]]))
    assert (found.skipped_strata, found.leak) == (1, 2.0)


def test_outside_episodes_get_credit_on_the_chosen_turn_alone():
    group = [{"reward": reward, "turns": [{}] * turns} for reward, turns in [(1, 3), (0, 2), (5, 1)]]
    found = advantages("critical-state", group, turn=2)
    assert [np.round(row, 4).tolist() for row in found] == [[0, 1, 0], [0, -1], [0]]
    named = [{"reward": reward, "turns": [{"candidate": name} for name in "abba"]} for reward in (1, 0)]
    assert advantages("critical-state", named, "mean", turn="b") == [[0, 0.5, 0.5, 0], [0, -0.5, -0.5, 0]]
    with pytest.raises(TurncreditError, match="needs the option turn"):
        advantages("critical-state", group)
