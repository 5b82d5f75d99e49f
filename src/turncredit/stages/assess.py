"""`turncredit evaluate`: scores one model, outside any run."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from turncredit.config import Config
from turncredit.endpoint import Endpoint
from turncredit.envs.snapshot import family
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Forest, Task
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import check_errors
from turncredit.evaluation.scorecard import scorecard
from turncredit.sampling.remote import KEY_VARIABLE, Remote
from turncredit.seeds import derive_seed
from turncredit.stages.ancestry import among, marks_of, read_marks, task_marks, unseen
from turncredit.stages.datasets import HOLD_OUT_ALL, load_split, split_field
from turncredit.stages.parts import make_driver
from turncredit.tracking.store import to_json

FORMAT = 1
RESULT = "evaluation.json"


def assess(
    config: Config,
    url: str | None = None,
    samples: int = 1,
    every_task: bool = False,
    limit: int | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """With a `url`, the config's model is that endpoint's name for one."""
    if out:
        if (out / RESULT).exists() or (out / EPISODES).exists():
            raise TurncreditError(f"{out} already holds an evaluation or episodes; give --out another folder")
        out.mkdir(parents=True, exist_ok=True)
    env, driver, seed = config.env, make_driver(config.env), derive_seed(config.seed, "evaluate")
    if every_task:
        held_out = load_split(env, driver, HOLD_OUT_ALL)[1]
        offered = held_out.tasks
    else:
        training, held_out = load_split(env, driver, env.held_out)
        offered = held_out.tasks and unseen(held_out.tasks, marks_of([]), marks_of(training.tasks))
        limit = limit or config.evaluate.tasks
    if held_out.intake and any(held_out.intake.entries.values()):
        print(f"{held_out.intake}; turncredit doctor names each", file=sys.stderr)
    if not (tasks := offered[:limit]):
        raise TurncreditError("there are no tasks" if every_task else "no task is held out; use --all")
    # Greedy samples would all be the same.
    temperature = config.evaluate.temperature or (config.rollout.temperature if samples > 1 else 0.0)
    if url:
        remote = Remote(driver, Endpoint(url, config.model, KEY_VARIABLE), config)
        forest, model, trained = asyncio.run(remote.play(tasks, samples, seed, temperature)), config.model, None
    else:
        forest, model, trained = _play_here(config, tasks, samples, seed, temperature)
    check_errors(forest, 1)
    by, whole = split_field(env, driver), len(tasks) == len(offered)
    card = scorecard(forest, partial(family, by=by), driver.environment.family_metric if whole else None)
    about = {"model": model, "env": env.name, "data": env.data, "held_out": not every_task, "temperature": temperature}
    result = {"format": FORMAT, **about, "trained_on": trained, **card}
    if out:
        write_forest(forest, out / EPISODES)
        (out / RESULT).write_bytes(to_json(result))
    return result


def _play_here(
    config: Config, tasks: Sequence[Task], samples: int, seed: int, temperature: float
) -> tuple[Forest, str, int]:
    """Also returns what the model's name stood for, and how many of the tasks it is known to have trained on."""
    from turncredit.stages.agent import Agent
    from turncredit.stages.checks import check_cache, check_context
    from turncredit.training.hub import fetch_model, pin_model

    check_cache(config)
    with ExitStack() as stack:
        if config.model_is_registered:
            reference = stack.enter_context(tempfile.TemporaryDirectory())
            name = _download(config.model, Path(reference))
        else:
            name = reference = pin_model(config.model)
        folder = fetch_model(reference)
        check_context(config, folder)
        trained = int(among(task_marks(tasks), read_marks(folder)).any(axis=0).sum())
        with Agent(reference, config, gathers=False) as agent:
            return agent.play(tasks, samples, seed, temperature), name, trained


def _download(model: str, folder: Path) -> str:
    from turncredit.tracking import registry, tracker

    client = tracker.existing(os.environ.get("MLFLOW_TRACKING_URI"))
    with tracker.reaching(client):
        version = registry.resolve_version(client, model)
        registry.download(client, version, folder)
    return registry.uri_of(version)
