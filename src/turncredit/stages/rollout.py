"""Samples the first batch, and stops a run that has nothing to learn from before it takes a training node."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.credit.catalog import SCORED, STAGED
from turncredit.credit.explain import explain
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Forest, Fork
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import SPENT, describe, too_many_errors, tool_failure_note
from turncredit.sampling.shard import Shard
from turncredit.stages.run import Record, Run
from turncredit.stages.shards import merge, play_shard, shard_records

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent

TIED = "tied-episodes.jsonl.gz"
TRIAL_REPLAYS = 16


def rollout_shard(run: Run, shard: Shard) -> Record:
    return play_shard(run, "rollout", shard, lambda artifact: _sample(run, shard, artifact))


def rollout(run: Run, shards: Sequence[str]) -> Record:
    return run.stage("rollout", lambda artifact: _merge(run, shards, artifact))


def _sample(run: Run, shard: Shard, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent
    from turncredit.stages.feed import Feed
    from turncredit.stages.progress import task_seed

    gathers = run.config.method not in SCORED + STAGED  # or else the next stage judges the batch
    config = run.config.model_copy(update={"rollout": run.config.first_batch})
    with Agent(run.start, config, sharers=shard.count, gathers=gathers) as agent:
        feed = Feed(agent, TaskStream(run.tasks_for("rl"), task_seed(run, "grpo")), shard=shard)
        forest = feed.take(0, gathers)
        if "replay" in agent.method.needs:
            _ready_for_replay(agent, forest)
    credits = [agent.credit(group) for group in forest.groups if gathers]
    explain(credits)
    write_forest(forest, artifact / EPISODES)
    useful = sum(not credit.tied for credit in credits)
    metrics = {"groups": len(forest.groups), "useful": useful} | agent.take_spent()
    return {"metrics": metrics, "note": f"{len(forest.groups)} groups"}


def _ready_for_replay(agent: "Agent", forest: Forest) -> None:
    """Notes each reply's answer for a stage with no tokenizer, and tries a replay before any teacher is paid."""
    played = [(group, episode) for group in forest.groups for episode in group.scored]
    for turn in (turn for _, episode in played for turn in episode.turns):
        turn.evidence["answer"] = agent.chat.answer(turn)
    forks = [
        Fork(group, episode, len(episode.turns) - 1, turns=1, rewarded=False, reply=episode.turns[-1].reply)
        for group, episode in played[:TRIAL_REPLAYS]
    ]
    agent.fork(forks, 0)


def _merge(run: Run, shards: Sequence[str], artifact: Path) -> Record:
    records = shard_records(run, "rollout", shards)
    forest, position = merge(run, "rollout", shards, EPISODES)
    write_forest(forest, artifact / EPISODES)
    metrics, useful = describe(forest), sum(record["metrics"]["useful"] for record in records)
    metrics |= {name: sum(record["metrics"].get(name, 0) for record in records) for name in SPENT}
    failure = too_many_errors(forest, run.config.rollout.max_error_share)
    judged = run.config.method not in SCORED + STAGED
    if judged and not (failure or useful):
        failure = nothing_to_learn(run, forest, artifact / EPISODES)
    if failure:
        run.store.delete("shards/rollout")  # so that a resumed run plays them again
        raise TurncreditError(failure)
    note = f"reward {metrics['reward']:.2f}" + f", {useful} of {len(forest.groups)} groups to learn from" * judged
    seconds = sum(record["seconds"] for record in records)
    return {"metrics": metrics, "position": position, "seconds": seconds, "note": note + tool_failure_note(forest)}


def nothing_to_learn(run: Run, forest: Forest, file: Path) -> str:
    """Keeps the batch where the user can look at it, and says what to do."""
    run.home.write(TIED, file.read_bytes())
    reward = describe(forest)["reward"]
    return (
        f"nothing to learn from: every advantage in the first batch is 0 (mean reward {reward:.2f}; "
        f"see {TIED}{tool_failure_note(forest)}). "
        "Add a warm start, or raise rollout.tasks, group_size or refill_rounds"
    )
