"""Before any training: which method's credit comes nearest to each turn's true advantage on this task?"""

import time
from collections.abc import Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from turncredit.config import AdviseConfig, Config
from turncredit.credit.catalog import STAGED
from turncredit.credit.explain import explain
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Group, Turn
from turncredit.errors import TurncreditError
from turncredit.evaluation.advice import advice_table, rank
from turncredit.evaluation.metrics import check_errors
from turncredit.evaluation.truth import true_advantages
from turncredit.seeds import derive_seed
from turncredit.stages.candidates import BY_TURN, fitting, own_name, variant
from turncredit.stages.ending import end_with_file
from turncredit.stages.parts import make_method
from turncredit.stages.run import Record, Run

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent

ADVICE, _SETTINGS = "advice.json", ".advise"


def plan_advice(run: Run, settings: AdviseConfig) -> None:
    """`settings` may be other than the run began with. Advice that was given under others is then made again."""
    _methods(run, settings)  # so that nothing is refused after the warm start
    if settings != _settings(run):
        run.store.delete("advise")
        run.store.write(_SETTINGS, settings.model_dump_json().encode())


def _settings(run: Run) -> AdviseConfig:
    stored = run.store.read(_SETTINGS)
    return AdviseConfig.model_validate_json(stored) if stored else run.config.advise


def _methods(run: Run, settings: AdviseConfig) -> tuple[dict[str, Config], dict[str, str]]:
    config, training = run.config, run.task_set()
    if training.driver.environment.forking == "never":
        raise TurncreditError(f"advise forks episodes, and {config.env.name} cannot be forked")
    if staged := [name for name in settings.methods if name.partition("-over-")[0] in STAGED]:
        raise TurncreditError(f"advise.methods: {staged[0]} gives no advantage of its own to each turn")
    defaults = (*BY_TURN, *[own_name(config)] * (config.method not in STAGED))
    return fitting(config, training, {name: {} for name in settings.methods}, defaults, "advise.methods")


def advise(run: Run) -> Record:
    record = run.stage("advise", lambda artifact: _advise(run, artifact))
    end_with_file(run, "advise", ADVICE, {key: value for key, value in record.items() if key != "metrics"})
    return record


def _advise(run: Run, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent

    config, settings = run.config, _settings(run)
    methods, unfit = _methods(run, settings)
    seeds, pool = (derive_seed(config.seed, "advise", number) for number in count()), run.tasks_for("rl")
    tasks = TaskStream(pool, next(seeds)).take(min(settings.tasks, len(pool)))
    # This method both forks and scores, so an agent that is set up for it can serve any.
    with Agent(run.start, variant(config, "turnsight-over-tcpo")) as agent:
        forest = agent.play(tasks, config.rollout.group_size, next(seeds), config.rollout.temperature)
        check_errors(forest, config.rollout.max_error_share)
        groups, costs = forest.groups, {"episodes": agent.take_spent()["sampled_tokens"]}
        tried = {name: _try(agent, each, groups, next(seeds)) for name, each in methods.items()}
        truth = true_advantages(groups, lambda forks: agent.fork(forks, next(seeds)), settings.continuations)
        costs["continuations"] = agent.take_spent()["sampled_tokens"]
    turns = [[turn for episode in group.scored for turn in episode.turns if turn in truth] for group in groups]
    for turn, found in truth.items():
        turn.evidence |= {"truth": asdict(found), "credits": {name: own[turn] for name, (own, _) in tried.items()}}
    write_forest(forest, artifact / EPISODES)
    if not (spread := float(np.var([0, *(each.mean for each in truth.values())]))):
        raise TurncreditError("no turn changes the reward, so there is nothing to rank by; add a warm start, or tasks")
    credits = {name: [[own[turn] for turn in row] for row in turns] for name, (own, _) in tried.items()}
    rows = [row | tried[row["method"]][1] for row in rank([[truth[t].mean for t in row] for row in turns], credits)]
    ceiling = max(1 - float(np.mean([each.variance for each in truth.values()])) / spread, 0) ** 0.5
    note = f"{rows[0]['method']} agrees best, over {len(truth)} turns of {len(groups)} tasks"
    note += f"; perfect credit would score about {ceiling:.2f} or more"
    record = {"methods": rows, "left_out": unfit, "ceiling": ceiling, "sampled_tokens": costs}
    metrics = {f"{row['method']}/agreement": row["agreement"]["mean"] for row in rows}
    return record | {"table": advice_table(rows), "metrics": metrics, "note": note}


def _try(agent: "Agent", config: Config, groups: Sequence[Group], seed: int) -> tuple[dict[Turn, float], Record]:
    """Each turn's advantage, and what they cost. It leaves no evidence behind for the next method to find."""
    turns = [turn for group in groups for episode in group.scored for turn in episode.turns]
    before, began = [dict(turn.evidence) for turn in turns], time.monotonic()
    agent.method = make_method(config)
    agent.gather(groups, seed)
    explain([agent.credit(group) for group in groups])
    found = {turn: turn.evidence["credit"]["advantage"] for turn in turns}
    for turn, evidence in zip(turns, before, strict=True):
        turn.evidence = evidence
    for group in groups:
        group.branches.clear()
    return found, agent.take_spent() | {"seconds": time.monotonic() - began}
