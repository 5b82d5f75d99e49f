"""The RL loop: sample, credit, update, publish."""

from pathlib import Path

from turncredit.episodes.files import EPISODES, read_forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe, too_many_errors
from turncredit.stages.run import Record, Run


def grpo(run: Run) -> Record:
    return run.stage("grpo", lambda artifact: _train(run, artifact))


def _train(run: Run, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.progress import Progress, save_model

    agent = Agent(run.start, run.config)
    trainer = agent.trainer()
    with run.store.fetch("rollout") as batch:
        first = read_forest(batch / EPISODES)
    position = run.record("rollout").get("position", len(first.groups))
    progress = Progress(run, "grpo", trainer, run.config.train, position)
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
    save_model(run, agent.model, artifact)
    note = stopped or f"{progress.step} steps, reward {progress.history[-1]['reward']:.2f}"
    return progress.record() | {"stopped": stopped, "adapter": bool(agent.model.adapted), "note": note}
