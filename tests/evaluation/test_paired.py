from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

from turncredit.credit.intervals import Interval
from turncredit.errors import TurncreditError
from turncredit.evaluation.paired import paired_gain, sign_flip


def test_the_interval_is_that_of_a_plain_bootstrap_over_tasks():
    random = np.random.default_rng(1)
    before, after = (random.random((2, 200)) < [[0.3], [0.5]]).astype(float)
    gain = paired_gain(dict(enumerate(before)), dict(enumerate(after)))
    plain = np.quantile(random.choice(after - before, (10_000, 200)).mean(1), [0.025, 0.975])
    assert gain.mean == pytest.approx((after - before).mean())
    assert [gain.low, gain.high] == pytest.approx(plain, abs=0.011)


def test_copies_of_a_task_make_no_gain_more_certain():
    before, after = (dict(enumerate(each)) for each in np.random.default_rng(1).integers(0, 2, (2, 30)).tolist())
    copied = [{(key, copy): value for key, value in each.items() for copy in range(4)} for each in (before, after)]
    alone = paired_gain(before, after)
    assert paired_gain(*copied, [key for key, _ in copied[1]]) == alone and paired_gain(*copied).low > alone.low
    assert paired_gain(*copied, [0] * 120).low == -1


def test_an_error_on_either_side_is_no_gain_for_the_other():
    assert paired_gain({"a": None, "b": 1, "c": 0, "d": 1}, {"a": 1, "b": None, "c": 0, "d": 1}) == Interval(0, 0, 0)


def test_one_task_proves_nothing():
    assert paired_gain({"a": 0}, {"a": 1}).low < 0


def test_different_tasks_are_not_compared():
    with pytest.raises(TurncreditError, match="different tasks"):
        paired_gain({"a": 0}, {"b": 1})


def test_the_exact_test_is_that_of_trying_every_sign_and_holds_far_into_the_tail():
    gains = np.array([3, -1, 0, 2, 2, -3, 1, 1, 5, -2])
    flipped = np.array(list(product([-1, 1], repeat=len(gains)))) @ gains
    assert sign_flip(np.column_stack([gains, [5.0] * 10])) == pytest.approx((flipped >= gains.sum()).mean())
    lone = np.repeat([[1.0, 1], [-1, 1], [0, 1]], [1700, 1300, 50], axis=0)
    assert sign_flip(lone) == pytest.approx(binom.sf(1699, 3000, 0.5), rel=1e-6, abs=0)
