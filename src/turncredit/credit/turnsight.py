"""TurnSight (arXiv 2608.04007): the starting policy rescores each turn with hindsight, which scales its credit."""

import json
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator
from pydantic.dataclasses import dataclass

from turncredit.config import Count, Share
from turncredit.credit.base import Channel, Credit, Floats, Need, Normalise, Policy, by_episode, centre
from turncredit.credit.layered import Layered
from turncredit.episodes.forest import Episode, Group, Turn
from turncredit.errors import TurncreditError

DEPTHS = (1, 2, 3)
HEADING = "In hindsight, these are the calls that come next, and their results:"


def vote(gaps: ArrayLike) -> Floats:
    """δ* from [..., depths], shallowest first: the largest gap on the side that most depths take."""
    gaps = np.asarray(gaps, np.float64)
    lead = np.where(gaps >= 0, 1, -1).sum(-1)
    positive = np.where(lead == 0, gaps.sum(-1) >= 0, lead > 0)
    sizes = np.where((gaps >= 0) == positive[..., None], np.abs(gaps), -1)
    return np.take_along_axis(gaps, sizes.argmax(-1)[..., None], -1)[..., 0]


def standardise_by_token(values: Floats, tokens: Floats) -> Floats:
    """δ̂: z-scores over the whole group, in which each value counts once for each of its tokens."""
    if not tokens.any() or not np.ptp(values[tokens > 0]):
        return np.zeros_like(values)
    centred = values - np.average(values, weights=tokens)
    return np.asarray(centred / (np.sqrt(np.average(centred**2, weights=tokens)) + 1e-6))


def modulate(advantage: float | Floats, evidence: float | Floats, reach: float) -> Floats:
    """Ã, where `reach` is λ·ε_w. That is below 1, so the sign never changes."""
    return np.asarray(advantage * (1 + reach * np.tanh(np.sign(advantage) * evidence)))


def hindsight_block(turns: Sequence[Turn], characters: int) -> str:
    """Of the first turn and those after it. It holds no reasoning, and an answer's is empty."""
    lines = []
    for turn in turns if turns[0].calls else ():
        for call, result in zip(turn.calls, turn.observations, strict=False):
            spelt = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
            lines += [f"Call: {spelt[:characters]}", f"Result: {result.text[:characters]}"]
    return "\n".join([HEADING, *lines]) if lines else ""


def gold_block(answer: str | None) -> str:
    return f"The right answer is: {answer}"


def teacher_gaps(policy: Policy, turns: Sequence[Turn], blocks: Sequence[Sequence[str]]) -> list[Floats]:
    """δ [tokens, blocks] for each turn: the teacher's log-probabilities after each of its blocks, less the policy's."""
    asked = list(dict.fromkeys((turn, block) for turn, each in zip(turns, blocks, strict=True) for block in each))
    scores = policy.score([turn for turn, _ in asked], reference=True, asides=[block for _, block in asked])
    taught = dict(zip(asked, scores, strict=True))
    rows = zip(turns, blocks, policy.score(turns), strict=True)
    return [np.stack([taught[turn, block] - own for block in each], -1) for turn, each, own in rows]


@dataclass
class TurnSight(Layered):
    depths: Annotated[Sequence[Count], Field(min_length=1)] = DEPTHS
    strength: Share = 0.5  # λ
    bound: Share = 0.5  # ε_w
    level: Literal["turn", "token"] = "turn"
    group_normalise: bool = True
    gold_answer: bool = False
    result_characters: Count = 2000

    @model_validator(mode="after")
    def _keeps_signs(self) -> Self:
        if self.strength * self.bound >= 1:
            raise ValueError("strength times bound must be below 1, or an advantage could vanish")
        if self.base in ("turnsight", "rlsd"):
            raise ValueError("the base cannot have a teacher of its own")
        return self

    @property
    def own_needs(self) -> frozenset[Need]:  # type: ignore[override]
        return frozenset({"reference", "gold_answer"} if self.gold_answer else {"reference"})

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return *self.estimator.reads, *(("tokens", "hindsight_gaps") if self.level == "turn" else ("token_gaps",))

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:
        """A group whose advantages are all 0 is not scored, since nothing could change them."""
        await self.estimator.gather(groups, policy)
        turns, blocks = [], []
        for group in groups:
            if group.scored and not Credit(group.scored, self.estimator.assign(group.scored, centre)).tied:
                gold = [gold_block(policy.gold_answer(group.task))] if self.gold_answer else []
                for episode in group.scored:
                    for k, turn in enumerate(episode.turns):
                        ahead = (episode.turns[k : k + depth] for depth in sorted(set(self.depths)))
                        seen = (hindsight_block(each, self.result_characters) for each in ahead)
                        blocks.append(["\n".join(filter(None, [*gold, block])) for block in seen])
                        turns.append(turn)
        for turn, gaps in zip(turns, teacher_gaps(policy, turns, blocks), strict=True):
            turn.evidence["hindsight_gaps"] = (gaps.sum(0) / max(len(gaps), 1)).tolist()
            if self.level == "token":
                turn.evidence["token_gaps"] = gaps.tolist()

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        channels = self.estimator.assign(episodes, normalise)
        turns = [turn for episode in episodes for turn in episode.turns]
        field = "hindsight_gaps" if self.level == "turn" else "token_gaps"
        if not (turns and all(field in turn.evidence for turn in turns)):
            return channels
        # One row of depths for each turn, or for each token.
        gaps = [np.atleast_2d(np.array(turn.evidence[field] or [0.0], np.float64)) for turn in turns]
        if tuple(self.depths) != DEPTHS and any(each.any() and each.shape[1] != len(set(self.depths)) for each in gaps):
            raise TurncreditError(f"depths is {list(self.depths)}, so each turn needs just that many gaps")
        chosen = [vote(each) for each in gaps]
        weights = [np.full(len(each), len(turn.tokens) / len(each)) for turn, each in zip(turns, chosen, strict=True)]
        flat = np.concatenate(chosen)
        flat = standardise_by_token(flat, np.concatenate(weights)) if self.group_normalise else flat
        evidence = np.split(flat, np.cumsum(list(map(len, chosen)))[:-1])
        parts = {
            "gap": by_episode(episodes, map(np.mean, chosen)),
            "gap_z": by_episode(episodes, map(np.mean, evidence)),
            "depths_agree": by_episode(episodes, (np.mean(np.ptp(1 * (each >= 0), axis=-1) == 0) for each in gaps)),
        }

        def scaled(channel: Channel) -> Channel:
            before = [advantage for row in channel.advantages for advantage in row]
            each = (z if self.level == "token" else z[0] for z in evidence)
            after = [modulate(a, z, self.strength * self.bound) for a, z in zip(before, each, strict=True)]
            ratios = (
                np.abs(new).mean() / size if (size := np.abs(old).mean()) else np.nan
                for old, new in zip(before, after, strict=True)
            )
            shown = {**channel.parts, **parts, "multiplier": by_episode(episodes, ratios)}
            return Channel(channel.name, by_episode(episodes, after), channel.weight, shown)

        return list(map(scaled, channels))
