"""The workloads in turncredit: the calls that its stages make at each step."""

import asyncio
from collections.abc import Iterator
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch

from harness import Clock
from turncredit.config import Config
from turncredit.envs import Environment, Message, Outcome, Task
from turncredit.envs.orders import Orders
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.forest import Forest
from turncredit.sampling import engine
from turncredit.sampling.draft import extend
from turncredit.sampling.sampler import Request
from turncredit.stages.agent import Agent
from turncredit.stages.conversations import imitation
from turncredit.stages.feed import Feed
from turncredit.training.batch import build_batch
from turncredit.training.models import pick_device, pick_dtype
from workload import LEARNING_RATE, OrdersScript, Workload, reward


class Hashed(Environment):
    def __init__(self, task: Task, **work: int) -> None:
        super().__init__(task)
        self.work, self.answer = Workload(**work), ""

    def start(self) -> list[Message]:
        return [Message(each["role"], each["content"]) for each in self.work.messages(int(self.task.key))]

    def respond(self, answer: str) -> None:
        self.answer = answer

    def outcome(self) -> Outcome:
        return Outcome(reward(self.answer), False)


def machine(clock: Clock) -> None:
    clock.start()
    clock.lap(0, threads=torch.get_num_threads(), bf16=pick_dtype("auto", pick_device("auto")) == torch.bfloat16)


def grpo(clock: Clock, model: str, precision: str, steps: int, work: dict, lean: bool = False) -> None:
    shape = Workload(**work)
    with _agent(model, precision, shape, {"name": "in_turncredit:Hashed", "options": work}, lean) as agent:
        agent.chat.stop_ids = frozenset()  # every reply runs to its full length
        for forest in _steps(agent, [Task(str(key)) for key in range(shape.prompts * (steps + 1))], steps):
            clock.lap(sum(episode.turns[-1].length for episode in forest.episodes()))


def orders(clock: Clock, model: str, precision: str, steps: int, work: dict, lean: bool = False) -> None:
    from transformers import AutoTokenizer

    script, replies = OrdersScript(AutoTokenizer.from_pretrained(model)), WeakKeyDictionary()

    def scripted(groups, *arguments) -> None:
        extend(groups, *arguments)
        for draft in (draft for group in groups for draft in group):
            if draft not in replies:
                replies[draft] = script.reply(draft.request.prompt)
            draft.tokens[-1] = replies[draft][len(draft.tokens) - 1]

    with (
        patch.object(engine, "extend", scripted),
        # The log-probabilities that it records are those of the tokens that the script replaced.
        _agent(model, precision, Workload(**work), {"name": "orders"}, lean, max_mismatch=1e9) as agent,
    ):
        for _ in _steps(agent, list(Orders.tasks(None)), steps):
            clock.lap(script.take_tokens())


def sft(clock: Clock, model: str, precision: str, steps: int, work: dict, lean: bool = False) -> None:
    shape = Workload(**work)
    with _agent(model, precision, shape, {"name": "orders"}, lean, "sft") as agent:
        for step in range(steps + 1):
            keys = range(step * shape.prompts, (step + 1) * shape.prompts)
            tasks = [Task(str(key), {"messages": shape.conversation(key)}) for key in keys]
            credit = imitation(tasks, agent.chat, [], agent.config.rollout.max_context_tokens)
            agent.learner.update(build_batch([credit], "token"), LEARNING_RATE)
            clock.lap(sum(episode.turns[-1].length for episode in credit.episodes))


def sample(clock: Clock, model: str, precision: str, batches: list[dict]) -> None:
    with _agent(model, precision, Workload(), {"name": "orders"}, False, "play") as agent:
        sampler = agent.serving.sampler
        for version, batch in enumerate(batches):
            asyncio.run(sampler.publish(version))
            prompts = enumerate(batch["prompts"] * batch["samples"])
            replies = sampler.generate([Request(ids, batch["tokens"], 1.0, seed, frozenset()) for seed, ids in prompts])
            clock.lap(sum(len(reply.tokens) for reply in replies))


def _agent(
    model: str, precision: str, shape: Workload, env: dict, lean: bool, purpose: str = "rl", **train: float
) -> Agent:
    rollout = {"tasks": shape.prompts, "group_size": shape.samples, "max_reply_tokens": shape.reply_tokens}
    train |= {"activation_tokens": 1} if lean else {}
    settings = {
        "env": env,
        "rollout": rollout,
        "credit": {"normalise": "std"},
        "train": {"kl": 0, "steps": 10**6, **train},
    }
    return Agent(model, Config(model=model, precision=precision, **settings), purpose)


def _steps(agent: Agent, tasks: list[Task], steps: int) -> Iterator[Forest]:
    feed = Feed(agent, TaskStream(tasks, 0))
    for step in range(steps + 1):
        agent.serving.publish(step)
        forest = feed.take(step)
        assert agent.update(forest, step, LEARNING_RATE)["tied_groups"] == 0
        yield forest
