"""Finds the turn that Critical-State RL should train, on the frozen starting policy."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from turncredit.config import Config
from turncredit.credit import diagnosis
from turncredit.credit.base import Floats
from turncredit.credit.critical_state import CriticalState
from turncredit.credit.diagnosis import Finding
from turncredit.credit.intervals import Interval
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Episode, Forest, Group
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import check_errors
from turncredit.evaluation.paired import interval_text
from turncredit.sampling.nested import Place, reaches, sample_actions, sample_continuations
from turncredit.seeds import derive_seed
from turncredit.stages.parts import make_method
from turncredit.stages.run import FORMAT, Record, Run
from turncredit.tracking.results import read_episodes

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent

EPISODES_A_PREFIX = 8  # played in search of one, before a candidate counts as out of reach


def diagnose(run: Run) -> Record:
    """The record's `turn` is the one to train. If there is none, the run ends here."""
    record = run.stage("diagnose", lambda artifact: _diagnose(run, artifact))
    if not record["turn"]:
        from turncredit.stages.ending import ending  # these import this module
        from turncredit.stages.report import write_report

        summary = {"format": FORMAT, "method": run.config.method, "status": "skipped", "reason": record["note"]}
        summary |= summary_of(record) | {"mlflow_run_id": run.mlflow_run_id}
        with ending(run, "diagnose", summary):
            write_report(run, summary)
    return record


def summary_of(record: Record) -> Record:
    return {"diagnosis": {key: record[key] for key in ("turn", "note", "candidates", "table")}}


def with_turn(run: Run) -> Config:
    """The config to train with."""
    credit = run.config.credit
    options = credit.options | {"turn": run.record("diagnose")["turn"]}
    return run.config.model_copy(update={"credit": credit.model_copy(update={"options": options})})


