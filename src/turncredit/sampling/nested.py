"""Samples that share a prefix: several actions at a candidate turn, and several continuations of each."""

from collections.abc import Sequence

from turncredit.episodes.forest import Episode, Fork, Group
from turncredit.sampling.rollout import Rollout

Place = tuple[Group, Episode, str]  # the episode reaches the candidate of that name


def reaches(episode: Episode, name: str) -> bool:
    return bool(episode.turns[episode.action(name)])


async def sample_actions(rollout: Rollout, places: Sequence[Place], count: int, seed: int) -> list[list[Episode]]:
    """`count` whole episodes that agree up to each place. The episode itself is as good a sample as any, so is one."""
    forks = [
        Fork(group, episode, episode.action(name).start, count - 1, origin="policy") for group, episode, name in places
    ]
    return [[fork.episode, *others] for fork, others in zip(forks, await rollout.fork(forks, seed), strict=True)]


async def sample_continuations(rollout: Rollout, places: Sequence[Place], count: int, seed: int) -> list[list[Episode]]:
    """`count` whole episodes that agree up to the end of each action.

    Its last reply is played again, so that chance in the environment's answer to it is not put down to the action.
    """
    forks = []
    for group, episode, name in places:
        last = episode.action(name).stop - 1
        forks.append(Fork(group, episode, last, count - 1, reply=episode.turns[last].reply))
    return [[fork.episode, *others] for fork, others in zip(forks, await rollout.fork(forks, seed), strict=True)]


async def widen(rollout: Rollout, groups: Sequence[Group], name: str, size: int, seed: int) -> None:
    """Each group has one episode, played until the candidate. If it got there, `size` that go on take its place."""
    reached = [group for group in groups if reaches(group.episodes[0], name)]
    forks = [Fork(group, group.episodes[0], -1, size, origin="policy") for group in reached]
    for group, episodes in zip(reached, await rollout.fork(forks, seed), strict=True):
        group.episodes = episodes
