"""The RL loop: sample, credit, update, publish."""

from pathlib import Path

from turncredit.episodes.files import read_forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe, too_many_errors
from turncredit.stages.run import Record, Run


def grpo(run_uri: str, model: str, first_batch: str) -> str:
    """Returns the trained model."""
    run = Run.open(run_uri)
    return run.stage("grpo", lambda artifact: _train(run, model, Path(first_batch), artifact)) + "/model"


def _train(run: Run, model: str, first_batch: Path, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.progress import Progress

    first = read_forest(first_batch / "episodes.jsonl.gz")
    agent = Agent(model, run.config)
    trainer = agent.trainer()
    progress = Progress(run, "grpo", trainer, run.config.train, position=len(first.groups))
    agent.sampler.publish(progress.step)
    stopped = None
    for step in progress.steps():
        forest = agent.sample(trainer, progress.tasks, step) if step else first
        metrics = describe(forest)
        if stopped := too_many_errors(forest, run.config.rollout.max_error_share):
            stopped = f"at step {step + 1}, {stopped}"
            progress.save()
            if metrics["errors"] == metrics["n"]:
                raise TurncreditError(stopped)
            break
        progress.finish_step(metrics | agent.update(trainer, forest, step, progress.learning_rate))
    agent.model.save(artifact / "model")
    note = stopped or f"{progress.step} steps, reward {progress.history[-1]['reward']:.2f}"
    return progress.record() | {"stopped": stopped, "note": note}
