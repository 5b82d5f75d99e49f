"""Plays each proposed anchor, and keeps those to which the student then owes a success."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from turncredit.anchors import checks
from turncredit.anchors.asking import Asker, tokens_spent
from turncredit.anchors.proposals import STEPS, Proposal, Rejection, alive, funnel, read_proposals, write_proposals
from turncredit.anchors.questions import what_caused
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Episode, Forest, Fork
from turncredit.seeds import derive_seed
from turncredit.stages.run import Record, Run
from turncredit.stages.teachers import consult
from turncredit.tracking.results import read_episodes

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent


@dataclass(eq=False)
class _Trial:
    proposal: Proposal
    fork: Fork
    branches: list[Episode] = field(default_factory=list)  # those that played the anchor, and met no error


def verify(run: Run) -> Record:
    return run.stage("verify", lambda artifact: _verify(run, artifact))


def _verify(run: Run, artifact: Path) -> Record:
    settings = run.config.anchor
    forest = read_episodes(run.store, "rollout")
    with run.store.fetch("audit") as audited:
        proposals = read_proposals(audited)
    trials, spent = _play(run, forest, alive(proposals)) if alive(proposals) else ([], {})
    if settings.verify and settings.judge:
        by_proposal = {id(trial.proposal): trial for trial in trials}

        async def judge(asker: Asker, proposal: Proposal) -> None:
            fork, branches = by_proposal[id(proposal)].fork, by_proposal[id(proposal)].branches
            solved = next(branch for branch in branches if branch.success)
            verdict = await asker.ask(what_caused(fork.group, fork.episode, solved, fork.turn))
            if not verdict.caused:
                raise Rejection("the judge credits the student", verdict.reason)

        consult(run, settings.judge, settings.token_budget, judge, alive(proposals))
    steps, anchors = STEPS if settings.verify else STEPS[:3], []
    for trial in _alive(trials):
        trial.proposal.reached, turns = steps[-1], trial.branches[0].turns[: trial.fork.turn + 1]
        turns[-1].evidence["teacher"] = trial.proposal.teacher
        anchors.append(replace(trial.fork.group, episodes=[Episode(turns)], branches=[]))
    write_forest(Forest(anchors), artifact / EPISODES)
    write_proposals(proposals, artifact)
    record = funnel(proposals, steps)
    note = " -> ".join(f"{count} {step}" for step, count in record["funnel"].items())
    note += "; not verified" * (not settings.verify) + "; no anchor survived, so SFT is skipped" * (not anchors)
    metrics = record["funnel"] | spent | {"anchors": len(anchors), "tokens_spent": tokens_spent(run.store)}
    return record | {"metrics": metrics, "note": note}


def _play(run: Run, forest: Forest, proposals: Sequence[Proposal]) -> tuple[list[_Trial], dict[str, float]]:
    from turncredit.stages.agent import Agent

    settings, seed = run.config.anchor, partial(derive_seed, run.config.seed, "verify")
    with Agent(run.start, run.config, gathers=False) as agent:
        trials = _well_formed(agent, forest, proposals)
        for trial, branches in zip(trials, agent.fork([trial.fork for trial in trials], seed("with")), strict=True):
            with trial.proposal.checking():
                _check_played(trial, branches, settings.verify)
        solved = _alive(trials) if settings.verify and settings.resumes else []
        # The student's own new reply, and not its old one: what it would often do anyway is not worth teaching.
        unaided = agent.fork([replace(trial.fork, reply=()) for trial in solved], seed("without"))
    for trial, branches in zip(solved, unaided, strict=True):
        resumed = trial.proposal.resumed
        resumed["without"] = _tally([branch for branch in branches if not branch.error])
        if not checks.clear_gain(*resumed["with"], *resumed["without"]):
            trial.proposal.rejection = "the gain over resuming without it is not clear"
    return trials, agent.take_spent()


def _well_formed(agent: "Agent", forest: Forest, proposals: Sequence[Proposal]) -> list[_Trial]:
    settings, trials, seen = agent.config.anchor, [], set()
    for proposal in proposals:
        group = forest.groups[proposal.group]
        episode = group.episodes[proposal.episode]
        turn = episode.turns[proposal.round - 1]
        with proposal.checking():
            reply = checks.reply_of(proposal, turn, agent.chat, agent.config.rollout.max_reply_tokens)
            checks.check_leak(proposal, group, turn, agent.rollout.driver.environment.gold_answer(group.task))
            if (identity := (group.task.key, checks.identity(proposal, turn))) in seen:
                raise Rejection("it is a duplicate")
            seen.add(identity)
            fork = Fork(group, episode, proposal.round - 1, settings.resumes or 1, reply=reply)
            trials.append(
                _Trial(proposal, fork if settings.verify else replace(fork, count=1, turns=1, rewarded=False))
            )
    return trials


def _check_played(trial: _Trial, branches: Sequence[Episode], verifies: bool) -> None:
    proposal, turn = trial.proposal, trial.fork.turn
    trial.branches = [branch for branch in branches if not branch.error]
    if not trial.branches:
        raise Rejection("the environment failed", branches[0].error or "")
    if len(trial.branches[0].turns) <= turn:
        raise Rejection("it does not fit the student's context")
    for call in trial.branches[0].turns[turn].calls:
        if fault := call.invalid or call.failure:
            raise Rejection("its call does not run", fault)
    proposal.reached = "valid"
    if verifies:
        proposal.resumed["with"] = _tally(trial.branches)
        if not proposal.resumed["with"][0]:
            raise Rejection("the student still fails")
        proposal.reached = "solved"


def _tally(branches: Sequence[Episode]) -> list[int]:
    return [sum(branch.success for branch in branches), len(branches)]


def _alive(trials: Sequence[_Trial]) -> list[_Trial]:
    return [trial for trial in trials if not trial.proposal.rejection]
