"""The work that every contender is given."""

import json
import random
import re
import zlib
from collections import Counter
from collections.abc import Sequence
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

    def conversation(self, task: int) -> list[dict[str, str]]:
        """One to imitate, whose every message is its own."""
        lengths = {"system": self.system_tokens, "user": self.task_tokens, "assistant": self.reply_tokens}
        return [{"role": role, "content": _text(f"{role} {task}", length)} for role, length in lengths.items()]


class OrdersScript:
    """Replies to `orders` as a warm-started model does: a lookup, each remedy in turn, and a last word.

    A contender samples each token as usual, and is then given the script's, so all play the same turns and tokens.
    """

    def __init__(self, tokenizer) -> None:
        self._tokenizer, self._asked, self._tokens = tokenizer, Counter(), 0

    def reply(self, prompt: Sequence[int]) -> list[int]:
        text = self._tokenizer.decode(prompt)
        order = int(re.search(r"[Oo]rder (\d+)", text)[1])
        self._asked[text] += 1
        remedy = ("cancel", "recall", "refund")[self._asked[text] % 3]
        calls = (json.dumps({"name": name, "arguments": {"order": order}}) for name in ("lookup", remedy))
        replies = [*(f"<tool_call>\n{call}\n</tool_call>" for call in calls), "Done."]
        reply = self._tokenizer.encode(replies[text.count("<tool_response>")] + "<|im_end|>")
        self._tokens += len(prompt) + len(reply)
        return reply

    def take_tokens(self) -> int:
        """Of every prompt and reply since it was last asked."""
        tokens, self._tokens = self._tokens, 0
        return tokens


def _text(seed: str, tokens: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=tokens))


def reward(reply: str) -> float:
    """A hash of the reply, so that no group is tied and every token is trained."""
    return zlib.crc32(reply.encode()) / 2**32
