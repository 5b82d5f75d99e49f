"""A teacher chooses a failed episode's round, and then writes a reply for it without seeing what came after."""

from collections.abc import Sequence
from dataclasses import dataclass

from turncredit.anchors.asking import Asker
from turncredit.anchors.proposals import Proposal, Rejection
from turncredit.anchors.questions import WrittenCall, what_instead, which_round
from turncredit.endpoint import read_call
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
        found, rounds = None, list(enumerate(episode.turns, 1))
        for number, turn in reversed(rounds) if self.rule == "last_error" else rounds:
            reply = self._reply(group, turn.lineage()[:-1])
            if reply.calls != plain(turn.calls):
                found = number, reply
                break
            # Words nearly always differ, so they count only if every call was right.
            if not (found or reply.calls) and reply.text != _step(turn).text:
                found = number, reply
        if not found:
            raise Rejection("the teacher would have done the same")
        proposal.round, proposal.reached = found[0], "proposals"
        proposal.calls, proposal.answer = list(found[1].calls), found[1].text

    def _reply(self, group: Group, history: Sequence[Turn]) -> Step:
        try:
            reply = self.environment.scripted_teacher(group.opening, list(map(_step, history)))
            return Step(reply, [], []) if isinstance(reply, str) else Step("", plain(reply), [])
        except Exception as error:
            raise Rejection("the scripted teacher raised an error", one_line(error)) from error


def plain(calls: Sequence[Call]) -> list[Call]:
    """As they were written, without what came of them."""
    return [Call(call.name, call.arguments) for call in calls]


def _step(turn: Turn) -> Step:
    return Step(turn.evidence["answer"], turn.calls, turn.observations)


def _call(written: WrittenCall) -> Call:
    if (call := read_call(written.name, written.arguments)).invalid:
        raise Rejection(UNPARSED, f"the arguments are {written.arguments:.200}")
    return call
