"""The warm start: supervised training on the environment's demonstrations."""

from pathlib import Path

from turncredit.credit import Channel, Credit
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import first_error
from turncredit.seeds import derive_seed
from turncredit.stages.run import Record, Run
from turncredit.tracking.events import emit


def sft(run_uri: str) -> str:
    """Returns the starting policy, which is the input model if there is no warm start."""
    run = Run.open(run_uri)
    if run.config.retraining or not run.config.sft.steps:
        emit("sft", state="done", note="skipped")
        return run.model
    return run.stage("sft", lambda artifact: _train(run, artifact)) + "/model"


def _train(run: Run, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.progress import Progress
    from turncredit.training.batch import build_batch

    config = run.config
    agent = Agent(run.model, config)
    trainer = agent.trainer(supervised=True)
    progress = Progress(run, "sft", trainer, config.sft)
    for step in progress.steps():
        tasks, seed = progress.tasks.take(config.sft.tasks), derive_seed(config.seed, "sft", step)
        forest = agent.play(tasks, config.sft.samples, seed, 1.0, demonstrate=True)
        episodes = list(forest.episodes())
        invalid = (call.invalid for episode in episodes for turn in episode.turns for call in turn.calls)
        if error := first_error(forest) or next(filter(None, invalid), None):
            raise TurncreditError(f"a demonstration failed: {error}")
        if any(episode.end == "context_full" for episode in episodes):
            raise TurncreditError("a demonstration is longer than rollout.max_context_tokens")
        # With an advantage of 1 everywhere, the policy gradient is the gradient of the log-likelihood.
        credit = Credit(episodes, [Channel("demonstration", [[1.0] * len(episode.turns) for episode in episodes])])
        progress.finish_step(trainer.update(build_batch([credit], "token"), progress.learning_rate))
    agent.model.save(artifact / "model")
    return progress.record() | {"note": f"{progress.step} steps, loss {progress.history[-1]['nll']:.3f}"}
