import numpy as np
import pytest

from turncredit.errors import TurncreditError
from turncredit.evaluation.paired import Gain, paired_gain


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
    assert paired_gain({"a": None, "b": 1, "c": 0, "d": 1}, {"a": 1, "b": None, "c": 0, "d": 1}) == Gain(0, 0, 0)


def test_one_task_proves_nothing():
    assert paired_gain({"a": 0}, {"a": 1}).low < 0


def test_different_tasks_are_not_compared():
    with pytest.raises(TurncreditError, match="different tasks"):
        paired_gain({"a": 0}, {"b": 1})
