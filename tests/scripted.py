"""A sampler that follows a script, and real chat templates on a real tokenizer."""

import asyncio
import json
from contextlib import nullcontext
from functools import cache
from importlib.metadata import distribution

from transformers import AutoTokenizer

from turncredit.config import RolloutConfig
from turncredit.envs.driver import Driver
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Task
from turncredit.sampling.rollout import Rollout
from turncredit.sampling.sampler import Reply

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QWEN = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
_LLAMA = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>", "<|python_tag|>"]
_GEMMA4 = [f"<|{name}>" for name in ("turn", "tool", "tool_call", "tool_response", "channel")]
_GEMMA4 += [f"<{name[2:-1]}|>" for name in _GEMMA4] + ['<|"|>']
# Each family's own tokens: special ones, and ones that are added but not special.
FAMILIES = {
    "smollm2": ([], []),
    "qwen2_5": ([], _QWEN[2:4]),
    "qwen3": ([], _QWEN),
    "qwen3_5_think": ([], _QWEN),
    "llama3": (_LLAMA, []),
    "llama3_1": (_LLAMA, []),
    "llama3_2": (_LLAMA, []),
    "gemma": (["<start_of_turn>", "<end_of_turn>"], []),
    "gemma3": (["<start_of_turn>", "<end_of_turn>"], []),
    "gemma4": (_GEMMA4, []),
    "smolvlm": (["<end_of_utterance>"], []),
}


@cache
def tokenizer(family):
    loaded = AutoTokenizer.from_pretrained(SMOLLM)
    loaded.add_tokens(FAMILIES[family][0], special_tokens=True)
    loaded.add_tokens(FAMILIES[family][1])
    if family != "smollm2":
        loaded.chat_template = distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja").read_text()
    return loaded


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Script:
    """Each reply is text, calls, a list of exact ids, or a function of the request. They are given out in order."""

    fingerprint = "script"

    def __init__(self, chat, replies):
        self.chat, self.replies, self.requests = chat, iter(replies), []

    async def sample(self, request):
        self.requests.append(request)
        reply = next(self.replies)
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, str):
            reply = self.chat.encode(reply) + self.chat.write([], "")
        elif not isinstance(reply[0], int):
            reply = self.chat.write([], reply)
        tokens = reply[: request.max_tokens]
        return Reply(tokens, [-1.0] * len(tokens), "stop" if tokens[-1] in request.stop_ids else "length", 0)

    def lane(self):
        return nullcontext()

    def seat(self, group):
        return nullcontext(self.sample)


def rollout(environment, replies, family="smollm2", timeout=30, keep_states=False, stop_ids=(), **settings):
    config = RolloutConfig(**{"concurrency": 1} | settings)
    chat = Chat(tokenizer(family), stop_ids, config.template_options)
    return Rollout(Driver(environment, {}, timeout, 2), chat, Script(chat, replies), config, keep_states)


def play(rollout, samples=1, **data):
    """One group."""
    return asyncio.run(rollout.play([Task("task", data)], samples, 0, 1.0)).groups[0]
