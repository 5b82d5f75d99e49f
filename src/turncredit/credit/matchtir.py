"""MatchTIR: each call is rewarded by its likeness to the gold call that it is matched with."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic.dataclasses import dataclass

from turncredit.config import Share
from turncredit.credit.base import Channel, Method, Normalise, Policy, returns_to_go, within_turn
from turncredit.episodes.forest import Call, Episode, Group


def similarity(call: Call, gold: Call) -> float:
    if call.name != gold.name or call.invalid:
        return 0.0
    own, wanted = call.arguments.keys(), gold.arguments.keys()
    jaccard = len(own & wanted) / len(own | wanted) if own | wanted else 1.0
    equal = sum(call.arguments[name] == gold.arguments[name] for name in own & wanted)
    return (1 + jaccard + equal) / (2 + len(wanted))


def word_f1(answer: str, gold: str) -> float:
    own, wanted = (Counter(re.findall(r"\w+", text.casefold())) for text in (answer, gold))
    return 2 * (own & wanted).total() / max(own.total() + wanted.total(), 1)


def turn_rewards(turns: Sequence[Sequence[Call] | str], gold: Sequence[Call], answer: str | None) -> list[float]:
    """Each turn is its calls, or its answer. Of two equally good calls, the earlier gets the match."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    calls = [call for turn in turns if not isinstance(turn, str) for call in turn]
    table = np.array([[similarity(call, each) for each in gold] for call in calls]).reshape(len(calls), len(gold))
    rows, columns = linear_sum_assignment(table * (1 - 1e-9 * np.arange(len(calls)))[:, None], maximize=True)
    matched = np.zeros(len(calls))
    matched[rows] = table[rows, columns]
    rewards = iter(matched.tolist())
    return [
        word_f1(turn, answer or "") if isinstance(turn, str) else sum(next(rewards) for _ in turn) / len(turn)
        for turn in turns
    ]


@dataclass
class MatchTir(Method):
    discount: Share = 0.9

    needs = frozenset({"gold_calls"})
    reads, scores = ("match",), False

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:
        for group in groups:
            gold = policy.gold_calls(group.task) or [], policy.gold_answer(group.task)
            for episode in group.scored:
                said = [turn.calls or policy.answer(turn) for turn in episode.turns]
                for turn, reward in zip(episode.turns, turn_rewards(said, *gold), strict=True):
                    turn.evidence["match"] = reward

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        rewards = [[turn.evidence["match"] for turn in episode.turns] for episode in episodes]
        whole = normalise(np.round([sum(row) for row in rewards], 12))
        ahead = within_turn([returns_to_go(row, self.discount).round(12) for row in rewards], normalise)
        advantages = [((total + row) / 2).tolist() for total, row in zip(whole, ahead, strict=True)]
        return [Channel("turns", advantages, parts={"match": rewards})]
