"""Steps an hour with and without overlap, on a workload whose tools make sampling last about as long as training."""

import argparse
import asyncio
import statistics
import time
from random import Random

import torch

from turncredit.config import Config
from turncredit.envs import Environment, Message, Outcome, Task
from turncredit.envs.tasks import TaskStream
from turncredit.stages.agent import Agent
from turncredit.stages.feed import Feed
from workload import LEARNING_RATE, MODEL, reward

TURNS, TASKS, SAMPLES, PASSES = 6, 2, 4, 2
RESULT_WORDS = 20
# The model makes no calls unprompted, so a reply ends at its first small word, and any reply sets the tool going.
STOPS = [".", ",", "!", ":", "\n", " the", " a", " is", " of", " to", " and", " in", " you", " I", "'s"]


class Slow(Environment):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.answers: list[str] = []

    def start(self) -> list[Message]:
        return [Message("user", f"Say what you make of each reading from station {self.task.key}.")]

    async def respond(self, answer: str) -> str | None:
        self.answers.append(answer)
        random = Random(f"{self.task.key} {self.answers}")
        await asyncio.sleep(random.uniform(0.5, 2))
        words = " ".join(random.choices(["rain", "wind", "sun", "fog", "snow"], k=RESULT_WORDS))
        return words if len(self.answers) < TURNS else None

    def outcome(self) -> Outcome:
        return Outcome(reward("".join(self.answers)), False)


def measure(sampler: str, staleness: int, steps: int) -> float:
    config = Config(
        model=MODEL,
        env={"name": "overlap:Slow"},
        rollout={"tasks": TASKS, "group_size": SAMPLES, "max_reply_tokens": 64, "max_context_tokens": 2048},
        sampler={"name": sampler},
        train={"staleness": staleness, "passes": PASSES},
    )
    rows = []
    with Agent(MODEL, config, "rl") as agent:
        agent.chat.stop_ids |= {agent.chat.encode(word)[0] for word in STOPS}
        feed = Feed(agent, TaskStream([Task(str(key)) for key in range(1000)], 0))
        for step in range(1 + steps):
            began = time.perf_counter()
            agent.serving.publish(step)
            forest = feed.take(step)
            sampled = time.perf_counter()
            tokens = agent.update(forest, step, LEARNING_RATE)["packed_tokens"]
            rows.append((sampled - began, time.perf_counter() - sampled, tokens, TASKS - len(forest.groups)))
    waiting, training, tokens, dropped = map(statistics.mean, zip(*rows[1:], strict=True))  # after one to warm up
    rate = 3600 / (waiting + training)
    print(
        f"staleness {staleness}: {rate:.0f} steps an hour; a step waits {waiting:.1f} s, trains {training:.1f} s "
        f"on {tokens:.0f} tokens, and drops {dropped:.2f} groups",
        flush=True,
    )
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sampler", choices=["local", "vllm"], default="vllm")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument(
        "--threads", type=int, default=1, help="for the trainer; one leaves the sampler a core of its own"
    )
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    plain, overlapped = (measure(options.sampler, staleness, options.steps) for staleness in (0, 1))
    print(f"ratio {overlapped / plain:.2f}")


if __name__ == "__main__":
    main()
