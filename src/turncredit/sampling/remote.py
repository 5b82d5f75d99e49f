"""Plays episodes with a model behind a chat endpoint. They have text and no token ids, so they are only evaluated."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from turncredit.config import Config
from turncredit.endpoint import Busy, Endpoint, Rejected, TooLong, read_call
from turncredit.envs.driver import Driver, Instance
from turncredit.envs.outages import EnvironmentFailure
from turncredit.episodes.forest import Episode, Forest, Group, Image, Message, Task, Turn
from turncredit.episodes.images import data_uri
from turncredit.sampling.episode import add_untokenised, open_group, play_episode
from turncredit.sampling.loop import in_lanes
from turncredit.seeds import derive_seed, digest

KEY_VARIABLE = "TURNCREDIT_ENDPOINT_KEY"


@dataclass
class Remote:
    driver: Driver
    endpoint: Endpoint
    config: Config
    answered: bool = False
    spell: Callable[[str], str] = str  # how a tool's name is written for this server

    async def play(self, tasks: Sequence[Task], samples: int, seed: int, temperature: float) -> Forest:
        groups = [Group(task) for task in tasks]

        async def play(place: tuple[Group, int]) -> Episode:
            group, sample = place
            turns: list[Turn] = []
            request = {"temperature": temperature, "seed": derive_seed(seed, group.task.key, sample) % 2**31}
            speak, most = partial(self._speak, group, turns, request), self.config.rollout.max_turns
            return await play_episode(self.driver, group.task, turns, most, partial(open_group, group), speak)

        places = [(group, sample) for group in groups for sample in range(samples)]
        episodes = await in_lanes(play, places, self.driver.lanes(self.config.evaluate.requests))
        for (group, _), episode in zip(places, episodes, strict=True):
            group.episodes.append(episode)
        return Forest(groups)

    async def _speak(self, group: Group, turns: list[Turn], request: dict[str, Any], instance: Instance) -> str | None:
        rollout, tools = self.config.rollout, await instance.run("tools", lambda: instance.env.tools)
        spell = self.spell
        names = {spell(tool["function"]["name"]): tool for tool in tools}
        offered = [tool | {"function": tool["function"] | {"name": name}} for name, tool in names.items()]
        fields = {"messages": _messages(group, turns, spell), "max_completion_tokens": rollout.max_reply_tokens}
        fields |= {"tools": offered or None, "chat_template_kwargs": rollout.template_options or None}
        patience = self.config.sampler.timeout_seconds, self.config.sampler.retries
        try:
            choice, usage = await self.endpoint.insist(request | fields | self.config.evaluate.request, *patience)
        except Busy as error:
            raise EnvironmentFailure(str(error)) from error
        except TooLong:
            return None
        except Rejected as error:
            # Only then: a model that was trained here should meet the names that it learned.
            if ".function.name" in str(error) and spell is not _plain_name:
                self.spell = _plain_name
                return await self._speak(group, turns, request, instance)
            if not self.answered:  # so it is probably the settings
                raise
            raise EnvironmentFailure(str(error)) from error
        self.answered = True
        text = str(choice["message"].get("content") or "")
        functions = [each.get("function") or {} for each in choice["message"].get("tool_calls") or []]
        calls = [read_call(str(each.get("name") or ""), each.get("arguments") or {}) for each in functions]
        for call in calls:
            call.name = names[call.name]["function"]["name"] if call.name in names else call.name
        turn = add_untokenised(turns, text, calls)
        turn.origin, turn.stop = "policy", "length" if choice.get("finish_reason") == "length" else "stop"
        turn.evidence = {key: usage[key] for key in ("prompt_tokens", "completion_tokens") if usage.get(key)}
        return text.rpartition("</think>")[2].partition("<think>")[0].strip()


def _plain_name(name: str) -> str:
    """OpenAI takes 64 letters, digits, dashes and underscores. MCP's names, and those a model invents, have others."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    return name if plain == name else f"{plain[:59]}_{digest(name)[:4]}"


def _messages(group: Group, turns: Sequence[Turn], spell: Callable[[str], str]) -> list[dict[str, Any]]:
    said = list(group.opening)
    for turn in turns:
        said += [Message("assistant", turn.text, calls=tuple(turn.calls)), *turn.observations]
    messages: list[dict[str, Any]] = []
    waiting: list[str] = []
    images: tuple[Image, ...] = ()
    for number, each in enumerate(said):
        if each.role == "tool" and waiting:
            messages.append({"role": "tool", "content": each.text, "tool_call_id": waiting.pop(0)})
            images += each.images
            if images and not waiting:  # the API takes none in a tool's message
                messages.append({"role": "user", "content": _content(Message("user", "", images))})
            continue
        waiting, images = [f"c{number:04}{n:04}" for n in range(len(each.calls))], ()  # Mistral takes nine characters
        functions = [{"name": spell(c.name or "unnamed"), "arguments": json.dumps(c.arguments)} for c in each.calls]
        calls = [{"id": id, "type": "function", "function": f} for id, f in zip(waiting, functions, strict=True)]
        messages.append({"role": each.role, "content": _content(each)} | ({"tool_calls": calls} if calls else {}))
    return messages


def _content(message: Message) -> str | list[dict[str, Any]]:
    parts = [
        {"type": "text", "text": each}
        if isinstance(each, str)
        else {"type": "image_url", "image_url": {"url": data_uri(each)}}
        for each in message.parts()
    ]
    return parts if message.images else message.text
