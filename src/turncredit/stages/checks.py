"""What `prepare` can check without a GPU."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from itertools import chain, takewhile
from pathlib import Path

from turncredit.config import Config
from turncredit.envs import Prompted
from turncredit.envs.benchmarks.presets import preset_of
from turncredit.envs.driver import Driver
from turncredit.envs.outages import EnvironmentFailure
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError, one_line
from turncredit.stages.conversations import imitation, tools_of
from turncredit.stages.datasets import CONVERSATIONS, TaskSet
from turncredit.stages.layout import check_scale
from turncredit.stages.parts import make_method
from turncredit.stages.teachers import check_anchor
from turncredit.training.hub import context_limit, load_chat, load_looks, load_tokenizer

TRIAL_SECONDS = 10


def check_fit(config: Config, driver: Driver) -> None:
    environment, needs = driver.environment, make_method(config).needs
    name = config.env.name
    check_scale(config)
    if needs & {"fork", "replay"} and environment.forking == "never":
        raise TurncreditError(f"method {config.method} forks episodes, and {name} cannot be forked")
    if "turn_scores" in needs and not driver.scores:
        raise TurncreditError(
            f"method {config.method} needs a score for each turn, and {name} has no score method or env.score"
        )
    if config.sft.steps and not (config.imitates_conversations or environment.provides("demonstrate")):
        raise TurncreditError(f"sft.steps is {config.sft.steps}, and {name} has no demonstrate method; set sft.data")
    if config.sft.data and not config.sft.steps:
        raise TurncreditError("sft.data is set, and sft.steps is 0")
    if config.screen.sft and (not config.sft.steps or environment.forking == "never"):
        raise TurncreditError(
            "screen.sft runs the warm start's calls, so it needs sft.steps and a forkable environment"
        )
    if config.screen.sft and config.imitates_conversations and not issubclass(environment, Prompted):
        raise TurncreditError(f"screen.sft plays each conversation as a prompt, and {name} does not take prompts")
    preset, traces = preset_of(config.env.benchmark), config.mlflow.traces
    if preset and preset.secret and traces and (traces is True or name in traces):
        raise TurncreditError(f"mlflow.traces would copy the decrypted text of {config.env.benchmark}; set it to false")
    check_cache(config)
    check_anchor(config, environment)
    if config.method == "critical-state" and config.rollout.group_size < 2:
        raise TurncreditError("critical-state compares actions, so rollout.group_size must be at least 2")


def check_gold(config: Config, training: TaskSet) -> None:
    environment, needs = training.driver.environment, make_method(config).needs
    kinds = {"gold_calls": (environment.gold_calls, "gold_calls"), "gold_answer": (environment.gold_answer, "answer")}
    for need, (gold, field) in kinds.items():
        for task in training.tasks if need in needs else ():
            try:
                missing = gold(task) is None
            except Exception as error:
                raise TurncreditError(f"{task.name} has {field} that cannot be read: {one_line(error):.200}") from error
            if missing:
                raise TurncreditError(
                    f"method {config.method} needs {need.replace('_', ' ')}, and {config.env.name} has none for "
                    f"{task.name}; give each task the field {field}, or the environment a {need} method"
                )


def check_cache(config: Config) -> None:
    if config.sampler.name == "local" and config.rollout.cache_tokens < config.rollout.max_context_tokens:
        raise TurncreditError("rollout.cache_tokens must be at least rollout.max_context_tokens")


def check_model(config: Config, folder: Path) -> Chat:
    check_context(config, folder)
    tokenizer = load_tokenizer(folder)
    if config.sampler.name == "vllm" and (looks := load_looks(folder, tokenizer, config)):
        looks.check_servable()
    return load_chat(folder, tokenizer, config)


def check_context(config: Config, folder: Path) -> None:
    limit = context_limit(folder)
    if limit and config.rollout.max_context_tokens > limit:
        raise TurncreditError(
            f"{config.model} can be trained on {limit} tokens at most; lower rollout.max_context_tokens"
        )


def try_tasks(config: Config, sets: Mapping[str, TaskSet], chat: Chat) -> None:
    """Starts as many tasks as time allows, so that a bad row is met while its file can still be corrected."""
    by_driver: dict[int, list[TaskSet]] = {}
    for each in (each for side, each in sets.items() if side != CONVERSATIONS):
        by_driver.setdefault(id(each.driver), []).append(each)

    async def in_turn() -> None:
        for alike in by_driver.values():
            forks = alike[0] is sets["training"] and "fork" in make_method(config).needs
            await _try(config, alike[0].env.name, alike[0].driver, chat, chain(*(each.tasks for each in alike)), forks)

    asyncio.run(in_turn())
    if CONVERSATIONS in sets:
        tools, deadline = tools_of(sets["training"].driver, sets["training"].tasks[0]), time.monotonic() + TRIAL_SECONDS
        fault = None
        for task in takewhile(lambda _: time.monotonic() < deadline, sets[CONVERSATIONS].tasks):
            if not imitation([task], chat, tools, config.rollout.max_context_tokens).episodes[0].turns:
                fault = f"{task.where} has a first reply that ends past rollout.max_context_tokens"
            elif not config.sft.data:  # among transcripts, some are bound to be too long
                return
        if fault:
            raise TurncreditError(fault)


async def _try(config: Config, name: str, driver: Driver, chat: Chat, tasks: Iterable[Task], forks: bool) -> None:
    deadline, fitted, fault = time.monotonic() + TRIAL_SECONDS, False, None
    for task in tasks:
        try:
            async with driver.instance() as instance:
                length = len(chat.prompt(*await instance.open(task), []))
                if forks and driver.environment.forking == "copy":
                    await instance.saved()
        except EnvironmentFailure as failure:
            raise TurncreditError(f"{name} cannot start {task.name}: {failure}") from failure
        if length < config.rollout.max_context_tokens:
            fitted = True
        else:
            fault = f"{task.name} starts with {length} tokens; raise rollout.max_context_tokens"
        stops = fault and not config.env.transcripts
        if stops or time.monotonic() > deadline or (fitted and driver.environment.forking == "never"):
            break
    if fault and not (fitted and config.env.transcripts):
        raise TurncreditError(fault)
