"""The episode browser: as many of the groups on offer as fit its share of the file."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from random import Random
from typing import Any, TypeVar

from turncredit.episodes.forest import Episode, Group, Image
from turncredit.evaluation.page.markup import TEMPLATES, brief, cut
from turncredit.evaluation.page.thumbnails import Thumbnail, thumbnail
from turncredit.evaluation.page.tree import Node, grow

BYTES, GROUP_BYTES = 3_000_000, 300_000
EPISODES_A_GROUP = (16, 8, 4, 2)  # the first of these that brings it within GROUP_BYTES, or else the last
BRANCHES_AN_EPISODE = 3
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Exhibit:
    group: Group
    step: int | None = None
    names: Sequence[str] = ()  # of its episodes, which are otherwise numbered


@dataclass
class Source:
    """A part of the run. `played` counts all of its episodes, whether or not they were stored."""

    name: str
    played: int = 0
    exhibits: list[Exhibit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Panel:
    source: str
    html: str
    episodes: int
    tags: set[str]
    tools: set[str]
    rules: set[str]  # of its thumbnails

    def size(self, embedded: set[str]) -> int:
        return len(self.html.encode()) + sum(map(len, self.rules - embedded))


def panels(sources: Sequence[Source]) -> list[Panel]:
    """The sources take turns, each in a random order, so that what does not fit is lost evenly."""
    shuffled = ([(each.name, one) for one in Random(0).sample(each.exhibits, len(each.exhibits))] for each in sources)
    made: dict[Exhibit, Panel] = {}
    embedded: set[str] = set()
    room, shrink = BYTES, cache(thumbnail)
    for name, exhibit in (each for row in zip_longest(*shuffled) for each in row if each):
        for most in EPISODES_A_GROUP:
            panel = _panel(name, exhibit, most, shrink)
            if (size := panel.size(embedded)) <= GROUP_BYTES:
                break
        if size <= room:
            made[exhibit], room = panel, room - size
            embedded |= panel.rules
        elif size <= GROUP_BYTES:  # it is full; a giant is only passed over
            break
    return [made[exhibit] for source in sources for exhibit in source.exhibits if exhibit in made]


def _panel(source: str, exhibit: Exhibit, most: int, shrink: Callable[[Image], Thumbnail]) -> Panel:
    group, rules = exhibit.group, set()
    named = zip(exhibit.names or (f"#{k + 1}" for k in range(len(group.episodes))), group.episodes, strict=True)
    episodes = dict(_spread(sorted(named, key=lambda each: -(each[1].reward or 0)), most))
    hidden = {t for each in group.episodes for t in each.turns} - {t for each in episodes.values() for t in each.turns}
    branches = _spread([each for each in group.branches if hidden.isdisjoint(each.turns)], BRANCHES_AN_EPISODE * most)
    root, nodes = grow(episodes, branches)

    def picture(image: Image) -> Thumbnail:
        rules.add(shrink(image).rule)
        return shrink(image)

    tags = _tags(group, list(episodes.values()), nodes)
    tools = {cut(call.name, 60) for node in nodes for call in node.turn.calls if not call.invalid}
    html = TEMPLATES.get_template("group.html").render(
        source=source,
        exhibit=exhibit,
        episodes=episodes,
        branches=len(branches),
        root=root,
        scale=max((abs(node.credit or 0) for node in nodes), default=0),
        tags=tags,
        tools=tools,
        picture=picture,
        outcome=_outcome,
        endings=_endings,
        evidence=_evidence,
        as_json=lambda value: json.dumps(value, ensure_ascii=False),
    )
    return Panel(source, html.encode(errors="backslashreplace").decode(), len(episodes), tags, tools, rules)


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """With the first and the last."""
    return list(items) if len(items) <= most else [items[k * (len(items) - 1) // (most - 1)] for k in range(most)]


def _tags(group: Group, episodes: Sequence[Episode], nodes: Sequence[Node]) -> set[str]:
    outcomes = {episode.success for episode in episodes if episode.reward is not None}
    messages = [*group.opening, *(message for node in nodes for message in node.turn.observations)]
    tags = {
        "mixed outcomes": len(outcomes) > 1,
        "only successes": outcomes == {True},
        "only failures": outcomes == {False},
        "credit": any(any(node.credits) for node in nodes),
        "branches": any(node.branch for node in nodes),
        "images": any(message.images for message in messages),
        "failed calls": any(not call.worked for node in nodes for call in node.turn.calls),
        "errors": any(episode.error for episode in episodes),
    }
    return {tag for tag, present in tags.items() if present}


def _outcome(episode: Episode) -> str:
    """Its mark, and then its name."""
    if episode.reward is None:
        return "! error" if episode.error else "? not scored"
    return "✓ success" if episode.success else "✗ failure"


def _endings(node: Node) -> dict[tuple[Any, ...], str]:
    return _together((name, (_outcome(each), each.reward, each.end, each.error)) for name, each in node.ended)


def _evidence(node: Node) -> dict[tuple[tuple[str, str], ...], str]:
    return _together((name, tuple((k, brief(v)) for k, v in found.items())) for name, found in node.evidence)


def _together(named: Iterable[tuple[str, Key]]) -> dict[Key, str]:
    """Each distinct value, and the episodes that have it. Branches have no names, so they are counted."""
    names: defaultdict[Key, list[str]] = defaultdict(list)
    for name, value in named:
        names[value].append(name)
    return {
        value: " ".join(own) if all(own) else f"{len(own)} branch{'es' * (len(own) > 1)}"
        for value, own in names.items()
    }
