"""GRPO steps in turncredit: the calls that the `grpo` stage makes at each step."""

import time
from dataclasses import asdict

from turncredit.config import Config
from turncredit.envs import Environment, Message, Outcome, Task
from turncredit.envs.tasks import TaskStream
from turncredit.stages.agent import Agent
from turncredit.stages.feed import Feed
from workload import LEARNING_RATE, MODEL, Workload, reward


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


def time_steps(work: Workload, steps: int) -> list[float]:
    config = Config(
        model=MODEL,
        precision="bf16",
        env={"name": "turncredit_step:Hashed", "options": asdict(work)},
        rollout={"tasks": work.prompts, "group_size": work.samples, "max_reply_tokens": work.reply_tokens},
        credit={"normalise": "std"},
        train={"kl": 0},
    )
    seconds = []
    with Agent(MODEL, config, "rl") as agent:
        agent.chat.stop_ids = frozenset()  # every reply runs to its full length
        feed = Feed(agent, TaskStream([Task(str(key)) for key in range(work.prompts * steps)], 0))
        for step in range(steps):
            started = time.perf_counter()
            agent.serving.publish(step)
            metrics = agent.update(feed.take(step), step, LEARNING_RATE)
            seconds.append(time.perf_counter() - started)
            assert metrics["tied_groups"] == 0
            assert metrics["trained_tokens"] == work.prompts * work.samples * work.reply_tokens
    return seconds
