"""Pins the model, the tasks and the champion, or finds that there is nothing new to train on."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from turncredit.config import Config, differences
from turncredit.credit.catalog import SCORED
from turncredit.errors import TurncreditError
from turncredit.seeds import digest
from turncredit.stages.ancestry import marks_of, read_marks, unseen, write_marks
from turncredit.stages.checks import check_fit, check_gold, check_model, try_tasks
from turncredit.stages.datasets import TaskSet, load_sets
from turncredit.stages.expiry import check_unexpired
from turncredit.stages.goals import for_goal, plan_goal
from turncredit.stages.mirror import mirror
from turncredit.stages.parts import make_driver
from turncredit.stages.provenance import conditions, input_facts
from turncredit.stages.resume import earlier_run, earlier_sets, inherit, reopen_training
from turncredit.stages.rollout import TIED
from turncredit.stages.run import FORMAT, OWNER, Record, Run, reporting, store_of, write_record
from turncredit.stages.sources import with_code
from turncredit.stages.teachers import try_teachers
from turncredit.tracking import links
from turncredit.tracking.events import emit
from turncredit.tracking.store import Store, is_s3, open_store, to_json
from turncredit.training.hub import fetch_model, pin_model

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

INTAKE = "intake.json"


class _Unchanged(Exception):
    pass


@dataclass(frozen=True)
class _Models:
    start: str
    champion: str
    champion_version: str | None
    facts: dict[str, str]


def prepare(
    config: Config, out: str, job: str = "", image: str = "", trunk: tuple[Run, str] | None = None, goal: str = "train"
) -> Run | None:
    """None if the run is skipped. `job` is the pipeline run's id, and `image` the one that it trains in.

    For an arm of a study, `trunk` is the run whose tasks and warm start it takes, and the arm's name. `goal` is train,
    study or advise.
    """
    with reporting("prepare"):
        home, config = open_store(out), with_code(config)
        uri, store = home.uri(), store_of(home.uri())
        if is_s3(uri):
            from turncredit.tracking.s3 import check_prefix  # boto3 is slow to import

            check_prefix(uri)
        with store.lock("prepare"):
            config = for_goal(config, goal, uri)
            for each in filter(None, (uri, config.resume_from)):
                check_unexpired(each)
            try:
                if store.has("prepare"):
                    _reopen(Run.open(uri), config)
                else:
                    _pin(config, uri, job if links.in_pod() else "", image, trunk)
            except _Unchanged as reason:
                summary = {"format": FORMAT, "method": config.method, "status": "skipped", "reason": str(reason)}
                home.write("summary.json", to_json(summary))
                emit("prepare", state="done", note=str(reason))
                return None
            store.write(OWNER, job.encode())
            inherit(run := Run.open(uri))
            if not store.has("promote"):
                home.write("summary.json", None)  # an earlier attempt's failure
                mirror(run, "prepare")
        plan_goal(run, goal, config)
        emit("prepare", state="done", note=run.record("prepare")["note"])
    return run


def _reopen(run: Run, config: Config) -> None:
    """A run that errors stopped early goes on from its checkpoint. Its model so far stays in the registry."""
    # Traces change nothing that is learned, so they stay as the run began. The rest are read afresh each time.
    free = ("mlflow.traces ", "retrain.skip_unchanged ", "study.", "advise.")
    if changed := [each for each in differences(run.config, config) if not each.startswith(free)]:
        raise TurncreditError(
            f"{run.uri} holds a run with another config: {'; '.join(changed)}. "
            "Use another --out, with resume_from to keep its training"
        )
    if run.home.read(TIED) is not None:  # the batch is played again, in case its cause was mended
        if not run.store.has("score") and config.method in SCORED:
            run.store.delete("rollout")
        run.home.write(TIED, None)
    if run.store.has("promote") and run.record("promote")["summary"]["status"] == "stopped":
        reopen_training(run)


def _pin(config: Config, uri: str, job: str, image: str, trunk: tuple[Run, str] | None) -> None:
    started, store = time.monotonic(), store_of(uri)
    driver = make_driver(config.env)
    check_fit(config, driver)
    earlier = trunk[0] if trunk else earlier_run(config)
    sets = earlier_sets(earlier, config, driver) if earlier else load_sets(config, driver)
    check_gold(config, sets["training"])
    facts = input_facts(config, sets, image)
    model = None if earlier or config.model_is_registered or config.retrain.from_champion else pin_model(config.model)

    from turncredit.tracking import tracker  # slow to import, so after the quick checks

    client = tracker.connect(trunk[0].uri if trunk else uri)
    models = _earlier_models(earlier) if earlier else _pin_models(client, config, model, facts, store)
    folder = fetch_model(models.start)
    inherited, own, offered = read_marks(folder), marks_of(sets["training"].tasks), sets["held_out"].tasks
    sets["held_out"] = replace(sets["held_out"], tasks=unseen(offered, inherited, own))
    chat = check_model(config, folder)
    try_tasks(config, sets, chat)
    if not (earlier and earlier.store.has("verify") and earlier.config.anchor == config.anchor):
        try_teachers(config)

    facts |= models.facts | {"conditions": conditions(config, sets, facts["code"]), "tasks": store.uri("prepare")}
    facts |= {"store": uri, "kubeflow_run": job, "kubeflow_url": links.kubeflow_run(job)}
    if trunk:
        facts |= {"study": trunk[0].uri, "arm": trunk[1], "resumed_from": ""}
    datasets = {side: each.describe(side, store.uri("prepare")) for side, each in sets.items()}
    with store.publish("prepare") as artifact:
        for side, each in sets.items():
            each.tasks.write(artifact / f"{side}.jsonl")
        if intakes := {side: each.intake for side, each in sets.items() if each.intake and side != "held_out"}:
            (artifact / INTAKE).write_bytes(to_json({"format": FORMAT, **{k: v.entries for k, v in intakes.items()}}))
        write_marks(np.concatenate([inherited, own]), artifact)
        with tracker.reaching(client):
            parent = tracker.Tracker.start(client, uri, config, facts)
            parent.log_datasets(parent.run_id, datasets.values())
        facts["mlflow_experiment"] = parent.experiment_id
        run: Record = {"model": models.start, "champion": models.champion, "champion_version": models.champion_version}
        if earlier:
            warmed = earlier.start if earlier.store.has("sft") else earlier.warmed
            run |= {"resumes": [] if trunk else [earlier.uri, *earlier.resumes], "warmed": warmed}
        record: Record = {
            "config": config.model_dump(mode="json"),
            "run": run | {"mlflow_run_id": parent.run_id, "facts": facts, "datasets": datasets},
            "etags": {each.source: each.etags for each in sets.values() if each.etags},
            "metrics": {f"tasks/{side}": len(each.tasks) for side, each in sets.items()} | _intake_counts(sets),
            "note": _note(sets, len(offered), facts["parent"], chat.foreign_calls),
        }
        write_record(artifact, record | {"seconds": round(time.monotonic() - started, 1)})


def _pin_models(
    client: "MlflowClient", config: Config, model: str | None, inputs: Mapping[str, str], store: Store
) -> _Models:
    from turncredit.tracking import registry, tracker

    with tracker.reaching(client):
        holder = registry.find_version(client, config.mlflow.model_name, config.mlflow.alias)
        parent = holder if config.retrain.from_champion else None
        if config.model_is_registered and not parent:
            parent = registry.resolve_version(client, config.model)
        start, champion = (registry.uri_of(version) if version else "" for version in (parent, holder))
        # A run that follows the alias has the same inputs before and after it wins.
        follows = config.retrain.from_champion or (start and start == champion)
        name = digest([inputs, None if follows else start or model])
        if config.retrain.skip_unchanged and (
            tried := registry.tried(client, config.mlflow.model_name, name, champion)
        ):
            raise _Unchanged(f"the data, the config and the code are as they were for {tried}")
    model = _copy(client, parent, store) if parent else model or pin_model(config.model)
    base = registry.facts_of(parent).get("base", "") if parent else model
    facts = {"start": start or model, "parent": start, "base": base, "champion": champion, "inputs": name}
    version = str(holder.version) if holder else None
    return _Models(model, _copy(client, holder, store) if holder else model, version, facts)


def _earlier_models(run: Run) -> _Models:
    facts = {key: run.facts.get(key, "") for key in ("start", "parent", "base", "champion", "inputs")}
    return _Models(run.model, run.champion, run.champion_version, facts | {"resumed_from": run.uri})


def _copy(client: "MlflowClient", version: "ModelVersion", store: Store) -> str:
    """Into the run's store, so that no later stage needs MLflow to begin."""
    from turncredit.tracking.registry import download

    name = f"registry/{version.name}-{version.version}"
    if not store.has(name):
        with store.publish(name) as artifact:
            download(client, version, artifact)
    return pin_model(store.uri(name))


def _intake_counts(sets: Mapping[str, TaskSet]) -> dict[str, int]:
    intake = sets["training"].intake
    return {f"transcripts/{kind}": len(entries) for kind, entries in intake.entries.items()} if intake else {}


def _note(sets: Mapping[str, TaskSet], offered: int, parent: str, foreign_calls: bool) -> str:
    held_out = len(sets["held_out"].tasks)
    note = f"{len(sets['training'].tasks)} tasks to train on, {held_out} held out"
    if held_out < offered:
        note += (
            f"; {offered - held_out} more are left out, since this run or an ancestor trains on them under other keys"
        )
    for side, each in sets.items():
        if each.intake and side != "held_out":
            note += f"; {'from' if side == 'training' else f'{side} has'} {each.intake}"
            note += f" (artifacts/prepare/{INTAKE} names each)" * any(each.intake.entries.values())
    if parent:
        note += f"; it starts from {parent}"
    if foreign_calls:
        note += "; the model's own call syntax is not supported, so it is prompted to write JSON calls"
    return note
