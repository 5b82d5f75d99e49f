"""The work that both trainers do in one GRPO step."""

import random
import zlib
from dataclasses import dataclass

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEARNING_RATE = 1e-6

# Each of these is one token, with or without a space before it.
WORDS = ("order", "item", "price", "stock", "ship", "box", "time", "day", "name", "list", "check", "code", "note")


@dataclass(frozen=True)
class Workload:
    prompts: int = 4
    samples: int = 8
    system_tokens: int = 600
    task_tokens: int = 60
    reply_tokens: int = 32

    def messages(self, task: int) -> list[dict[str, str]]:
        """Every task has the same system prompt and its own request."""
        return [
            {"role": "system", "content": _text("system", self.system_tokens)},
            {"role": "user", "content": _text(f"task {task}", self.task_tokens)},
        ]


WORKLOADS = {
    "shared-prompt": Workload(),
    "long-replies": Workload(prompts=2, system_tokens=16, task_tokens=32, reply_tokens=256),
}


def _text(seed: str, tokens: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=tokens))


def reward(reply: str) -> float:
    """A hash of the reply, so that no group is tied and every token is trained."""
    return zlib.crc32(reply.encode()) / 2**32
