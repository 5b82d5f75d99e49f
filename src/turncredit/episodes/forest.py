"""Episodes as a forest of turns. Episodes that branch from one another share the turns before the branch."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Origin = Literal["policy", "teacher", "probe", "counterfactual"]
Label = Literal["reasoning", "call", "answer"]
Stop = Literal["stop", "length"]
End = Literal["finished", "truncated", "max_turns", "context_full", "error"]
Ints = NDArray[np.int64]
PLACE = "\ufffc"  # Unicode's mark for an object in text
CANDIDATE = r"[A-Za-z][A-Za-z0-9_-]{0,39}"  # the name of a turn that might be trained alone


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)  # an encoded file, such as a PNG

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def __deepcopy__(self, _: object) -> "Image":
        return self  # with its digest, which every episode would otherwise compute again


@dataclass(frozen=True)
class Task:
    key: str  # decides the side of the held-out split, so it must never change
    data: dict[str, Any] = field(default_factory=dict)
    stratum: str = ""  # batches are balanced over strata
    where: str = field(default="", compare=False, repr=False)  # its file and line, until it is stored
    images: tuple[Image, ...] = ()

    @classmethod
    def of(cls, stored: dict[str, Any], where: str = "") -> "Task":
        images = tuple(Image(base64.b64decode(each)) for each in stored.get("images", ()))
        return cls(stored["key"], stored["data"], stored["stratum"], where, images)

    @property
    def name(self) -> str:
        return f"task {self.key!r}" + (f" ({self.where})" if self.where else "")

    @property
    def stored(self) -> dict[str, Any]:
        images = {"images": [base64.b64encode(each.data).decode() for each in self.images]} if self.images else {}
        return {"key": self.key, "data": self.data, **images, "stratum": self.stratum}

    @property
    def content(self) -> Any:
        """What sets the problem, as JSON."""
        return [self.data, *(each.digest for each in self.images)] if self.images else self.data


@dataclass(frozen=True)
class Message:
    """Anything in a conversation that the model did not write. An assistant's is a recording, in an opening."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    images: tuple[Image, ...] = ()
    name: str = ""  # the tool that answered
    calls: tuple["Call", ...] = field(default=(), hash=False)  # an assistant's, which are shown and never run

    def __post_init__(self) -> None:
        if self.role not in ("system", "user", "assistant", "tool") or not isinstance(self.text, str):
            raise TypeError(f"a Message needs the role system, user, assistant or tool, and text; got {self!r:.200}")
        object.__setattr__(self, "images", tuple(self.images))  # a list would keep it from being hashed
        object.__setattr__(self, "calls", tuple(self.calls))

    @property
    def record(self) -> dict[str, Any]:
        """As a judge or a teacher is shown it."""
        return {self.role: self.text} | ({"calls": [call.record for call in self.calls]} if self.calls else {})

    def parts(self) -> list[str | Image]:
        """Its images come first, unless its text has a `PLACE` for each."""
        pieces = self.text.split(PLACE) if self.images else [self.text]
        if len(pieces) != len(self.images) + 1:
            pieces = [""] * len(self.images) + ["".join(pieces)]
        return [part for pair in zip_longest(pieces, self.images) for part in pair if part]


@dataclass
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    invalid: str | None = None  # why no tool ran
    failure: str | None = None  # what the tool raised, other than a refusal of its own
    refused: bool = field(default=False, compare=False)  # whether the tool answered with an error of its own

    @property
    def record(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.arguments}

    @property
    def worked(self) -> bool:
        return not (self.invalid or self.failure or self.refused)


@dataclass(frozen=True)
class Span:
    """A range of `Turn.reply`."""

    label: Label
    start: int
    end: int


