import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turncredit.credit import Credit, Grpo, centre, standardise
from turncredit.episodes.forest import Episode, Group, Task, Turn


def advantages(rewards, normalise=centre, turns=None):
    lengths = turns or [1] * len(rewards)
    episodes = [Episode([Turn(None, 0, [1], [2], [0.0])] * n, r) for r, n in zip(rewards, lengths, strict=True)]
    (channel,) = Grpo().assign(Group(Task("task"), episodes=episodes).scored, normalise)
    return channel.advantages


@pytest.mark.parametrize("normalise", [centre, standardise])
@pytest.mark.parametrize("rewards", [[0.2] * 7, [0.35] * 8, [0.1] * 3, [3.0]])
def test_a_tied_group_gives_exactly_zero(rewards, normalise):
    found = advantages(rewards, normalise)
    assert found == [[0.0]] * len(rewards)


def test_the_baseline_counts_episodes_and_not_turns():
    assert advantages([1, 0], turns=[3, 1]) == [[0.5] * 3, [-0.5]]


def test_an_episode_whose_scorer_crashed_is_left_out_of_the_baseline():
    assert np.ravel(advantages([1, 0, None, 1])) == pytest.approx([1 / 3, -2 / 3, 1 / 3])


def test_standardising_uses_the_population_deviation():
    assert standardise([2, 0, -2, -2])[:2] == pytest.approx([1.5076, 0.3015], abs=1e-4)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=9), st.sampled_from([centre, standardise]))
def test_advantages_sum_to_zero_and_ignore_order_and_offset(rewards, normalise):
    found = np.ravel(advantages(rewards, normalise))
    assert found.sum() == pytest.approx(0, abs=1e-9)
    assert np.ravel(advantages([reward + 5 for reward in rewards[::-1]], normalise))[::-1] == pytest.approx(found)
    episodes = [Episode([Turn(None, 0, [1], [2], [0.0])], reward) for reward in rewards]
    assert Credit(episodes, Grpo().assign(episodes, normalise)).tied == (len(set(rewards)) == 1)
