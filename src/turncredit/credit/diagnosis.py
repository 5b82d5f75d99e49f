"""Critical-State RL's diagnosis: which candidate turns are worth training, and when that is clear."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from turncredit.credit.base import Floats
from turncredit.credit.critical_state import CriticalState
from turncredit.credit.intervals import Interval, bootstrap, confidence_sequence
from turncredit.credit.nested import Prefix

MISS = 0.05  # shared among the candidates
LEAK_SHARE = 0.25  # of V
FEWEST_PREFIXES = 6  # for any verdict
PREFIXES_A_LOOK = 2
GIVE_UP = math.log(0.05)  # Wald's lower boundary: it drops a turn whose V is `nested.TILT` at most once in 20
TIED_PREFIXES = 15  # if labels differed at 15% of prefixes, this many in a row would be tied under one time in ten
PASSES, TOO_FEW = "passes", "too few prefixes"
UNTRAINABLE, NO_HEADROOM, INSUFFICIENT = "not trainable", "no headroom", "label not sufficient"
# Given how many prefixes each candidate wants, the labels and returns at each. Too few means that it has run out.
Sample = Callable[[Mapping[str, int]], Mapping[str, Sequence[tuple[Floats, Floats]]]]


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: str
    prefixes: int
    early: bool = False  # whether sampling stopped before the budget, so that the intervals are confidence sequences
    trainability: Interval | None = None
    headroom: Interval | None = None
    leak: Interval | None = None  # None if the label is the return, or too few strata could be tested
    by_construction: bool = False
    skipped_strata: int = 0
    reward_variance: float = 0.0


@dataclass
class _Candidate:
    name: str
    method: CriticalState
    miss: float
    prefixes: list[Prefix] = field(default_factory=list)
    by_construction: bool = True
    exhausted: bool = False

    @property
    def left(self) -> int:
        return 0 if self.exhausted else self.method.prefixes - len(self.prefixes)

    def finding(self) -> Finding | None:
        """None while the verdict is not clear."""
        prefixes, early = self.prefixes, bool(self.left)
        if len(prefixes) < FEWEST_PREFIXES:
            return None if early else Finding(self.name, TOO_FEW, len(prefixes))
        interval = confidence_sequence if early else bootstrap
        v = interval([each.trainability for each in prefixes], self.miss)
        headroom = interval([each.headroom for each in prefixes], self.miss)
        leaks = [each.leak for each in prefixes if not (self.by_construction or math.isnan(each.leak))]
        leak = interval(leaks, self.miss) if len(leaks) >= FEWEST_PREFIXES else None
        if not (verdict := (self._early if early else self._final)(v, headroom, leak)):
            return None
        skipped = 0 if self.by_construction else sum(each.skipped_strata for each in prefixes)
        variance = sum(each.reward_variance for each in prefixes) / len(prefixes)
        return Finding(
            self.name, verdict, len(prefixes), early, v, headroom, leak, self.by_construction, skipped, variance
        )

    def _final(self, v: Interval, headroom: Interval, leak: Interval | None) -> str:
        if v.low <= 0:
            return UNTRAINABLE
        if headroom.mean <= self.method.min_headroom:
            return NO_HEADROOM
        return INSUFFICIENT if leak and leak.low > LEAK_SHARE * v.mean else PASSES

    def _early(self, v: Interval, headroom: Interval, leak: Interval | None) -> str | None:
        if v.low <= 0:
            tied = len(self.prefixes) >= TIED_PREFIXES and all(each.tied for each in self.prefixes)
            return UNTRAINABLE if tied or min(accumulate(each.evidence for each in self.prefixes)) <= GIVE_UP else None
        if headroom.low <= self.method.min_headroom:
            return None
        if leak and leak.low > LEAK_SHARE * v.high:
            return INSUFFICIENT
        return PASSES if self.by_construction or (leak and leak.high <= LEAK_SHARE * v.mean) else None


def diagnose(names: Sequence[str], sample: Sample, method: CriticalState) -> list[Finding]:
    candidates = {name: _Candidate(name, method, MISS / len(names)) for name in names}
    most = PREFIXES_A_LOOK if method.stop_early else method.prefixes
    while True:
        findings = {name: candidate.finding() for name, candidate in candidates.items()}
        open_ = {name for name, finding in findings.items() if not finding} | _rivals(findings)
        wanted = {name: min(most, each.left) for name, each in candidates.items() if name in open_ and each.left}
        if not wanted:
            return [finding for finding in findings.values() if finding]
        sampled = sample(wanted)
        for name, count in wanted.items():
            candidate = candidates[name]
            candidate.prefixes += [Prefix.of(*tables) for tables in sampled[name]]
            candidate.by_construction &= all((labels == returns).all() for labels, returns in sampled[name])
            candidate.exhausted = len(sampled[name]) < count


def chosen(findings: Sequence[Finding]) -> Finding | None:
    """Of those that pass, the one with the largest V."""
    passing = [each for each in findings if each.verdict == PASSES]
    return max(passing, key=lambda each: each.trainability.mean if each.trainability else 0, default=None)


def _rivals(findings: Mapping[str, Finding | None]) -> set[str]:
    """Those that pass, and may yet turn out to have the largest V, if there are several."""
    passing = {n: f.trainability for n, f in findings.items() if f and f.verdict == PASSES and f.trainability}
    floor = max((v.low for v in passing.values()), default=0)
    rivals = {name for name, v in passing.items() if v.high >= floor}
    return rivals if len(rivals) > 1 else set()
