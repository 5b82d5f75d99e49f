"""A teacher chooses a failed episode's round, and then writes a reply for it without seeing what came after."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from turncredit.anchors.asking import Asker
from turncredit.anchors.proposals import Proposal, Rejection
from turncredit.anchors.questions import WrittenCall, what_instead, which_round
from turncredit.envs import Environment, Step
from turncredit.episodes.forest import Call, Episode, Group, Turn
from turncredit.errors import one_line

UNPARSED = "it does not parse"


@dataclass(frozen=True)
class ModelTeacher:
    asker: Asker
    new_tools: Sequence[str]
    rule: str

    async def propose(self, proposal: Proposal, group: Group, episode: Episode) -> None:
        choice = await self.asker.ask(which_round(group, episode, self.new_tools, self.rule))
        if not 1 <= choice.round <= len(episode.turns):
            raise Rejection("the round is out of range", f"{choice.round} of {len(episode.turns)}")
        proposal.round, proposal.why = choice.round, choice.reason
        written = await self.asker.ask(what_instead(group, episode.turns[choice.round - 1], self.new_tools))
        proposal.reached, proposal.thought = "proposals", written.thought
        proposal.calls, proposal.answer = list(map(_call, written.calls)), "" if written.calls else written.answer


@dataclass(frozen=True)
class ScriptedTeacher:
    """The environment's. Its round is the first, or the last, in which the student did not do as it would have."""

    environment: type[Environment]
    rule: str

    async def propose(self, proposal: Proposal, group: Group, episode: Episode) -> None:
        rounds = list(enumerate(episode.turns, 1))
        for number, turn in reversed(rounds) if self.rule == "last_error" else rounds:
            reply = self._reply(group, turn.lineage()[:-1])
            calls = [] if isinstance(reply, str) else list(reply)
            if calls != plain(turn.calls):
                proposal.round, proposal.reached = number, "proposals"
                proposal.calls, proposal.answer = calls, reply if isinstance(reply, str) else ""
                return
        raise Rejection("the teacher would have done the same")

    def _reply(self, group: Group, history: Sequence[Turn]) -> str | Sequence[Call]:
        steps = [Step("" if turn.calls else turn.text, turn.calls, turn.observations) for turn in history]
        try:
            return self.environment.scripted_teacher(group.opening, steps)
        except Exception as error:
            raise Rejection("the scripted teacher raised an error", one_line(error)) from error


def plain(calls: Sequence[Call]) -> list[Call]:
    """As they were written, without what came of them."""
    return [Call(call.name, call.arguments) for call in calls]


def _call(written: WrittenCall) -> Call:
    try:
        arguments: Any = json.loads(written.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise Rejection(UNPARSED, f"the arguments are {written.arguments:.200}")
    return Call(written.name, arguments)
