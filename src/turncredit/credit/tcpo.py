"""TCPO (arXiv 2608.01667): turns a verifier's score at each turn into credit, by looking back, ahead and aside."""

from collections.abc import Sequence
from random import Random
from typing import Literal

import numpy as np
from pydantic.dataclasses import dataclass

from turncredit.config import Amount, Count, Share, Whole
from turncredit.credit.base import Channel, Floats, Method, Need, Normalise, Policy, padded, unpadded
from turncredit.episodes.forest import Episode, Fork, Group, Turn
from turncredit.errors import TurncreditError
from turncredit.seeds import derive_seed


@dataclass
class Tcpo(Method):
    """Each table is [episodes, turns], with NaN past an episode's end."""

    lenses: Literal["raw", "retrospective", "hindsight", "counterfactual"] = "counterfactual"  # and those before it
    targets: Literal["surprisal", "random", "all"] = "surprisal"
    budget: Whole = 5  # L, for each group
    alternatives: Count = 4  # M
    solved_at: Share = 1.0  # τ
    progress_weight: Amount = 1.0
    keep_weight: Amount = 0.1
    regression_weight: Amount = 1.0
    delay_weight: Amount = 0.5  # μ
    discount: Share = 0.9  # γ

    reads, scores = ("score",), False

    @property
    def needs(self) -> frozenset[Need]:  # type: ignore[override]
        forks = self.lenses == "counterfactual" and (self.budget or self.targets == "all")
        return frozenset({"turn_scores", "fork"} if forks else {"turn_scores"})

    def retrospective(self, scores: Floats) -> tuple[Floats, Floats]:
        """Also returns which turns are eligible: those that, before any success, made no progress."""
        best = np.maximum.accumulate(np.pad(scores, ((0, 0), (1, 0))), axis=1)[:, :-1]
        solved, progress = best >= self.solved_at, np.maximum(scores - best, 0)
        after_success = self.keep_weight * (scores == best) - self.regression_weight * np.maximum(best - scores, 0)
        return self.progress_weight * progress + solved * after_success, ~solved & (progress == 0)

    def hindsight(self, scores: Floats, eligible: Floats) -> Floats:
        """The best score from here on, less that of the other episodes which are eligible at this turn."""
        future = np.fmax.accumulate(scores[:, ::-1], axis=1)[:, ::-1]
        found = np.zeros_like(scores)
        for k in np.flatnonzero(eligible.sum(0) > 1):
            rows = np.flatnonzero(eligible[:, k])
            found[rows, k] = (future[rows, k, None] - future[rows, k]).sum(1) / (len(rows) - 1)
        return found

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        scores = _scores(episodes)
        retro, eligible = self.retrospective(scores)
        hind = self.hindsight(scores, eligible)
        counter = padded([list(map(_counterfactual, e.turns, row)) for e, row in zip(episodes, scores, strict=True)])
        informed = eligible & ~np.isnan(counter) & (self.lenses == "counterfactual")
        delay = np.where(informed, counter, hind) * (self.lenses != "retrospective")
        credit = scores if self.lenses == "raw" else retro + self.delay_weight * delay
        advantages = credit.copy()
        for k, column in enumerate(credit.T):
            reached = ~np.isnan(column)
            # Rounded, so that 0.3 - 0.1 and 0.5 - 0.3 tie.
            advantages[reached, k] = normalise(column[reached].round(12)) if reached.sum() > 1 else column[reached]
            advantages[:, k] *= self.discount**k
        tables = {"retrospective": retro, "eligible": eligible, "hindsight": hind, "counterfactual": counter}
        tables |= {"counterfactual_used": informed, "credit": credit}
        parts = {name: unpadded(episodes, table) for name, table in tables.items()}
        parts["alternatives_failed"] = [
            [t.evidence.get("alternatives_failed", np.nan) for t in e.turns] for e in episodes
        ]
        return [Channel("turns", unpadded(episodes, advantages), parts=parts)]

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:
        """Alternatives are scored at once, in a copy of the environment, and are never trained on."""
        forks = [fork for group in groups for fork in self._forks(group)] if "fork" in self.needs else []
        for fork, branches in zip(forks, await policy.fork(forks) if forks else [], strict=True):
            fork.group.branches += branches
            played = [each for each in branches if not each.error and len(each.turns) > fork.turn]
            scores = [_scores([each])[0, -1].item() for each in played]
            failed = 1 - len(played) / len(branches)
            fork.episode.turns[fork.turn].evidence |= {"alternative_scores": scores, "alternatives_failed": failed}

    def _forks(self, group: Group) -> list[Fork]:
        episodes = group.scored
        eligible = np.argwhere(self.retrospective(_scores(episodes))[1]).tolist() if episodes else []
        for row, k in eligible:
            episodes[row].turns[k].evidence["surprisal"] = _surprisal(episodes[row].turns[k])
        if self.targets == "random":
            Random(derive_seed(*(token for each in episodes for token in each.turns[0].tokens))).shuffle(eligible)
        else:
            eligible.sort(key=lambda place: -episodes[place[0]].turns[place[1]].evidence["surprisal"])
        chosen = eligible if self.targets == "all" else eligible[: self.budget]
        return [Fork(group, episodes[row], k, self.alternatives, turns=1, rewarded=False) for row, k in chosen]


def _scores(episodes: Sequence[Episode]) -> Floats:
    """A turn that the verifier passed over keeps the score before it."""
    rows = []
    for episode in episodes:
        row = [0.0]
        for turn in episode.turns:
            row.append(row[-1] if turn.score is None else turn.score)
        if wrong := [score for score in row if not 0 <= score <= 1]:
            raise TurncreditError(f"tcpo needs scores from 0 to 1, and a turn has {wrong[0]}")
        rows.append(row[1:])
    return padded(rows)


def _counterfactual(turn: Turn, score: float) -> float:
    """NaN where the alternatives say nothing."""
    others = turn.evidence.get("alternative_scores", [])
    return score - sum(others) / len(others) if any(other != score for other in others) else np.nan


def _surprisal(turn: Turn) -> float:
    return -sum(turn.logprobs) / max(len(turn.logprobs), 1)
