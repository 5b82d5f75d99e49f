"""TACO (arXiv 2606.30251): asks for the answer before and after the tools, and credits the calls with the change."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from pydantic.dataclasses import dataclass

from turncredit.config import Amount, Count
from turncredit.credit.base import Channel, Floats, Method, Normalise, Policy
from turncredit.episodes.answers import FOOTER, HEADER, tagged
from turncredit.episodes.forest import Episode, Fork, Group, Ints

Mask = tuple[int, int, int]  # over T1, C and T2


@dataclass
class Taco(Method):
    """An episode is T1, then C from its first call to the end of its last, then T2. Its first turn has the evidence."""

    tool_weight: Amount = 0.15
    format_weight: Amount = 0.5
    outcome: Literal["answer", "reward"] = "answer"
    probes: Literal["difference", "sum"] = "difference"
    gate: bool = True
    routing: bool = True
    redundant_answer: bool = True  # whether T2 is credited where Δ = 0, as in the paper's algorithm
    probe_tokens: Count = 64

    needs, scores = frozenset({"fork"}), False

    def delta(self, episode: Episode) -> float:
        """NaN for an episode that made no call, or whose probe failed."""
        before, after = _probed(episode)
        return after + before if self.probes == "sum" else after - before

    def mask(self, delta: float) -> Mask:
        if not self.routing or np.isnan(delta) or delta > 0:
            return 1, 1, 1
        return (0, 1, 1) if delta < 0 else (1, 0, int(self.redundant_answer))

    def advantages(self, episodes: Sequence[Episode], normalise: Normalise) -> tuple[Floats, Floats, list[Mask]]:
        """A1, g·A2 and m, for each episode."""
        deltas = np.array(list(map(self.delta, episodes)))
        tool, called = np.zeros(len(episodes)), ~np.isnan(deltas)
        tool[called] = normalise(deltas[called])
        if self.gate:
            tool[deltas < 0] = 0
        scores = [_evidence(episode).get("outcome_score", episode.reward) for episode in episodes]
        return normalise(np.array(scores)), tool, list(map(self.mask, deltas))

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        outcome, tool, masks = self.advantages(episodes, normalise)
        routed = [
            [advantage * np.array(mask)[parts] for parts in segments(episode)]
            for episode, advantage, mask in zip(episodes, outcome, masks, strict=True)
        ]
        gated = [[advantage] * len(each.turns) for each, advantage in zip(episodes, tool.tolist(), strict=True)]
        change = np.diff(list(map(_probed, episodes))).flatten()
        shown = {"useful": change > 0, "redundant": change == 0, "misleading": change < 0, "delta": change}
        shown = {name: np.where(np.isnan(change), np.nan, values) for name, values in shown.items()}
        shown["probes_failed"] = np.array([_evidence(each).get("probes_failed", np.nan) for each in episodes])
        parts = {name: list(map(_at_first_turn, episodes, values)) for name, values in shown.items()}
        return [Channel("outcome", routed, parts=parts), Channel("tool", gated, self.tool_weight)]

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:
        """Each probe's answer is judged in a copy of the environment. Episodes that agree up to a probe share it."""
        forks: dict[Any, Fork] = {}
        asked: list[tuple[Episode, list[Any]]] = []
        for group in groups:
            for episode in group.scored:
                if self.outcome == "answer":
                    _evidence(episode)["outcome_score"] = self._outcome_score(episode, policy)
                if own := [(_identity(fork), fork) for fork in self._forks(group, episode, policy)]:
                    for key, fork in own:
                        forks.setdefault(key, fork)
                    asked.append((episode, [key for key, _ in own]))
        found: dict[Any, tuple[int, str] | None] = {}
        played = await policy.fork([*forks.values()]) if forks else []
        for (key, fork), (probe,) in zip(forks.items(), played, strict=True):
            fork.group.branches.append(probe)
            replied = probe.reward is not None and len(probe.turns) > fork.turn
            found[key] = (_grade(probe, policy), tagged(policy.answer(probe.turns[-1]))) if replied else None
        for episode, keys in asked:
            before, after = map(found.get, keys)
            _evidence(episode)["probes_failed"] = float(not (before and after))
            if before and after:
                _evidence(episode).update(probe_before=before[0], probe_after=after[0], probed=[before[1], after[1]])

    def _forks(self, group: Group, episode: Episode, policy: Policy) -> Iterator[Fork]:
        calling = [k for k, turn in enumerate(episode.turns) if turn.calls]
        for k in (calling[0], calling[-1] + 1) if calling else ():
            probe = Fork(
                group, episode, k, turns=1, greedy=True, origin="probe", max_tokens=self.probe_tokens, through=FOOTER
            )
            yield policy.answering(probe, HEADER)

    def _outcome_score(self, episode: Episode, policy: Policy) -> float:
        answer = policy.answer(episode.turns[-1])
        formed = answer.count(HEADER) == answer.count(FOOTER) == 1 and answer.endswith(FOOTER) and tagged(answer)
        valid = not any(call.invalid for turn in episode.turns for call in turn.calls)
        return _grade(episode, policy) + self.format_weight * bool(formed and valid and episode.end == "finished")


def segments(episode: Episode) -> Iterator[Ints]:
    """For each turn, whether each token is in T1 (0), C (1) or T2 (2). With no call, all are in T1."""
    calling = [k for k, turn in enumerate(episode.turns) if turn.calls]
    for k, turn in enumerate(episode.turns):
        if not calling or k < calling[0]:
            yield np.zeros(len(turn.tokens), int)
        elif k == calling[0]:
            yield np.maximum.accumulate(turn.mask("call")).astype(int)
        else:
            yield np.full(len(turn.tokens), 1 if k <= calling[-1] else 2)


def _grade(episode: Episode, policy: Policy) -> int:
    """r: +1 if the last reply is right, -1 if it is wrong, and 0 if it holds no answer to judge."""
    last = episode.turns[-1]
    answer = policy.answer(last)
    whole = not last.calls and (last.stop == "stop" or FOOTER in answer.rpartition(HEADER)[2])
    return 1 if episode.success else -1 if whole and HEADER in answer and tagged(answer) else 0


def _identity(fork: Fork) -> Any:
    turns = fork.episode.turns
    history = tuple((tuple(turn.reply), tuple(turn.observations)) for turn in turns[: fork.turn])
    return fork.group, history, tuple(turns[fork.turn].reply[: fork.keep] if fork.keep else ()), fork.prefill


def _at_first_turn(episode: Episode, value: float) -> list[float]:
    return [np.nan if k else value for k in range(len(episode.turns))]


def _evidence(episode: Episode) -> dict[str, Any]:
    return episode.turns[0].evidence if episode.turns else {}


def _probed(episode: Episode) -> tuple[float, float]:
    return _evidence(episode).get("probe_before", np.nan), _evidence(episode).get("probe_after", np.nan)
