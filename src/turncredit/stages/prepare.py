"""Checks everything that can be checked without a GPU, and pins the model, the tasks and the champion."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.config import Config, differences, load_config
from turncredit.envs.driver import Driver, EnvironmentFailure
from turncredit.envs.tasks import split, write_snapshot
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.stages.parts import make_driver, make_method
from turncredit.stages.run import Record, Run, read_record, running, store_of, write_record
from turncredit.tracking.events import emit
from turncredit.training.hub import context_limit, fetch_model, load_chat, load_tokenizer, pin_model

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

TRIAL_SECONDS = 10


def prepare(source: str, overrides: Sequence[str], out: str) -> str:
    """Returns the run's URI, which every other stage takes."""
    folder = Path(out).resolve()
    store = store_of(folder)
    with running(folder, "prepare"):
        config = load_config(source, overrides)
        if not store.has("prepare"):
            _pin(config, folder)
        elif changed := differences(Run.open(folder).config, config):
            raise TurncreditError(f"{out} holds a run with another config: {'; '.join(changed)}. Use another --out")
        Run.open(folder).reopen()
        emit("prepare", state="done", note=read_record(store.fetch("prepare"))["note"])
    return str(folder)


def _pin(config: Config, folder: Path) -> None:
    started = time.monotonic()
    driver = make_driver(config)
    _check_fit(config, driver)
    training, held_out = _load_tasks(config, driver)
    model = None if config.retraining else pin_model(config.model)

    from turncredit.tracking import tracker  # slow to import, so after the quick checks

    client = tracker.connect(folder)
    model = model or _fetch_version(client, tracker.resolve_version(client, config.model), folder)
    chat = _check_model(config, fetch_model(model))
    asyncio.run(_try_tasks(config, driver, chat, training + held_out))
    holder = tracker.find_version(client, config.mlflow.model_name, config.mlflow.alias)
    run: Record = {
        "model": model,
        "champion": _fetch_version(client, holder, folder) if holder else model,
        "champion_version": holder and str(holder.version),
    }
    with store_of(folder).publish("prepare") as artifact:
        write_snapshot(training, artifact / "training.jsonl")
        write_snapshot(held_out, artifact / "held_out.jsonl")
        settings = config.flat() | {"pinned_model": model}
        run["mlflow_run_id"] = tracker.start_run(client, folder, config.mlflow.experiment, folder.name, settings)
        note = f"{len(training)} tasks to train on, {len(held_out)} held out"
        if chat.foreign_calls:
            note += "; the model's own call syntax is not supported, so it is prompted to write JSON calls"
        seconds = round(time.monotonic() - started, 1)
        write_record(artifact, {"config": config.model_dump(mode="json"), "run": run, "note": note, "seconds": seconds})


def _check_fit(config: Config, driver: Driver) -> None:
    environment, needs = driver.environment, make_method(config).needs
    name = config.env.name
    if "fork" in needs and environment.forking == "never":
        raise TurncreditError(f"method {config.method} forks episodes, and {name} cannot be forked")
    if "turn_scores" in needs and not environment.provides("score"):
        raise TurncreditError(f"method {config.method} needs a score for each turn, and {name} has no score method")
    if config.sft.steps and not environment.provides("demonstrate"):
        raise TurncreditError(f"sft.steps is {config.sft.steps}, and {name} has no demonstrate method")
    if config.rollout.cache_tokens < config.rollout.max_context_tokens:
        raise TurncreditError("rollout.cache_tokens must be at least rollout.max_context_tokens")


def _load_tasks(config: Config, driver: Driver) -> tuple[list[Task], list[Task]]:
    data = Path(config.env.data).expanduser() if config.env.data else None
    if data and not data.exists():
        raise TurncreditError(f"env.data: there is no file {config.env.data}")
    training, held_out = split(driver.environment.tasks(data), config.env.held_out)
    if not (training and held_out):
        raise TurncreditError(
            f"{config.env.name} has {len(training)} tasks to train on and {len(held_out)} to hold out; "
            "add tasks, or change env.held_out"
        )
    return training, held_out


def _check_model(config: Config, folder: Path) -> Chat:
    limit = context_limit(folder)
    if limit and config.rollout.max_context_tokens > limit:
        raise TurncreditError(
            f"{config.model} can be trained on {limit} tokens at most; lower rollout.max_context_tokens"
        )
    return load_chat(folder, load_tokenizer(folder), config)


async def _try_tasks(config: Config, driver: Driver, chat: Chat, tasks: Sequence[Task]) -> None:
    """Starts as many tasks as time allows, so that a bad row is met while its file can still be corrected."""
    deadline = time.monotonic() + TRIAL_SECONDS
    for task in tasks:
        try:
            with driver.instance() as instance:
                length = len(chat.prompt(*await instance.open(task), []))
        except EnvironmentFailure as failure:
            raise TurncreditError(f"{config.env.name} cannot start task {task.key!r}: {failure}") from failure
        if length >= config.rollout.max_context_tokens:
            raise TurncreditError(f"task {task.key!r} starts with {length} tokens; raise rollout.max_context_tokens")
        if time.monotonic() > deadline or driver.environment.forking == "never":
            break


def _fetch_version(client: "MlflowClient", version: "ModelVersion", folder: Path) -> str:
    from turncredit.tracking.tracker import download

    store, name = store_of(folder), f"registry/{version.name}-{version.version}"
    if not store.has(name):
        with store.publish(name) as artifact:
            download(client, version, artifact)
    return pin_model(store.uri(name))
