"""Scores recorded replies in an environment, with no model."""

import asyncio
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from turncredit.config import Config
from turncredit.envs.columns import FromJson, checked
from turncredit.envs.driver import Driver
from turncredit.envs.rows import read_rows
from turncredit.episodes.forest import Call, Task
from turncredit.errors import TurncreditError
from turncredit.sampling.episode import Recorded, play_recorded
from turncredit.sampling.loop import in_lanes
from turncredit.stages.datasets import load_all
from turncredit.stages.parts import make_driver

BATCH = 1024


class _Call(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: Any = Field(None, exclude=True)
    type: Any = Field(None, exclude=True)
    name: str
    arguments: Annotated[dict[str, Any], FromJson] = {}


class _Recording(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    task: str
    turns: Annotated[list[list[_Call] | str], FromJson]


def replay(config: Config, file: Path) -> Iterator[dict[str, Any]]:
    """A result for each row, in order. The whole file is checked before any tool is called."""
    if not file.exists():
        raise TurncreditError(f"there is no file {file}")
    recordings = [(where, checked(row, _Recording, where)) for where, row in read_rows(file)]
    driver = make_driver(config.env)
    tasks, wanted = load_all(config.env, driver).tasks, {row["task"] for _, row in recordings}
    places = {task.key: place for place, task in enumerate(tasks) if task.key in wanted}
    for where, row in recordings:
        if row["task"] not in places:
            raise TurncreditError(f"{where}: {config.env.name} has no task {row['task']!r}; one is {tasks[0].key!r}")
    rows = ((tasks[places[row["task"]]], row["turns"]) for _, row in recordings)
    with asyncio.Runner() as runner:
        while batch := list(islice(rows, BATCH)):
            yield from runner.run(
                in_lanes(lambda row: _score(driver, *row), batch, driver.lanes(config.rollout.concurrency))
            )


async def _score(driver: Driver, task: Task, turns: list[Any]) -> dict[str, Any]:
    replies: list[Recorded] = [turn if isinstance(turn, str) else [Call(**call) for call in turn] for turn in turns]
    episode = await play_recorded(driver, task, replies)
    result = {"task": task.key, "success": episode.success, "reward": episode.reward or 0.0}
    if episode.error:
        return result | {"reward": None, "error": episode.error}
    return result | {"metrics": episode.metrics}
