import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from turncredit.training.balance import deal
from turncredit.training.packing import Input, pack


def inputs(rows):
    return [
        Input(ids, ids, np.arange(len(ids)), (), np.array([len(ids) - 1]), ids[:1], np.array([row]))
        for row, ids in enumerate(rows)
    ]


def dealt(rows, budget, ranks, width=10**9):
    return [list(deal(inputs(rows), budget, width, rank, ranks)) for rank in range(ranks)]


def groups(prompts, samples=4, reply=10):
    random = np.random.default_rng(0)
    starts = [np.concatenate([[index], random.integers(0, 256, length - 1)]) for index, length in enumerate(prompts)]
    return [np.concatenate([start, np.full(reply, sample)]) for start in starts for sample in range(samples)]


@given(st.integers(0, 999), st.integers(2, 9), st.sampled_from([0, 50, 200, 10_000]), st.integers(1, 64))
def test_each_path_is_dealt_once_in_equal_rounds_and_no_more_than_it_takes(seed, ranks, budget, width):
    rows = [path.ids for path in tiny.random_paths(seed, 14)]
    hands = dealt(rows, budget, ranks, width)
    real = [each for hand in hands for each in hand if not each.filler]
    assert sorted(np.concatenate([each.rows for each in real])) == list(range(len(rows)))
    assert {len(hand) for hand in hands} == {-(-len(list(pack(inputs(rows), budget))) // ranks)}
    assert all(len(each.ids) <= max(budget, *map(len, rows)) for each in real)


def test_groups_stay_whole_where_that_balances():
    hands = dealt(groups([500] * 8), 10_000, 4)
    assert [[len(each.ids) for each in hand] for hand in hands] == [[2 * 540]] * 4


def test_one_long_group_gets_a_rank_and_the_short_ones_share_another():
    hands = dealt(groups([900, 270, 270, 270]), 10_000, 2)
    assert sorted(len(hand[0].rows) for hand in hands) == [4, 12]


def test_one_group_is_split_rather_than_leave_a_rank_idle():
    hands = dealt(groups([20], samples=8, reply=100), 10_000, 2)
    assert [len(hand[0].ids) for hand in hands] == [420, 420]


@pytest.mark.parametrize(("width", "beside_the_long_one"), [(10**9, 2), (16, 0)])
def test_attention_makes_deep_tokens_count_for_more(width, beside_the_long_one):
    hands = dealt(groups([990] + [90] * 14, samples=1), 10_000, 2, width)
    assert min(len(hand[0].rows) for hand in hands) == 1 + beside_the_long_one
