"""Plays episodes with a model behind a chat endpoint. They have text and no token ids, so they are only evaluated."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from turncredit.config import Config
from turncredit.endpoint import Busy, Endpoint, Rejected, TooLong
from turncredit.envs.driver import FIRST_RETRY_SECONDS, Driver, Instance
from turncredit.envs.outages import EnvironmentFailure
from turncredit.episodes.forest import Call, Episode, Forest, Group, Message, Task, Turn, images_in
from turncredit.episodes.images import data_uri
from turncredit.sampling.episode import add_untokenised, open_group, play_episode
from turncredit.sampling.loop import in_lanes
from turncredit.seeds import derive_seed

KEY_VARIABLE = "TURNCREDIT_ENDPOINT_KEY"


@dataclass
class Remote:
    driver: Driver
    endpoint: Endpoint
    config: Config
    answered: bool = False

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
        request = request | {"messages": _messages(group, turns), "max_completion_tokens": rollout.max_reply_tokens}
        request |= {"tools": tools} if tools else {}
        request |= {"chat_template_kwargs": rollout.template_options} if rollout.template_options else {}
        try:
            choice, usage = await self._complete(request | self.config.evaluate.request)
        except TooLong:
            return None
        except Rejected as error:
            if not self.answered:  # so it is probably the settings
                raise
            raise EnvironmentFailure(str(error)) from error
        self.answered = True
        text = str(choice["message"].get("content") or "")
        turn = add_untokenised(turns, text, list(map(_call, choice["message"].get("tool_calls") or [])))
        turn.origin, turn.stop = "policy", "length" if choice.get("finish_reason") == "length" else "stop"
        turn.evidence = {key: usage[key] for key in ("prompt_tokens", "completion_tokens") if usage.get(key)}
        return text.rpartition("</think>")[2].partition("<think>")[0].strip()

    async def _complete(self, request: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        settings, attempt = self.config.sampler, 0
        while True:
            try:
                return await self.endpoint.complete(request, settings.timeout_seconds)
            except Busy as error:
                if attempt == settings.retries:
                    raise EnvironmentFailure(str(error)) from error
            await asyncio.sleep(FIRST_RETRY_SECONDS * 2**attempt)
            attempt += 1


def _call(given: Any) -> Call:
    function = given.get("function") or {}
    name, arguments = str(function.get("name") or ""), function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return Call(name, invalid="the call is not well formed")
    return (
        Call(name, arguments) if isinstance(arguments, dict) else Call(name, invalid="the arguments must be an object")
    )


def _messages(group: Group, turns: Sequence[Turn]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": each.role, "content": _content(each)} for each in group.opening]
    for number, turn in enumerate(turns):
        ids = [f"c{number:04}{place:04}" for place in range(len(turn.calls))]  # Mistral takes nine characters
        functions = [{"name": call.name or "unnamed", "arguments": json.dumps(call.arguments)} for call in turn.calls]
        calls = [{"id": id, "type": "function", "function": each} for id, each in zip(ids, functions, strict=True)]
        messages.append({"role": "assistant", "content": turn.text} | ({"tool_calls": calls} if calls else {}))
        if not ids:
            messages += [{"role": heard.role, "content": _content(heard)} for heard in turn.observations]
            continue
        for id, heard in zip(ids, turn.observations, strict=True):
            messages.append({"role": heard.role, "content": heard.text, "tool_call_id": id})
        if images := images_in([], [turn]):  # the API takes none in a tool's message
            messages.append({"role": "user", "content": _content(Message("user", "", images))})
    return messages


def _content(message: Message) -> str | list[dict[str, Any]]:
    parts = [
        {"type": "text", "text": each}
        if isinstance(each, str)
        else {"type": "image_url", "image_url": {"url": data_uri(each)}}
        for each in message.parts()
    ]
    return parts if message.images else message.text
