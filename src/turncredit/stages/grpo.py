"""The RL loop: sample, credit, update, publish."""

from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.credit.catalog import SCORED, STAGED
from turncredit.episodes.forest import Forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe, too_many_errors
from turncredit.sampling.sampler import SamplerError
from turncredit.stages.audit import new_tools
from turncredit.stages.diagnose import with_turn
from turncredit.stages.kept import Keeper
from turncredit.stages.launch import launch
from turncredit.stages.run import Record, Run
from turncredit.tracking.results import read_episodes

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent
    from turncredit.stages.feed import Feed
    from turncredit.stages.progress import Progress
    from turncredit.stages.team import Team


def grpo(run: Run) -> Record:
    return launch(run, "grpo", "rl", train)


def train(run: Run, team: "Team", artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.feed import Feed
    from turncredit.stages.progress import Progress, save_model
    from turncredit.stages.serving import stored_fingerprint

    config = with_turn(run) if run.config.method == "critical-state" else run.config
    first, position = _first_batch(run)
    with Agent(run.anchored, config, "rl", team) as agent:
        if first and first.fingerprint == stored_fingerprint(run.start):
            first.fingerprint = agent.learner.fingerprint()
        with Progress(run, "grpo", agent.learner, config.train, position) as progress, Keeper(run.store) as keeper:
            try:
                bare = config.method in SCORED and not run.store.has("score")  # in a pipeline without that stage
                feed = Feed(agent, progress.tasks, first, bare=bare)
                stopped = _loop(agent, feed, progress, keeper, new_tools(run))
            except SamplerError:
                progress.save()
                raise
    save_model(run, agent.learner, artifact)
    record, history = progress.record(), progress.history
    note = f"{progress.step} steps" + (f", reward {history[-1]['reward']:.2f}" if history else "")
    note += ", out of time" * record["out_of_time"]
    if history and (config.sampler.name != "local" or agent.staleness):
        worst = {key: max(step.get(key, 0) for step in history) for key in ("mismatch", "probe_mismatch", "drift")}
        note += f", log-probability mismatch up to {max(worst['mismatch'], worst['probe_mismatch']):.2g}"
        note += f" and drift up to {worst['drift']:.2g}" if worst["drift"] else ""
    return record | {"stopped": stopped, "adapter": bool(agent.learner.model.adapted), "note": stopped or note}


def _first_batch(run: Run) -> tuple[Forest | None, int]:
    """Also where the tasks go on after it."""
    if run.config.method in STAGED:
        return None, run.record("rollout")["position"]
    first = read_episodes(run.store, "score" if run.store.has("score") else "rollout")
    return first, run.record("rollout").get("position", len(first.groups))


def _loop(agent: "Agent", feed: "Feed", progress: "Progress", keeper: Keeper, watched: list[str]) -> str | None:
    """Returns why it stopped, if errors stopped it."""
    for step in progress.steps(agent.config.train.max_hours):
        agent.serving.publish(step)
        forest = feed.take(step)
        metrics = describe(forest, watched) | feed.metrics
        if stopped := too_many_errors(forest, agent.config.rollout.max_error_share):
            stopped = f"at step {step + 1}, {stopped}"
            progress.save()
            if metrics["errors"] == metrics["n"] or not step:
                raise TurncreditError(stopped)
            return stopped
        metrics |= agent.update(forest, step, progress.learning_rate)
        keeper.offer(step, forest, agent.credit)
        progress.finish_step(metrics, feed.position)
    return None
