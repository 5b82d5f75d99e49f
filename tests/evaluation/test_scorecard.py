from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncredit.evaluation.scorecard import estimate, pass_at


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_share_of_subsets_with_a_success(outcomes, k):
    k = min(k, len(outcomes))
    assert pass_at(k, len(outcomes), sum(outcomes)) == pytest.approx(np.mean(list(map(any, combinations(outcomes, k)))))


def test_no_success_still_leaves_an_interval_and_repeats_do_not_narrow_one():
    assert estimate([[0]] * 10) == pytest.approx({"mean": 0, "low": 0, "high": 0.2775, "n": 10}, abs=1e-4)
    assert estimate([[1] * 8] * 6 + [[0] * 8] * 4) == pytest.approx(estimate([[1]] * 6 + [[0]] * 4) | {"n": 80})


def test_two_families_that_happen_to_agree_are_no_surer_than_independent_tasks():
    values = [[0, 1] * 50, [0, 1] * 49 + [1, 1]]
    assert estimate(values)["low"] <= estimate([[each] for family in values for each in family])["low"]


@pytest.mark.parametrize("scale", [1, 5])
def test_intervals_cover_the_truth_when_tasks_differ_in_difficulty(scale):
    random = np.random.default_rng(0)
    trials = (scale * (random.random((60, 4)) < random.beta(0.3, 0.7, (60, 1))) for _ in range(400))
    covered = [each["low"] <= 0.3 * scale <= each["high"] for each in map(estimate, trials)]
    assert 0.92 <= np.mean(covered) <= 0.98
