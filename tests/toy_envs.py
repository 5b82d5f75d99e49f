"""Small environments and methods, written as a user would write them."""

import asyncio
import logging
import os
import time
import zlib
from pathlib import Path
from typing import Any

from turncredit.credit import Channel, Method
from turncredit.envs import Call, Environment, Message, Outcome, Task, ToolError, Unavailable, tool
from turncredit.episodes.forest import Fork

STUCK = []


async def cancelled():
    raise asyncio.CancelledError


class Notebook(Environment):
    """The reward is 1 for the answer "42". `task.data["requests"]` are the user's messages."""

    def __init__(self, task):
        super().__init__(task)
        self.requests = task.data.setdefault("requests", ["Take a note."])
        self.notes, self.answer = [], ""

    def start(self):
        return [Message("system", "Be brief."), Message("user", self.requests.pop(0))]

    @tool
    def note(self, text: str) -> str:
        """Add a note, and show them all."""
        self.notes.append(text)
        return " ".join(self.notes)

    @tool
    async def add(self, a: int, b: int = 1) -> dict[str, Any]:
        """Add two numbers."""
        return {"sum": a + b}

    @tool
    def trouble(self, kind: str) -> str:
        """Misbehave."""
        if kind == "hang":
            time.sleep(5)
        if kind.isdigit():
            return "word " * int(kind)
        if kind == "cycle":
            error = ValueError("again")
            raise error from error
        if kind == "cancel":
            return cancelled()
        raise {"refuse": ToolError("not allowed"), "raise": KeyError("oops"), "exit": SystemExit(0)}[kind]

    def _secret(self):
        self.notes.append("leaked")

    def respond(self, answer):
        self.answer = answer
        return self.requests.pop(0) if self.requests else None

    def outcome(self):
        if self.answer == "crash":
            raise RuntimeError("the scorer crashed")
        return Outcome(float("nan") if self.answer == "nan" else float(self.answer == "42"), self.answer == "42")


class Letters(Environment):
    """Two turns, rewarded for their share of ASCII characters. A tiny random model learns it in a few steps."""

    def __init__(self, task, outage=None):
        super().__init__(task)
        self.answers = []
        self.outage = outage  # a file that holds the share of tasks whose scorer is down

    @classmethod
    def tasks(cls, data):
        return super().tasks(data) if data else [Task(f"task-{number}") for number in range(40)]

    def start(self):
        return [Message("user", self.task.data.get("request", f"Write about {self.task.key}."))]

    def respond(self, answer):
        self.answers.append(answer)
        return "More." if len(self.answers) < 2 else None

    def score(self):
        text = "".join(self.answers)
        return sum(letter.isascii() for letter in text) / max(len(text), 1)

    def outcome(self):
        down = self.outage and Path(self.outage).exists() and float(Path(self.outage).read_text())
        if down and zlib.crc32(self.task.key.encode()) / 2**32 < down:
            raise Unavailable("the scorer is down")
        return Outcome(self.score(), self.score() > 0.8)

    def demonstrate(self, random):
        return "".join(random.choices("aéß", k=2))


class Answered(Letters):
    """It has a gold answer, and about half its turns make no progress."""

    @classmethod
    def gold_answer(cls, task):
        return "abc"

    def score(self):
        return 0.5 * (super().score() > 0.5)


class Constant(Letters):
    def outcome(self):
        return Outcome(0.35, False)


class HalfConstant(Letters):
    def outcome(self):
        return Outcome(0.35, False) if int(self.task.key[-1]) % 2 else super().outcome()


class Graded(Letters):
    """Each task has a bar of its own, so success rises by degrees. `backwards` trains for the opposite."""

    def __init__(self, task, backwards=False):
        super().__init__(task)
        self.backwards = backwards

    def outcome(self):
        bar = 0.4 + 0.6 * zlib.crc32(self.task.key.encode()) / 2**32
        return Outcome(-self.score() if self.backwards else self.score(), self.score() > bar)


class Slow(Graded):
    def outcome(self):
        time.sleep(1)
        return super().outcome()


class Waiting(Letters):
    """Its scorer takes `seconds`, and a minute for the first episode of the task `stuck`."""

    def __init__(self, task, seconds=0, stuck=None):
        super().__init__(task)
        self.seconds, self.stuck = seconds, stuck

    async def outcome(self):
        if self.stuck and self.task.key == self.stuck and not STUCK:
            STUCK.append(self.task.key)
            await asyncio.sleep(60)
        await asyncio.sleep(self.seconds)
        return super().outcome()


class Accents(Letters):
    def outcome(self):
        return Outcome(0, self.score() < 0.8)


