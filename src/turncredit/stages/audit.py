"""Has each teacher propose an anchor for each failed episode of the first batch."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from turncredit.anchors.asking import Asker, tokens_spent
from turncredit.anchors.proposals import STEPS, Proposal, funnel, write_proposals
from turncredit.anchors.teachers import ModelTeacher, ScriptedTeacher
from turncredit.config import TeacherConfig
from turncredit.episodes.forest import Forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe
from turncredit.stages.parts import make_driver
from turncredit.stages.run import Record, Run
from turncredit.stages.teachers import consult
from turncredit.tracking.results import read_episodes

IGNORED = 0.05  # of the episodes that offer a tool
AUDIT_SHARE = 2 / 3  # of the budget, if a judge must be paid too: what it cannot judge was written for nothing


def audit(run: Run) -> Record:
    return run.stage("audit", lambda artifact: _audit(run, artifact))


def new_tools(run: Run) -> list[str]:
    return list(run.record("audit")["new_tools"]) if run.store.has("audit") else []


def _audit(run: Run, artifact: Path) -> Record:
    settings = run.config.anchor
    forest = read_episodes(run.store, "rollout")
    tools = _new_tools(forest, settings.new_tools)
    failures = [
        (number, place)
        for number, group in enumerate(forest.groups)
        for place, episode in enumerate(group.episodes)
        if episode.reward is not None and not episode.success
    ]
    share = AUDIT_SHARE if settings.verify and settings.judge and settings.judge.url else 1
    paid = list(accumulate(bool(teacher.url) for teacher in settings.teachers))
    proposals = []
    for teacher, so_far in zip(settings.teachers, paid, strict=True):
        budget = int(share * settings.token_budget * so_far / max(paid[-1], 1))  # so that the last one gets its part
        own = [Proposal(group, episode, teacher.model) for group, episode in failures]
        _propose(run, teacher, budget, forest, tools, own)
        proposals += own
    write_proposals(proposals, artifact)
    record = funnel(proposals, STEPS[:2])
    metrics = record["funnel"] | {"tokens_spent": tokens_spent(run.store)}
    metrics |= {key: value for key, value in describe(forest, tools).items() if key == "new_tool_rate"}
    names = ", ".join("a scripted teacher" if each.scripted else each.model for each in settings.teachers)
    note = f"{metrics['proposals']} proposals for {metrics['failures']} failures, by {names}"
    note += "" if settings.new_tools else f"; tools taken as new: {', '.join(tools) or 'none'}"[:200]
    return record | {"new_tools": tools, "metrics": metrics, "note": note}


def _propose(
    run: Run, teacher: TeacherConfig, budget: int, forest: Forest, tools: list[str], proposals: Sequence[Proposal]
) -> None:
    settings = run.config.anchor

    async def by(author: ModelTeacher | ScriptedTeacher, proposal: Proposal) -> None:
        group = forest.groups[proposal.group]
        await author.propose(proposal, group, group.episodes[proposal.episode])

    async def by_model(asker: Asker, proposal: Proposal) -> None:
        await by(ModelTeacher(asker, tools, settings.round), proposal)

    if teacher.scripted:
        scripted = ScriptedTeacher(make_driver(run.config.env).environment, settings.round)
        for proposal in proposals:
            with proposal.checking():
                asyncio.run(by(scripted, proposal))
    else:
        consult(run, teacher, budget, by_model, proposals)


def _new_tools(forest: Forest, named: list[str]) -> list[str]:
    """Unless the config names them, they are those that the starting policy all but ignores."""
    offered = Counter(tool["function"]["name"] for group in forest.groups for tool in group.tools)
    if unknown := [name for name in named if name not in offered]:
        raise TurncreditError(f"anchor.new_tools has {unknown[0]}, and the tools are {', '.join(offered):.300}")
    used = ({call.name for turn in episode.turns for call in turn.calls} for episode in forest.episodes())
    called = Counter(name for names in used for name in names)
    return named or [name for name, count in offered.items() if called[name] < IGNORED * count]
