import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from turncredit.training.packing import Input, pack

forests = st.lists(st.lists(st.sampled_from([0, 1, 256]), min_size=1, max_size=9), min_size=1, max_size=12)


def packs_of(rows, budget):
    inputs = [
        Input(np.array(r), np.array(r), np.arange(len(r)), (), np.array([len(r) - 1]), np.array([0]), np.array([index]))
        for index, r in enumerate(rows)
    ]
    return list(pack(inputs, budget))


@given(forests, st.integers(0, 30))
def test_each_target_sees_exactly_its_own_path(rows, budget):
    seen = {}
    for each in packs_of(rows, budget):
        for source, row in zip(each.sources, each.rows, strict=True):
            visible = [j for j in range(source + 1) if source < each.ends[j]]
            assert each.positions[visible].tolist() == each.depths[visible].tolist() == list(range(len(visible)))
            seen[row] = each.ids[visible].tolist()
    assert seen == dict(enumerate(rows))


@given(forests)
def test_each_distinct_prefix_is_packed_once(rows):
    (whole,) = packs_of(rows, 1000)
    assert len(whole.ids) == len({tuple(row[: end + 1]) for row in rows for end in range(len(row))})


@given(forests, st.integers(1, 30))
def test_only_a_single_long_path_exceeds_the_budget(rows, budget):
    assert all(len(each.ids) <= max(budget, each.depths.max() + 1) for each in packs_of(rows, budget))
