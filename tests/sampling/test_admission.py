import asyncio
from collections import defaultdict

import pytest

from turncredit.episodes.forest import Group, Task
from turncredit.sampling.vllm.admission import Admission


def play(admission, groups, samples, opening, rest):
    """Each group's replicas, and the tokens that each replica held whenever an episode began."""
    homes, live, loads = defaultdict(set), set(), []

    async def episode(group):
        async with admission.seat(group) as seat:
            live.add(seat)
            homes[group].add(seat.replica)
            here = [each for each in live if each.replica == seat.replica]
            loads.append(opening * len({each.group for each in here}) + rest * len(here))
            seat.saw(opening, 1)
            await asyncio.sleep(0.002)
            seat.saw(opening + rest - 1, 1)
            live.remove(seat)

    async def run():
        await asyncio.gather(*(episode(group) for group in groups for _ in range(samples)))

    asyncio.run(run())
    return homes, loads


def new_groups(count):
    return [Group(Task(str(number))) for number in range(count)]


def test_a_group_stays_on_one_replica_and_no_cache_is_overfilled():
    homes, loads = play(Admission([5000] * 3, 2000), new_groups(30), 8, opening=1000, rest=200)
    assert len(loads) == 240 and all(len(each) == 1 for each in homes.values())
    assert min(sum(each == {replica} for each in homes.values()) for replica in range(3)) >= 8
    # Two at first, at the longest that an episode can be. Then a prompt is counted once for its group.
    assert loads[:2] == [1200, 1400] and 4400 <= max(loads) <= 5000


def test_a_later_fork_goes_to_its_groups_replica():
    admission, groups = Admission([10_000] * 4, 100), new_groups(8)
    assert play(admission, groups, 2, 50, 10)[0] == play(admission, groups[::-1], 1, 50, 10)[0]


def test_an_episode_larger_than_the_cache_runs_alone():
    assert play(Admission([100], 500), new_groups(2), 2, opening=300, rest=200)[1] == [500] * 4


def test_an_episode_that_is_cancelled_in_the_queue_gives_up_its_place():
    async def run():
        admission, group = Admission([100], 100), new_groups(1)[0]

        async def enter():
            async with admission.seat(group) as seat:
                return seat.replica

        async with admission.seat(group):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(enter(), 0.05)
        return await asyncio.wait_for(enter(), 1)

    assert asyncio.run(run()) == 0
