"""From credited episodes to the paths and per-token numbers that the trainer takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from turncredit.credit import Channel, Credit
from turncredit.episodes.forest import Episode, Turn
from turncredit.errors import TurncreditError
from turncredit.training.packing import TokenPath

Average = Literal["token", "episode", "constant"]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Batch:
    paths: list[TokenPath]
    advantages: Floats  # [channels, T]
    weights: Floats  # [channels]
    shares: Floats  # [T]
    sampled: Floats | None  # [T]; None if a teacher wrote any of the turns
    stale: NDArray[np.bool_] | None = None  # [T]; whether older weights than the trainer's sampled it


def build_batch(
    credits: Sequence[Credit], average: Average, constant: int = 1, keep_idle: bool = False, version: int = 0
) -> Batch:
    """Tokens with no advantage in any channel are left out, unless `keep_idle`. The divisor counts them either way.

    `version` is the trainer's.
    """
    weights = {channel.name: channel.weight for credit in credits for channel in credit.channels}
    episodes = [episode for credit in credits for episode in credit.episodes]
    total = sum(len(turn.tokens) for episode in episodes for turn in episode.turns)
    paths: list[TokenPath] = []
    advantages, shares, sampled = [np.zeros((len(weights), 0))], [np.zeros(0)], [np.zeros(0)]
    stale = [np.zeros(0, bool)]
    for credit in credits:
        for index, episode in enumerate(credit.episodes):
            table = _per_token(episode, index, credit.channels, list(weights))
            live = (table != 0).any(0) | keep_idle
            divisor = {"token": total, "episode": len(episodes) * len(live), "constant": len(episodes) * constant}
            paths += token_paths(episode.turns, live)
            advantages.append(table[:, live])
            shares.append(np.full(live.sum(), 1 / max(divisor[average], 1)))
            recorded = [value for turn in episode.turns for value in turn.logprobs or [np.nan] * len(turn.tokens)]
            sampled.append(np.array(recorded)[live])
            turns = episode.turns
            stale.append(np.repeat([t.version < version for t in turns], [len(t.tokens) for t in turns])[live])
    logprobs = np.concatenate(sampled, dtype=np.float32)
    return Batch(
        paths,
        np.concatenate(advantages, axis=1, dtype=np.float32),
        np.array(list(weights.values()), np.float32),
        np.concatenate(shares, dtype=np.float32),
        None if np.isnan(logprobs).any() else logprobs,
        np.concatenate(stale).astype(bool),
    )


def token_paths(turns: Sequence[Turn], live: NDArray[np.bool_]) -> Iterator[TokenPath]:
    """An episode's paths: one, and one more wherever history was rewritten. `live` picks among all its tokens."""
    positions: list[int] = []
    for turn, following in zip(turns, [*turns[1:], None], strict=False):
        positions += range(turn.length - len(turn.tokens), turn.length)
        if following is None or following.kept < turn.length:
            chosen, live = live[: len(positions)], live[len(positions) :]
            yield TokenPath(np.array(turn.path()), np.array(positions, np.int64)[chosen], turn.images)
            positions = []


def _per_token(episode: Episode, index: int, channels: Sequence[Channel], names: list[str]) -> NDArray[np.float64]:
    edges = np.cumsum([0, *(len(turn.tokens) for turn in episode.turns)])
    table = np.zeros((len(names), edges[-1]))
    for channel in channels:
        row = table[names.index(channel.name)]
        for start, end, advantage in zip(edges[:-1], edges[1:], channel.advantages[index], strict=True):
            row[start:end] = advantage if channel.weight else 0
        if not np.isfinite(row).all():
            raise TurncreditError(f"the credit method gave an advantage that is not finite, in {channel.name!r}")
    return table
