"""Advantages for episodes from any other trainer, given as plain numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from turncredit.credit.base import NORMALISERS, Method, Normalise
from turncredit.credit.catalog import build_method
from turncredit.credit.matchtir import turn_rewards
from turncredit.credit.taco import Taco
from turncredit.episodes.forest import Call, Episode, Turn
from turncredit.errors import TurncreditError

MOST_TOKENS = 10_000_000  # in one turn, and in a group that gets a number for each
Number = Annotated[float, Field(ge=-1e100, le=1e100)]
_PerDepth = Annotated[list[Number], Field(min_length=1)]
_Listed = BeforeValidator(lambda value: value if np.ndim(value) else [value])


class _Row(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Call(_Row):
    name: str
    arguments: dict[str, Any] = Field({}, validation_alias=AliasChoices("arguments", "parameters"))


class _Turn(_Row):
    tokens: Annotated[int, Field(ge=0, le=MOST_TOKENS)] | None = None
    score: Number | None = None
    hindsight_gaps: _PerDepth | None = None
    token_gaps: list[Annotated[_PerDepth, _Listed]] | None = None
    alternative_scores: list[Number] | None = None
    observation: str | int | None = None
    match: Number | None = None
    calls: list[_Call] = []
    answer: str = ""
    candidate: str | None = None


class _Episode(_Row):
    reward: Number | None = None
    probe_before: Literal[-1, 0, 1] | None = None
    probe_after: Literal[-1, 0, 1] | None = None
    turns: list[_Turn]


class _Group(_Row):
    episodes: list[_Episode]
    gold_calls: list[_Call] | None = None
    gold_answer: str | None = None


def advantages(
    method: str, episodes: Sequence[Mapping[str, Any]], normalise: Literal["mean", "std"] = "std", **options: Any
) -> list[list[float]]:
    """One list an episode, and one number a turn, for one group."""
    result = credit_group(build_method(method, options), {"episodes": episodes}, normalise)
    return cast(list[list[float]], result["advantages"])


def credit_group(method: Method, group: Mapping[str, Any], normalise: str = "std") -> dict[str, Any]:
    """An episode whose reward is null had its scorer fail: it is left out of the group, and gets zeros.

    Where tokens differ, a turn's number is their mean, and `token_advantages` has each.
    """
    try:
        given = _Group.model_validate(group)
    except ValidationError as error:
        problem = error.errors()[0]
        raise TurncreditError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    if normalise not in NORMALISERS:
        raise TurncreditError(f"normalise is mean or std, and not {normalise!r}")
    kept = dict(_episodes(given, method.reads))
    if isinstance(method, Taco):
        return _taco(method, given, kept, NORMALISERS[normalise])
    channels = method.assign(list(kept.values()), NORMALISERS[normalise]) if kept else []
    rows: list[list[Any]] = [[0.0] * len(each.turns) for each in given.episodes]
    for channel in channels:
        for place, row in zip(kept, channel.advantages, strict=True):
            rows[place] = [
                total + channel.weight * np.asarray(each) for total, each in zip(rows[place], row, strict=True)
            ]
    result: dict[str, Any] = {
        "advantages": [[float(np.sum(each)) / max(np.size(each), 1) for each in row] for row in rows]
    }
    if any(np.ndim(each) for row in rows for each in row):
        if sum(_length(turn) for episode in given.episodes for turn in episode.turns) > MOST_TOKENS:
            raise TurncreditError(f"the group is over the limit of {MOST_TOKENS:,} tokens for token_advantages")
        result["token_advantages"] = [
            [np.broadcast_to(each, _length(turn)).tolist() for each, turn in zip(row, episode.turns, strict=True)]
            for row, episode in zip(rows, given.episodes, strict=True)
        ]
    return result


def _taco(method: Taco, given: _Group, kept: Mapping[int, Episode], normalise: Normalise) -> dict[str, Any]:
    """Its channels stay apart, since each is clipped alone, and only the trainer knows which tokens a mask covers."""
    for place, episode in kept.items():
        probes = given.episodes[place].model_dump(include={"probe_before", "probe_after"}, exclude_none=True)
        if probes and not (len(probes) == 2 and episode.turns):
            raise TurncreditError(f"episodes.{place} needs both probes and a turn; or, if it made no call, no probe")
        for turn in episode.turns[:1]:
            turn.evidence |= probes
    found = dict(zip(kept, zip(*method.advantages(list(kept.values()), normalise), strict=True), strict=True))
    rows = [(*found.get(place, (0, 0, (0, 0, 0))), len(each.turns)) for place, each in enumerate(given.episodes)]
    return {
        "advantages": [[float(outcome)] * turns for outcome, _, _, turns in rows],
        "tool_advantages": [[float(tool)] * turns for _, tool, _, turns in rows],
        "masks": [list(mask) for _, _, mask, _ in rows],
    }


def _episodes(group: _Group, reads: Sequence[str]) -> Iterator[tuple[int, Episode]]:
    for place, given in enumerate(group.episodes):
        if given.reward is None and "reward" in given.model_fields_set:
            continue
        if given.reward is None and "reward" in reads:
            raise TurncreditError(f"episodes.{place} has no reward")
        _match(given.turns, group)
        turns = []
        for k, turn in enumerate(given.turns):
            evidence = turn.model_dump(exclude={"tokens", "score", "calls", "answer"}, exclude_none=True)
            known = {"reward", *evidence} | (turn.model_fields_set & {"score"})  # a null score counts as given
            if turn.tokens is not None:
                known.add("tokens")
            if missing := [name for name in reads if name not in known]:
                raise TurncreditError(f"episodes.{place}.turns.{k} has no {missing[0]}, which this method needs")
            if turn.token_gaps is not None and (
                turn.tokens not in (None, _length(turn)) or len(set(map(len, turn.token_gaps))) > 1
            ):
                raise TurncreditError(
                    f"episodes.{place}.turns.{k} needs as many token_gaps as tokens, all of one length"
                )
            tokens = cast(list[int], range(_length(turn)))  # only their number is read
            turns.append(Turn(None, 0, [], tokens, [], score=turn.score, evidence=evidence))
        yield place, Episode(turns, given.reward or 0.0)


def _match(turns: Sequence[_Turn], group: _Group) -> None:
    """From the gold calls if there are any. Otherwise a turn's score stands for it."""
    rewards: Sequence[float | None] = [turn.score for turn in turns]
    if group.gold_calls is not None:
        if any(not turn.model_fields_set & {"calls", "answer", "match"} for turn in turns):
            raise TurncreditError("with gold_calls, each turn needs its calls or its answer")
        said = [[Call(call.name, call.arguments) for call in turn.calls] or turn.answer for turn in turns]
        rewards = turn_rewards(said, [Call(call.name, call.arguments) for call in group.gold_calls], group.gold_answer)
    for turn, reward in zip(turns, rewards, strict=True):
        turn.match = reward if turn.match is None else turn.match


def _length(turn: _Turn) -> int:
    if turn.token_gaps is not None:
        return len(turn.token_gaps)
    return 1 if turn.tokens is None else turn.tokens