def _diagnose(run: Run, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.progress import task_seed

    method = cast(CriticalState, make_method(run.config))
    episodes = read_episodes(run.store, "rollout").episodes()
    names = list(dict.fromkeys(name for episode in episodes for name in episode.candidates if name))
    if not names:
        raise TurncreditError(f"{run.config.env.name} named no candidate turn in the first batch")
    if method.fork_at and method.fork_at not in names:
        raise TurncreditError(
            f"credit.options.turn is {method.fork_at}, and the first batch has only {', '.join(names)}"
        )
    with Agent(run.start, run.config) as agent:
        tasks = TaskStream(run.tasks_for("rl"), task_seed(run, "diagnose"))
        sampler = NestedSampler(agent, tasks, method)
        findings = diagnosis.diagnose(names, sampler, method)
    write_forest(Forest(sampler.groups), artifact / EPISODES)
    best = diagnosis.chosen(findings)
    turn, used = method.fork_at or (best.name if best else None), sum(each.prefixes for each in findings)
    metrics = {
        "samples": used * method.actions * method.continuations,
        "budget_used": used / len(names) / method.prefixes,
        **agent.take_spent(),
    }
    for each in findings:
        intervals = {"trainability": each.trainability, "headroom": each.headroom, "leak": each.leak}
        metrics |= {f"{each.name}/{key}": interval.mean for key, interval in intervals.items() if interval}
    record = {"turn": turn, "candidates": list(map(_stored, findings)), "table": _table(findings, turn)}
    return record | {"metrics": metrics, "note": _note(findings, best, method.fork_at)}


class NestedSampler:
    """Each prefix is from an episode of its own, which serves every candidate that it reaches."""

    def __init__(self, agent: "Agent", tasks: TaskStream, method: CriticalState) -> None:
        self._agent, self._tasks, self._method = agent, tasks, method
        self._seeds = (derive_seed(agent.config.seed, "diagnose", number) for number in count())
        self._unused: defaultdict[str, deque[Group]] = defaultdict(deque)
        self.groups: list[Group] = []

    def __call__(self, wanted: Mapping[str, int]) -> dict[str, list[tuple[Floats, Floats]]]:
        found: dict[str, list[tuple[Floats, Floats]]] = {name: [] for name in wanted}
        while places := self._places({name: wanted[name] - len(found[name]) for name in wanted}):
            for (*_, name), rows in zip(places, self._nested(places), strict=True):
                if len(rows) > 1:
                    labels = np.array([[episode.label(name) for episode in row] for row in rows])
                    found[name].append((labels, np.array([[episode.reward for episode in row] for row in rows])))
        return found

    def _places(self, wanted: Mapping[str, int]) -> list[Place]:
        agent, most = self._agent, EPISODES_A_PREFIX * self._method.prefixes
        while len(self.groups) < most and any(len(self._unused[name]) < size for name, size in wanted.items()):
            tasks = self._tasks.take(max(*wanted.values(), EPISODES_A_PREFIX))
            for group in agent.play(tasks, 1, next(self._seeds), agent.config.rollout.temperature).groups:
                self.groups.append(group)
                for name in filter(None, set(group.episodes[0].candidates)):
                    self._unused[name].append(group)
        self._check()
        counts = {name: min(size, len(self._unused[name])) for name, size in wanted.items()}
        taken = [(self._unused[name].popleft(), name) for name, size in counts.items() for _ in range(size)]
        return [(group, group.episodes[0], name) for group, name in taken]

    def _nested(self, places: Sequence[Place]) -> list[list[list[Episode]]]:
        """[prefix][action][continuation]. An action is left out if any of its continuations failed."""
        agent, method = self._agent, self._method
        actions = agent.wait(sample_actions(agent.rollout, places, method.actions, next(self._seeds)))
        acted = []
        for (group, _, name), episodes in zip(places, actions, strict=True):
            group.branches += episodes[1:]
            acted.append([(group, each, name) for each in episodes if each.reward is not None and reaches(each, name)])
        flat = [place for own in acted for place in own]
        rows = agent.wait(sample_continuations(agent.rollout, flat, method.continuations, next(self._seeds)))
        for (group, *_), row in zip(flat, rows, strict=True):
            group.branches += row[1:]
        remaining = iter(rows)
        return [[r for r in islice(remaining, len(own)) if all(e.reward is not None for e in r)] for own in acted]

    def _check(self) -> None:
        """An outage must not pass for a turn that cannot be trained."""
        episodes = [episode for group in self.groups for episode in group.episodes + group.branches]
        played = Forest([Group(self.groups[0].task, episodes=episodes)])
        check_errors(played, self._agent.config.rollout.max_error_share)


def _stored(finding: Finding) -> Record:
    """JSON has no infinity."""
    return asdict(finding, dict_factory=lambda pairs: {k: None if v in (math.inf, -math.inf) else v for k, v in pairs})


def _note(findings: Sequence[Finding], best: Finding | None, forced: str | None) -> str:
    if forced:
        return f"training {forced}, as credit.options.turn says; the diagnosis chose {best.name if best else 'none'}"
    if best:
        return f"training {best.name}: of the turns that pass, its V is the largest, at {_cell(best.trainability)}"
    return (
        f"no turn is worth training, so nothing was trained ({'; '.join(f'{f.name}: {f.verdict}' for f in findings)})"
    )


def _table(findings: Sequence[Finding], turn: str | None) -> list[list[str]]:
    rows = [["Turn", "Verdict", "Trainability V", "Headroom", "V within a label", "Reward variance", "Prefixes"]]
    for each in findings:
        leak = (
            "0, as the label is the return"
            if each.by_construction
            else f"{_cell(each.leak)}; {each.skipped_strata} skipped"
        )
        verdict, prefixes = each.verdict + ", trained" * (each.name == turn), f"{each.prefixes}{', early' * each.early}"
        measured = [_cell(each.trainability), _cell(each.headroom), leak, f"{each.reward_variance:.3f}"]
        rows.append([each.name, verdict, *(measured if each.trainability else [""] * 4), prefixes])
    return rows


def _cell(interval: Interval | None) -> str:
    return interval_text(asdict(interval), ".3f") if interval else "untested"
