"""The RL loop: sample, credit, update, publish."""

from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.credit.catalog import SCORED
from turncredit.episodes.files import EPISODES, read_forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe, too_many_errors
from turncredit.sampling.sampler import SamplerError
from turncredit.stages.launch import launch
from turncredit.stages.run import Record, Run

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

    scored = run.store.has("score")
    with run.store.fetch("score" if scored else "rollout") as batch:
        first = read_forest(batch / EPISODES)
    position = run.record("rollout").get("position", len(first.groups))
    with Agent(run.start, run.config, "rl", team) as agent:
        if first.fingerprint == stored_fingerprint(run.start):
            first.fingerprint = agent.learner.fingerprint()
        with Progress(run, "grpo", agent.learner, run.config.train, position) as progress:
            try:
                bare = run.config.method in SCORED and not scored  # in a pipeline with no `score`
                stopped = _loop(agent, Feed(agent, progress.tasks, first, bare=bare), progress)
            except SamplerError:
                progress.save()
                raise
    save_model(run, agent.learner, artifact)
    record, last = progress.record(), progress.history[-1]
    note = f"{progress.step} steps, reward {last['reward']:.2f}" + ", out of time" * record["out_of_time"]
    if run.config.sampler.name != "local" or agent.staleness:
        worst = {
            key: max(step.get(key, 0) for step in progress.history) for key in ("mismatch", "probe_mismatch", "drift")
        }
        note += f", log-probability mismatch up to {max(worst['mismatch'], worst['probe_mismatch']):.2g}"
        note += f" and drift up to {worst['drift']:.2g}" if worst["drift"] else ""
    return record | {"stopped": stopped, "adapter": bool(agent.learner.model.adapted), "note": stopped or note}


def _loop(agent: "Agent", feed: "Feed", progress: "Progress") -> str | None:
    """Returns why it stopped, if errors stopped it."""
    for step in progress.steps(agent.config.train.max_hours):
        agent.serving.publish(step)
        forest = feed.take(step)
        metrics = describe(forest) | feed.metrics
        if stopped := too_many_errors(forest, agent.config.rollout.max_error_share):
            stopped = f"at step {step + 1}, {stopped}"
            progress.save()
            if metrics["errors"] == metrics["n"]:
                raise TurncreditError(stopped)
            return stopped
        progress.finish_step(metrics | agent.update(forest, step, progress.learning_rate), feed.position)
    return None
