"""Samples the first batch, and stops a run that has nothing to learn from before it takes a training node."""

from pathlib import Path

from turncredit.envs.tasks import TaskStream
from turncredit.episodes.files import write_forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe, too_many_errors, tool_failure_note
from turncredit.stages.run import Record, Run


def rollout(run_uri: str, model: str) -> str:
    """Returns the batch."""
    run = Run.open(run_uri)
    return run.stage("rollout", lambda artifact: _sample(run, model, artifact))


def _sample(run: Run, model: str, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.progress import task_seed

    agent = Agent(model, run.config)
    forest = agent.sample(agent.trainer(), TaskStream(run.tasks("training"), task_seed(run, "grpo")), 0)
    metrics = describe(forest)
    if failure := too_many_errors(forest, run.config.rollout.max_error_share):
        raise TurncreditError(failure)
    useful = sum(not agent.credit(group).tied for group in forest.groups)
    if not useful:
        write_forest(forest, run.folder / "tied-episodes.jsonl.gz")
        raise TurncreditError(
            f"nothing to learn from: every advantage in the first batch is 0 (mean reward {metrics['reward']:.2f}; see "
            f"tied-episodes.jsonl.gz{tool_failure_note(forest)}). "
            "Add a warm start, or raise rollout.tasks, group_size or refill_rounds"
        )
    write_forest(forest, artifact / "episodes.jsonl.gz")
    run.tracker.log("rollout", 0, metrics)
    note = f"reward {metrics['reward']:.2f}, {useful} of {len(forest.groups)} groups to learn from"
    return {"metrics": metrics, "note": note + tool_failure_note(forest)}
