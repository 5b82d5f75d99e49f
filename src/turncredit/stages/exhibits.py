"""Chooses the episodes that a run's report shows, from those in its store."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from turncredit.credit.catalog import STAGED
from turncredit.episodes.forest import Group
from turncredit.errors import TurncreditError
from turncredit.evaluation.page.browser import Exhibit, Source
from turncredit.evaluation.page.tree import credit_of
from turncredit.stages.kept import kept_steps, worth_showing
from turncredit.stages.run import Record, Run, store_of
from turncredit.tracking.results import read_episodes
from turncredit.tracking.store import Store

GROUPS_A_STAGE = 12


def sources_of(run: Run, records: Mapping[str, Record], history: list[Record]) -> Iterator[Source]:
    first_is_a_step = bool(history) and run.config.method not in STAGED
    first = "score" if "score" in records else "rollout"
    if history:
        yield _training(run, history, first if first_is_a_step else None)
    stages = {first: "First batch"} if not first_is_a_step else {}
    for stage, name in (stages | {"diagnose": "Diagnosis", "verify": "Anchors"}).items():
        if stage in records:
            source = Source(name)
            groups = _read(run.store, stage, source)
            source.played, source.exhibits = sum(len(group.episodes) for group in groups), _some(groups)
            yield source
    yield _held_out(run, records)


def _training(run: Run, history: list[Record], first: str | None) -> Source:
    source, stores = Source("Training", sum(step["n"] for step in history)), [run.store, *map(store_of, run.resumes)]
    for step, name in kept_steps(len(history)).items():
        if store := next((each for each in stores if each.has(name)), None):
            source.exhibits += [Exhibit(group, step + 1) for group in _read(store, name, source)]
    if not source.exhibits:
        source.notes.append(f"This run kept no training episodes{' but its first batch' * bool(first)}.")
        source.exhibits = _some(_read(run.store, first, source), step=1) if first else []
    return source


def _held_out(run: Run, records: Mapping[str, Record]) -> Source:
    """A task's episodes before and after training make one group. Tasks whose outcome changed come first."""
    source = Source("Held-out")
    stages = {"before": "evaluate-baseline", "after": "evaluate-final"}
    stages = {name: stage for name, stage in stages.items() if stage in records}
    tasks: dict[str, Group] = {}
    for stage in stages.values():
        source.played += records[stage]["metrics"]["n"]
        for group in _read(run.store, stage, source):
            tasks.setdefault(group.task.key, replace(group, episodes=[])).episodes += group.episodes
    whole = [group for group in tasks.values() if len(group.episodes) == len(stages)]
    source.exhibits = [replace(each, names=list(stages)) for each in _some(whole)]
    return source


def _some(groups: list[Group], step: int | None = None) -> list[Exhibit]:
    return [Exhibit(group, step) for group in worth_showing(groups, GROUPS_A_STAGE, 0, _dull)]


def _dull(group: Group) -> bool:
    credited = any(credit_of(turn) for episode in group.episodes for turn in episode.turns)
    return not (credited or group.branches) and len({episode.success for episode in group.episodes}) < 2


def _read(store: Store, name: str, source: Source) -> list[Group]:
    """A file that is lost or damaged costs the report its episodes, and never fails a run."""
    try:
        return read_episodes(store, name).groups
    except TurncreditError as error:
        source.notes.append(f"Left out: {error}.")
        return []
