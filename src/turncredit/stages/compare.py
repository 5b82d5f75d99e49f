"""Reads finished runs and compares them. Those that differ only in their seed count as one method."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from turncredit.config import Config, differences
from turncredit.errors import TurncreditError
from turncredit.evaluation.comparison import COSTS, Trial, compare, comparison_table
from turncredit.evaluation.page.comparison import render_comparison
from turncredit.seeds import digest
from turncredit.stages.arms import read_plan
from turncredit.stages.ending import end_with_file
from turncredit.stages.run import FORMAT, Record, Run, reporting, store_of
from turncredit.tracking.events import emit
from turncredit.tracking.store import open_store

COMPARISON = "comparison"
AHEAD = ("rollout", "score", "diagnose", "audit", "verify", "anchor-sft")
_NO_BEARING = ("seed ", "mlflow.", "resume_from ", "cluster.", "study.", "advise.", "train.checkpoint_seconds ")


def compare_runs(uris: Sequence[str], baseline: str | None = None, target: float | None = None) -> Record:
    """A study's URI stands for its finished arms. The baseline is GRPO if that is among them, and else the first."""
    left_out: dict[str, str] = {}
    runs = list({run.uri: run for uri in uris for run in _runs(uri, left_out)}.values())
    if len(runs) < 2:
        raise TurncreditError(f"a comparison needs two finished runs, and has {len(runs)}")
    finals = {run.uri: _final(run) for run in runs}
    first, tasks = runs[0].uri, {run.uri: _tasks(run, finals[run.uri]) for run in runs}
    if stranger := next((uri for uri in tasks if tasks[uri] != tasks[first]), None):
        raise TurncreditError(f"{first} and {stranger} were evaluated on different tasks, so they cannot be compared")
    arms = _by_method(runs)
    baseline = baseline or ("grpo" if "grpo" in arms else next(iter(arms)))
    trials = {name: [_trial(run, finals[run.uri]) for run in own] for name, own in arms.items()}
    result = compare(trials, baseline, finals[first].get("families"), target)
    changed = {name: _changes(arms[baseline][0].config, own[0].config, "method ") for name, own in arms.items()}
    about = {"differences": {name: f"{'; '.join(each):.400}" for name, each in changed.items() if each}}
    return {"format": FORMAT, **result, **about, "left_out": left_out}


def conclude_study(run: Run) -> Record:
    """It is made afresh each time, since arms may have been added."""
    with reporting("compare"):
        result = compare_runs([run.uri])
        run.home.write(f"{COMPARISON}.html", page := render_comparison(result).encode())
        run.tracker.client.log_text(run.mlflow_run_id, page.decode(), f"{COMPARISON}.html")
        end_with_file(run, "compare", f"{COMPARISON}.json", result)
        emit("compare", state="done", note=(note := f"{len(result['arms'])} methods on {result['tasks']} tasks"))
    metrics = {f"{arm['name']}/success": arm["success"] for arm in result["arms"]}
    return {"metrics": metrics, "table": comparison_table(result), "note": note}


def _runs(uri: str, left_out: dict[str, str]) -> Iterator[Run]:
    home = open_store(uri)
    if not store_of(home.uri()).has("prepare"):
        raise TurncreditError(f"there is no run at {uri}")
    if not (plan := read_plan(home)):
        if not _finished(home.uri()):
            raise TurncreditError(f"the run at {uri} has not finished")
        if (run := Run.open(home.uri())).store.has("grpo") and run.record("grpo")["stopped"]:
            raise TurncreditError(f"errors stopped the run at {uri} before its end; resume it, or leave it out")
        yield run
        return
    left_out |= plan["left_out"]
    for folder in plan["arms"]:
        if _finished(arm := home.uri(f"arms/{folder}")):
            yield Run.open(arm)
        else:
            left_out[folder] = "it has not finished"


def _finished(uri: str) -> bool:
    store = store_of(uri)
    untrained = (
        store.has("evaluate-baseline") and store.has("diagnose") and not Run.open(uri).record("diagnose")["turn"]
    )
    return store.has("evaluate-final") or untrained


def _final(run: Run) -> Record:
    """An arm whose diagnosis found nothing to train ends as it began."""
    return run.record("evaluate-final" if run.store.has("evaluate-final") else "evaluate-baseline")


def _tasks(run: Run, final: Record) -> str:
    """Equal keys are not enough: a file's rows may have changed under them."""
    played = run.tasks("held_out")[: len(final["outcomes"])]
    return digest([run.config.env.name, final.get("families"), *(digest([each.key, each.content]) for each in played)])


def _changes(before: Config, after: Config, *ignored: str) -> list[str]:
    return [each for each in differences(before, after) if not each.startswith((*_NO_BEARING, *ignored))]


def _by_method(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Each set is named for its arm or its method, or where that would be two sets' name, for its first folder."""
    sets: list[list[Run]] = []
    for run in runs:
        alike = (own for own in sets if not _changes(own[0].config, run.config) and _name(own[0]) == _name(run))
        if own := next((own for own in alike if run.config.seed not in {each.config.seed for each in own}), None):
            own.append(run)
        else:  # a seed that is there already would count the same evidence twice
            sets.append([run])
    names = [_name(own[0]) for own in sets]
    for longer in (lambda run: Path(run.uri).name, lambda run: run.uri):
        uses = Counter(names)
        names = [longer(own[0]) if uses[name] > 1 else name for name, own in zip(names, sets, strict=True)]
    return {name: sorted(own, key=lambda run: run.config.seed) for name, own in zip(names, sets, strict=True)}


def _name(run: Run) -> str:
    return run.facts.get("arm") or run.config.method


def _trial(run: Run, final: Record) -> Trial:
    records = [run.record(stage) for stage in AHEAD if run.store.has(stage)]
    spent = [record.get("metrics", {}) | {"seconds": record["seconds"]} for record in records]
    ahead = {name: sum(each.get(name, 0) for each in spent) for name in COSTS}
    steps = run.record("grpo")["history"] if run.store.has("grpo") else []
    return Trial(run.config.seed, list(final["outcomes"].values()), steps, ahead)
