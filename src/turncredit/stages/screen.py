"""TACO's two filters, which any method may use: on the warm start's samples, and on the tasks for RL."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from turncredit.config import UserConfig
from turncredit.envs.conversations import Conversation
from turncredit.envs.prompted import stored_prompt
from turncredit.envs.transcripts import tasks_from
from turncredit.envs.users import User, recorded
from turncredit.episodes.answers import FOOTER, HEADER, tagged
from turncredit.episodes.forest import Episode, Forest, Fork, Group, Task, images_in
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import check_errors
from turncredit.sampling.episode import open_group, play_recorded
from turncredit.sampling.loop import in_lanes
from turncredit.seeds import derive_seed
from turncredit.stages.run import KEPT, Record, Run

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent

LOT = 256  # tasks whose episodes are held at once
ANSWER_TOKENS = 64
# For each task, why it is dropped, or None.
Reasons = Callable[["Agent", Sequence[Task], int], list[str | None]]


def screen(run: Run, before: str) -> Record:
    """`before` is sft or rl."""
    if before not in ("sft", "rl"):
        raise TurncreditError(f"tasks are screened before sft or rl, and not {before!r}")
    if not run.screens(before):
        return {"note": "nothing is screened"}
    model, reasons = (run.model, _unfit_to_imitate) if before == "sft" else (run.start, _already_solved)
    return run.stage(f"screen-{before}", lambda artifact: _screen(run, before, model, reasons, artifact))


def _screen(run: Run, before: str, model: str, reasons: Reasons, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent

    tasks, found = run.tasks(run.side(before)), []
    with Agent(model, run.config, gathers=False) as agent:
        for start in range(0, len(tasks), LOT):
            found += reasons(agent, list(tasks[start : start + LOT]), derive_seed(run.config.seed, "screen", start))
    kept = tasks[np.flatnonzero([reason is None for reason in found])]
    dropped = {reason: found.count(reason) for reason in filter(None, dict.fromkeys(found))}
    note = ", ".join(
        [f"kept {len(kept)} of {len(tasks)}", *(f"{n} {why.replace('_', ' ')}" for why, n in dropped.items())]
    )
    if not kept:
        raise TurncreditError(f"screen.{before} left nothing to train on: it {note}")
    kept.write(artifact / KEPT)
    return {"metrics": {"kept": len(kept), **dropped}, "note": note}


def _already_solved(agent: "Agent", tasks: Sequence[Task], seed: int) -> list[str | None]:
    forest = agent.play(tasks, agent.config.screen.samples, seed, agent.config.rollout.temperature)
    check_errors(forest, agent.config.rollout.max_error_share)
    return ["always_solved" if all(each.success for each in group.episodes) else None for group in forest.groups]


def _unfit_to_imitate(agent: "Agent", tasks: Sequence[Task], seed: int) -> list[str | None]:
    """A sample that makes no call is kept, since it teaches answering at once."""
    if agent.config.imitates_conversations:
        forest = Forest(
            agent.wait(in_lanes(lambda task: _replayed(agent, task), tasks, agent.rollout.driver.lanes(LOT)))
        )
    else:
        forest = agent.play(tasks, 1, seed, 1.0, demonstrate=True)
    check_errors(forest, agent.config.rollout.max_error_share)
    calls = {group: [call for turn in group.episodes[0].turns for call in turn.calls] for group in forest.groups}
    reasons = {
        group: "with_a_failed_call"
        for group in forest.groups
        if group.episodes[0].error or not all(call.worked for call in calls[group])
    }
    forks = [_unaided(agent, group) for group in forest.groups if calls[group] and group not in reasons]
    for fork, answers in zip(forks, agent.fork(forks, seed), strict=True):
        if all(each.success for each in answers):
            reasons[fork.group] = "solved_with_no_tool"
    return [reasons.get(group) for group in forest.groups]


async def _replayed(agent: "Agent", stored: Task) -> Group:
    """As a task of the environment's. Unless the row has an answer, its last reply is taken for the right one."""
    conversation = Conversation.of(stored)
    opening, replies = conversation.opening, list(conversation.replies())
    prompt, answer = stored_prompt(opening), stored.data.get("answer")
    config, driver, data = agent.config, replace(agent.rollout.driver, user=None), stored.data
    if config.env.transcripts and not config.sft.data:  # its own user speaks again
        data = next(tasks_from(stored, config.env.transcripts)).data
        driver = replace(driver, user=User(UserConfig(script="recorded", max_turns=len(replies)), recorded))
    data = data | {"prompt": prompt, "answer": tagged(replies[-1].text) if answer in (None, "") else answer}
    group = Group(replace(stored, data=data, images=images_in(opening, [])))
    script = [each.calls or agent.chat.parse([], agent.chat.encode(each.text)).calls or each.text for each in replies]
    group.episodes = [await play_recorded(driver, group.task, script, lambda i: open_group(group, i))]
    return group


def _unaided(agent: "Agent", group: Group) -> Fork:
    fork = Fork(
        group,
        Episode([]),
        0,
        agent.config.screen.samples,
        turns=1,
        origin="probe",
        max_tokens=ANSWER_TOKENS,
        through=FOOTER,
    )
    return agent.rollout.answering(fork, HEADER)