@dataclass(eq=False)
class Turn:
    """One model reply.

    Its prompt is the first `kept` ids of its parent's path, then `context`. `kept` falls short of the whole path
    only where the chat template rewrote history.
    """

    parent: "Turn | None" = field(repr=False)
    kept: int
    context: list[int]
    tokens: list[int]  # the ids as sampled; only these are ever trained
    logprobs: list[float]  # the sampler's, one for each token; empty for a teacher's turn
    prefill: list[int] = field(default_factory=list)  # the given start of the reply, before `tokens`
    version: int = 0  # the training steps behind the weights that sampled it
    stop: Stop = "stop"
    text: str = ""
    spans: list[Span] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    observations: list[Message] = field(default_factory=list)
    images: tuple[Image, ...] = ()  # those in the prompt, in order
    score: float | None = None
    user_turn: int = 0
    origin: Origin = "policy"
    evidence: dict[str, Any] = field(default_factory=dict)  # what a credit method gathered, as JSON values

    @classmethod
    def after(
        cls, history: Sequence["Turn"], prompt: list[int], tokens: list[int], images: tuple[Image, ...] = ()
    ) -> "Turn":
        """A teacher's turn, until a sampler says otherwise."""
        parent = history[-1] if history else None
        kept = shared_length(parent.path(), prompt) if parent else 0
        asked = parent.user_turn + any(message.role == "user" for message in parent.observations) if parent else 0
        return cls(parent, kept, prompt[kept:], tokens, [], images=images, user_turn=asked, origin="teacher")

    @property
    def reply(self) -> list[int]:
        return self.prefill + self.tokens

    @property
    def length(self) -> int:
        return self.kept + len(self.context) + len(self.prefill) + len(self.tokens)

    def lineage(self) -> list["Turn"]:
        """The turns from the root to this one."""
        turns = [self]
        while (parent := turns[-1].parent) is not None:
            turns.append(parent)
        return turns[::-1]

    def path(self) -> list[int]:
        """The prompt and the reply."""
        ids: list[int] = []
        for turn in self.lineage():
            ids[turn.kept :] = turn.context + turn.reply
        return ids

    def prompt(self) -> list[int]:
        return self.path()[: self.length - len(self.reply)]

    def mask(self, label: Label) -> NDArray[np.bool_]:
        """Which of `tokens` carry this label."""
        mask = np.zeros(len(self.reply), bool)
        for span in self.spans:
            mask[span.start : span.end] |= span.label == label
        return mask[len(self.prefill) :]


@dataclass(eq=False)
class Episode:
    turns: list[Turn]
    reward: float | None = None  # None if it ended in an error or was never scored
    success: bool = False
    end: End = "finished"
    error: str | None = None
    excused: bool = False  # the error was a simulated user's, so it is not even a failure in evaluation
    metrics: dict[str, float] = field(default_factory=dict)  # the environment's own
    seconds: float = 0.0  # by the clock, while it shared the sampler with others. It is not stored.

    @property
    def candidates(self) -> list[str | None]:
        """The candidate that each turn is part of. Unless the environment said, each is one of its own."""
        return [turn.evidence.get("candidate", f"turn-{k}") for k, turn in enumerate(self.turns, 1)]

    def action(self, candidate: str) -> slice:
        """The first run of turns that are part of a candidate. It is empty if the episode never got there."""
        names = self.candidates
        start = names.index(candidate) if candidate in names else len(names)
        return slice(start, next((k for k in range(start, len(names)) if names[k] != candidate), len(names)))

    def label(self, candidate: str) -> float:
        return self.metrics.get(f"label.{candidate}", self.reward or 0.0)


@dataclass(eq=False)
class Group:
    """The episodes of one task."""

    task: Task
    opening: list[Message] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    branches: list[Episode] = field(default_factory=list)  # probes and counterfactuals: kept, never trained

    @property
    def scored(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.reward is not None]


@dataclass(eq=False)
class Forest:
    groups: list[Group]
    fingerprint: str = ""  # of the weights that sampled it

    def episodes(self) -> Iterator[Episode]:
        for group in self.groups:
            yield from group.episodes


@dataclass(frozen=True)
class Fork:
    """A request to play on from just before `episode.turns[turn]`, with the environment as it was there."""

    group: Group
    episode: Episode
    turn: int  # one past the last goes on from its observations
    count: int = 1
    keep: int = 0  # ids of that turn's reply to keep, to branch inside it
    prefill: str = ""  # text that follows them. If it ends in a stop token, it is a teacher's whole turn.
    turns: int | None = None  # how many replies to play; None plays to the end
    act: bool = True  # False samples one reply and shows it to no environment, as a probe does
    rewarded: bool = True  # False never asks the environment for an outcome
    greedy: bool = False
    origin: Origin = "counterfactual"
    reply: Sequence[int] = ()  # the ids of a whole reply, to play there in place of sampling one
    max_tokens: int | None = None  # for each reply, if it is to be shorter than the rollout allows
    through: str = ""  # text after which each reply is ended, whatever the model went on to write


def images_in(opening: Sequence[Message], turns: Sequence[Turn]) -> tuple[Image, ...]:
    """Those that the next reply's prompt holds, in order."""
    heard = chain(opening, *(turn.observations for turn in turns))
    return tuple(image for message in heard for image in message.images)


def shared_length(a: Sequence[int] | Ints, b: Sequence[int] | Ints) -> int:
    """The length of the longest common prefix."""
    length = min(len(a), len(b))
    differing = np.flatnonzero(np.not_equal(a[:length], b[:length]))
    return int(differing[0]) if len(differing) else length
