"""The warm start: supervised training on recorded conversations, or on the environment's demonstrations."""

from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.credentials import quoted
from turncredit.credit import Channel, Credit
from turncredit.episodes.forest import Forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import first_error
from turncredit.seeds import derive_seed
from turncredit.stages.conversations import imitation, tools_of
from turncredit.stages.launch import launch
from turncredit.stages.parts import make_driver
from turncredit.stages.run import Record, Run

if TYPE_CHECKING:
    from turncredit.stages.team import Team


def sft(run: Run) -> Record:
    if not run.warm_start:
        return {"note": "there is no warm start"}
    return launch(run, "sft", "sft", train)


def train(run: Run, team: "Team", artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.progress import Progress, save_model
    from turncredit.training.batch import build_batch

    config = run.config
    tools = tools_of(make_driver(config.env), run.tasks("training")[0]) if config.imitates_conversations else []
    with (
        Agent(run.model, config, "sft", team) as agent,
        Progress(run, "sft", agent.learner, config.sft, tasks=run.tasks_for("sft")) as progress,
    ):
        for step in progress.steps():
            tasks, seed = progress.tasks.take(config.sft.tasks), derive_seed(config.seed, "sft", step)
            if config.imitates_conversations:
                credit = imitation(tasks, agent.chat, tools, config.rollout.max_context_tokens)
                if credit.tied:
                    raise TurncreditError(f"no reply of step {step + 1} ends within rollout.max_context_tokens")
                cut = {"cut_conversations": sum(episode.end == "context_full" for episode in credit.episodes)}
            else:
                credit, cut = _imitation(agent.play(tasks, config.sft.samples, seed, 1.0, demonstrate=True)), {}
            metrics = agent.learner.update(build_batch([credit], "token"), progress.learning_rate)
            progress.finish_step(metrics | cut, progress.tasks.position)
    save_model(run, agent.learner, artifact)
    return progress.record() | {"note": f"{progress.step} steps, loss {progress.history[-1]['nll']:.3f}"}


def _imitation(forest: Forest) -> Credit:
    """With an advantage of 1 everywhere, the policy gradient is the gradient of the log-likelihood."""
    episodes = list(forest.episodes())
    invalid = (call.invalid for episode in episodes for turn in episode.turns for call in turn.calls)
    if error := first_error(forest) or next(filter(None, invalid), None):
        raise TurncreditError(f"a demonstration failed: {quoted(error)}")
    if any(episode.end == "context_full" for episode in episodes):
        raise TurncreditError("a demonstration is longer than rollout.max_context_tokens")
    return Credit(episodes, [Channel("demonstration", [[1.0] * len(episode.turns) for episode in episodes])])
