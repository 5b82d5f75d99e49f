"""A proposed anchor, how far it got, and the funnel that sums them up."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from turncredit.episodes.files import read_stored, reading
from turncredit.episodes.forest import Call

FORMAT = 1
PROPOSALS = "proposals.json"
STEPS = ("failures", "proposals", "valid", "solved", "attributed")


class Rejection(Exception):
    """The reason is one of a few fixed phrases, which MLflow may see. The detail may quote an episode."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass
class Proposal:
    """One teacher's attempt at one failed episode of the first batch."""

    group: int
    episode: int
    teacher: str
    round: int = 0  # from 1
    why: str = ""
    thought: str = ""
    calls: list[Call] = field(default_factory=list)
    answer: str = ""
    reached: str = "failures"  # the last of `STEPS` that it passed
    rejection: str | None = None
    detail: str = ""
    resumed: dict[str, list[int]] = field(default_factory=dict)  # "with" and "without" it: successes, and tries

    @contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except Rejection as rejection:
            self.rejection, self.detail = rejection.reason, rejection.detail


def alive(proposals: Sequence[Proposal]) -> list[Proposal]:
    return [each for each in proposals if not each.rejection]


def funnel(proposals: Sequence[Proposal], steps: Sequence[str]) -> dict[str, Any]:
    """`steps` are those that have been taken. With several teachers, one failure can lead to several proposals."""
    counts = {step: sum(STEPS.index(each.reached) >= STEPS.index(step) for each in proposals) for step in steps}
    counts["failures"] = len({(each.group, each.episode) for each in proposals})
    lost = Counter((STEPS[STEPS.index(each.reached) + 1], each.rejection) for each in proposals if each.rejection)
    reasons = {step: {why: n for (at, why), n in lost.most_common() if at == step} for step in STEPS[1:]}
    table = [["Step", "Count", "Rejected on the way"]]
    for step in (step for step in STEPS if step in counts or reasons[step]):
        rejected = "; ".join(f"{why}: {count}" for why, count in reasons.get(step, {}).items())
        table.append([step, str(counts.get(step, "")), rejected])
    return {"funnel": counts, "rejections": {step: each for step, each in reasons.items() if each}, "table": table}


def write_proposals(proposals: Sequence[Proposal], folder: Path) -> None:
    (folder / PROPOSALS).write_text(json.dumps({"format": FORMAT, "proposals": list(map(asdict, proposals))}, indent=1))


def read_proposals(folder: Path) -> list[Proposal]:
    with reading(path := folder / PROPOSALS):
        stored = read_stored(path, path.read_bytes(), FORMAT)["proposals"]
        return [Proposal(**each | {"calls": [Call(**call) for call in each["calls"]]}) for each in stored]
