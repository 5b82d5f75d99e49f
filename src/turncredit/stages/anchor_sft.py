"""Supervised training on the anchors alone, each after the history that it was written for."""

from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.config import SftConfig
from turncredit.credit import Channel, Credit
from turncredit.episodes.forest import Episode, Task
from turncredit.stages.launch import launch
from turncredit.stages.run import Record, Run
from turncredit.tracking.results import read_episodes

if TYPE_CHECKING:
    from turncredit.stages.team import Team


def anchor_sft(run: Run) -> Record:
    if not run.has_anchors:
        return {"note": "there is no anchor to train on"}
    return launch(run, "anchor-sft", "sft", train)


def train(run: Run, team: "Team", artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.progress import Progress, save_model
    from turncredit.training.batch import build_batch

    groups = read_episodes(run.store, "verify").groups
    settings = run.config.anchor
    size = min(settings.batch, len(groups))
    plan = SftConfig(steps=ceil(settings.epochs * len(groups) / size), learning_rate=settings.learning_rate)
    places = [Task(str(place), stratum=group.task.stratum) for place, group in enumerate(groups)]
    with (
        Agent(run.start, run.config, "sft", team) as agent,
        Progress(run, "anchor-sft", agent.learner, plan, tasks=places) as progress,
    ):
        for _ in progress.steps():
            anchors = [Episode(groups[int(place.key)].episodes[0].turns[-1:]) for place in progress.tasks.take(size)]
            batch = build_batch([Credit(anchors, [Channel("anchor", [[1.0]] * size)])], "token")
            progress.finish_step(agent.learner.update(batch, progress.learning_rate), progress.tasks.position)
    save_model(run, agent.learner, artifact)
    note = f"{progress.step} steps on {len(groups)} anchors, loss {progress.history[-1]['nll']:.3f}"
    return progress.record() | {"note": note}