class Careless(Letters):
    """Prints, logs and raises its key, and fails outright once `flag` exists."""

    def __init__(self, task, flag):
        super().__init__(task)
        self.flag = Path(flag)

    def outcome(self):
        keys = [os.environ[name] for name in ("TEACHER_API_KEY", "AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_URI")]
        print(keys)
        logging.warning("using %s", keys)
        if self.task.key == "task-1" or self.flag.exists():
            raise RuntimeError(f"401 for {keys}")
        return super().outcome()


class Unstorable(Letters):
    @classmethod
    def tasks(cls, data):
        return [Task(f"task-{number}", {"letters": {"a"}}) for number in range(40)]


class Padded(Letters):
    def __init__(self, task, padding):
        super().__init__(task)


class Live(Constant):
    forking = "never"


class Misspelt(Letters):
    def demonstrate(self, random):
        return [Call("notte")]


class Planted(Environment):
    """Three replies, of which only the second counts, and that only if `matters`. Luck adds to the reward."""

    def __init__(self, task, matters=True):
        super().__init__(task)
        self.matters, self.replies = matters, []

    @classmethod
    def tasks(cls, data):
        return [Task(f"task-{number}") for number in range(40)]

    def start(self):
        return [Message("user", self.task.key)]

    def respond(self, answer):
        self.replies.append(answer)
        return "Next." if len(self.replies) < 3 else None

    def outcome(self):
        good = self.matters and self.replies[1:2] == ["a"]
        luck = zlib.crc32(repr([self.task.key, self.replies]).encode()) % 2
        return Outcome(good + 0.5 * luck, good)

    def demonstrate(self, random):
        return "".join(random.choices("xyz", k=3)) if len(self.replies) == 2 else random.choice("abc")


class Vault(Environment):
    """It opens to the code 7. Its demonstrations never try, and are asked three times."""

    opened, asked = False, 0

    @classmethod
    def tasks(cls, data):
        return [Task(f"task-{number}", {"answer": "Treasure"}) for number in range(40)]

    @classmethod
    def scripted_teacher(cls, opening, steps):
        return [Call("unlock", {"code": 7})]

    def start(self):
        return [Message("user", f"Open {self.task.key}.")]

    @tool
    def unlock(self, code: int) -> str:
        """Try a code."""
        self.opened, self.done = code == 7, True
        return "tried"

    def respond(self, answer):
        self.asked += 1
        return f"heard-after-round-{self.asked}" if self.asked < 3 else None

    def outcome(self):
        return Outcome(float(self.opened), self.opened)

    def demonstrate(self, random):
        return "no"


class Counterfactual(Method):
    """A method of the user's own that uses everything on offer: forks, both scores, and two channels."""

    needs = frozenset({"fork", "turn_scores", "reference"})

    def __init__(self, alternatives=2):
        self.alternatives = alternatives

    async def gather(self, groups, policy):
        forks = [Fork(group, episode, 0, self.alternatives, turns=1) for group in groups for episode in group.scored]
        turns = [fork.episode.turns[0] for fork in forks]
        scores = zip(policy.score(turns), policy.score(turns, reference=True), strict=True)
        for fork, turn, branches, (own, start) in zip(forks, turns, await policy.fork(forks), scores, strict=True):
            fork.group.branches += branches
            others = [branch.turns[0].score for branch in branches]
            turn.evidence = {"others": others, "own": own.tolist(), "drift": float((own - start).mean())}

    def assign(self, episodes, normalise):
        gaps = normalise([e.turns[0].score - sum(e.turns[0].evidence["others"]) / self.alternatives for e in episodes])
        first = [[gap] + [0] * (len(episode.turns) - 1) for episode, gap in zip(episodes, gaps, strict=True)]
        answers = [[turn.mask("answer") * (episode.reward - 0.5) for turn in episode.turns] for episode in episodes]
        return [Channel("first", first), Channel("answers", answers, weight=0.15)]


def settings(model, **changes):
    """Overrides that turn the demo recipe into a run of a second or two."""
    base = {
        "model": model,
        "env.name": "toy_envs:Letters",
        "env.held_out": 0.5,
        "env.retries": 0,
        "precision": "fp32",
        "device": "cpu",
        "sft": "{steps: 2, tasks: 2, learning_rate: 1e-3}",
        "rollout": "{tasks: 4, group_size: 4, max_reply_tokens: 8}",
        "train": "{steps: 6, learning_rate: 1e-3, warmup_steps: 2, checkpoint_seconds: 0}",
    }
    return [f"{key}={value}" for key, value in (base | {k.replace("__", "."): v for k, v in changes.items()}).items()]
