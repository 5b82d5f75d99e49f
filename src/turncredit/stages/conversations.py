"""Turns recorded conversations into episodes to imitate."""

import asyncio
from collections.abc import Sequence

from turncredit.credit import Channel, Credit
from turncredit.envs.conversations import Conversation
from turncredit.envs.driver import Driver
from turncredit.envs.outages import EnvironmentFailure
from turncredit.envs.tools import Schema
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Episode, Task, Turn, images_in
from turncredit.errors import TurncreditError


def tools_of(driver: Driver, task: Task) -> list[Schema]:
    """For conversations that list none."""

    async def ask() -> list[Schema]:
        async with driver.instance() as instance:
            return (await instance.open(task))[1]

    try:
        return asyncio.run(ask())
    except EnvironmentFailure as failure:
        raise TurncreditError(f"{task.name} cannot start: {failure}") from failure


def imitation(tasks: Sequence[Task], chat: Chat, tools: list[Schema], context: int) -> Credit:
    """A conversation that outgrows the context is learned from up to there, and ends as `context_full`."""
    episodes, weights = [], []
    for conversation in map(Conversation.of, tasks):
        episode, replies = Episode([]), list(conversation.replies())
        for shown in replies:
            prompt = chat.prompt(
                conversation.opening, tools if conversation.tools is None else conversation.tools, episode.turns
            )
            tokens = chat.write(prompt, shown.calls or shown.text, shown.text, shown.reasoning)
            if len(prompt) + len(tokens) > context:
                episode.end = "context_full"
                break
            turn = Turn.after(episode.turns, prompt, tokens, images_in(conversation.opening, episode.turns))
            chat.label(turn, prompt)
            turn.observations = shown.observations
            episode.turns.append(turn)
        episodes.append(episode)
        weights.append([float(shown.trained) for shown in replies[: len(episode.turns)]])
    return Credit(episodes, [Channel("demonstration", weights)])
