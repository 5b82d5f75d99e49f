"""The loop's own time and memory, with a scripted sampler and no trainer: prompts, tools, credit and the batch."""

import argparse
import asyncio
import json
import resource
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

from turncredit.config import Config
from turncredit.envs import Call, Environment, Message, Outcome, Task, tool
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Group
from turncredit.sampling.sampler import Reply, Request, Sample
from turncredit.sampling.vllm.admission import Admission
from turncredit.stages.agent import Agent
from turncredit.stages.feed import Feed
from turncredit.stages.serving import Serving
from workload import MODEL


class Ledger(Environment):
    total = 0

    def start(self) -> list[Message]:
        rules = " ".join(f"Rule {number} is to check each entry before you go on." for number in range(40))
        return [Message("system", rules), Message("user", f"Add up the entries of ledger {self.task.key}.")]

    @tool
    def read(self, entry: int) -> str:
        """Read one entry."""
        self.total += entry
        return json.dumps({"ledger": self.task.key, "entry": entry, "total": self.total, "state": "checked"})

    def outcome(self) -> Outcome:
        return Outcome(self.total % 2, False)


class Script(Serving):
    """Each reply is one of 1,000 calls, so that results differ. It admits episodes as the vLLM sampler does."""

    fingerprint, version = "script", 0

    def __init__(self, chat: Chat) -> None:
        self.sampler = self
        self._replies = [chat.write([], [Call("read", {"entry": entry})]) for entry in range(1000)]
        self._admission = Admission([400_000] * 8, 8192)

    def publish(self, version: int) -> None:
        self.version = version

    def lane(self) -> AbstractContextManager[None]:
        return nullcontext()

    @asynccontextmanager
    async def seat(self, group: Group) -> AsyncIterator[Sample]:
        async with self._admission.seat(group) as seat:

            async def sample(request: Request) -> Reply:
                await asyncio.sleep(0)
                tokens = list(self._replies[request.seed % 1000])
                seat.saw(len(request.prompt), len(tokens))
                return Reply(tokens, [-token / 1e4 for token in tokens], "stop", self.version)

            yield sample


class Scripted(Agent):
    def _serving(self, vocabulary: int, banned: set[int]) -> Serving:
        self.learner.fingerprint = lambda: Script.fingerprint
        self.learner.update = lambda batch, *_: {"trained_tokens": len(batch.shares)}
        return Script(self.chat)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"tasks": 128, "samples": 16, "turns": 20, "steps": 5, "staleness": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    config = Config(
        model=MODEL,
        env={"name": "loop:Ledger"},
        rollout={"tasks": options.tasks, "group_size": options.samples, "max_turns": options.turns},
        train={"staleness": options.staleness, "steps": options.steps},
    )
    turns = 0
    with Scripted(MODEL, config, "rl") as agent:
        feed = Feed(agent, TaskStream([Task(str(key)) for key in range(10_000)], 0))
        began, cpu = time.perf_counter(), time.process_time()
        for step in range(options.steps):
            agent.serving.publish(step)
            forest = feed.take(step)
            turns += sum(len(episode.turns) for episode in forest.episodes())
            trained = agent.update(forest, step, 0)["trained_tokens"]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            print(f"step {step + 1}: {trained:,} tokens to train on; peak memory {peak:.0f} MB", flush=True)
    wall, cpu = (time.perf_counter() - began) / turns, (time.process_time() - cpu) / turns
    print(f"{turns:,} turns: {1000 * wall:.2f} ms each, or {1000 * cpu:.2f} ms of CPU over all threads")


if __name__ == "__main__":
    main()
