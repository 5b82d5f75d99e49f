"""The enumerable task that the table of bias and variance rests on."""

import numpy as np
import pytest

import estimators as task

POLICY = task.softmax(task.LOGITS)


def test_the_exact_gradient_is_the_slope_of_the_expected_reward():
    def value(logits):
        return sum(chance * steps[-1][2] / 2 for steps, chance in task.enumerate_episodes(task.softmax(logits)))

    direction = np.random.default_rng(0).normal(size=POLICY.shape)
    slope = (value(task.LOGITS + 1e-5 * direction) - value(task.LOGITS - 1e-5 * direction)) / 2e-5
    assert task.exact_gradient(POLICY) @ direction.ravel() == pytest.approx(slope, rel=1e-6)


def test_centred_grpo_is_unbiased_but_for_its_own_share_of_the_baseline():
    found = task.estimates("GRPO", "mean", task.sample_groups(POLICY, 1500, 4), POLICY)
    errors = np.abs(found.mean(0) - 3 / 4 * task.exact_gradient(POLICY))
    assert (errors <= 4 * found.std(0) / np.sqrt(len(found)) + 1e-12).all()
