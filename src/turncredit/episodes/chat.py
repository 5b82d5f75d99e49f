"""Between conversations and token ids. Sampled ids go back into later prompts exactly as they were sampled."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any, Protocol, cast

from turncredit.episodes.dialects import Dialect
from turncredit.episodes.forest import Call, Image, Label, Message, Span, Turn, images_in
from turncredit.episodes.template import BREAK, RESERVED, Hole, Template
from turncredit.errors import TurncreditError

_UNENCODABLE = re.compile(f"[{RESERVED}\ud800-\udfff]")
_BLIND = (
    "a task or a tool gave an image, and only SmolVLM 1, Idefics3 and Qwen-VL models can be shown one; "
    "use one of those, or set env.options.show_images to false"
)


@dataclass(frozen=True)
class Parsed:
    text: str  # the whole reply, without its stop token
    answer: str  # what is neither reasoning nor a call
    calls: list[Call]
    spans: list[Span]


class Speller(Protocol):
    """What stands for an image in a model's prompt."""

    placeholder: int  # which a chat template writes once for each

    def spell(self, image: Image) -> Sequence[int]: ...


class Chat:
    def __init__(
        self,
        tokenizer: Any,
        stop_ids: Collection[int] = (),
        options: Mapping[str, Any] = {},
        turns: int = 0,
        images: Speller | None = None,
        dialect: Dialect | None = None,
    ) -> None:
        """`turns` is how many the episodes under way may hold. Each is in every later prompt, so its text is cached."""
        self._tokenizer, self._images = tokenizer, images
        self._template = Template(tokenizer, options, dialect)
        self.dialect = self._template.dialect
        self.foreign_calls = self._template.foreign_calls  # it has a call syntax, but none of our dialects
        cached = lru_cache(maxsize=4096 + 2 * turns)
        self._encode = cached(self._encode_pieces)
        self._inert_text = cached(self._inert)

        added = {token.content: (index, token.special) for index, token in tokenizer.added_tokens_decoder.items()}
        markup = str(tokenizer.chat_template) + "".join(self.dialect.think + self.dialect.tags)
        control = [text for text, (_, special) in added.items() if text.strip() and (special or text in markup)]
        self._control = re.compile(f"(?=(?:{'|'.join(map(re.escape, control)) or '(?!)'}))(.)")

        closers = [added[text][0] for text in control if self._template.closer.lstrip().startswith(text)]
        self._end_of_turn: int = (closers or [tokenizer.eos_token_id])[0]
        self._call_stops = [added[text][0] for text in self.dialect.stops if text in added]
        self.stop_ids = frozenset({self._end_of_turn, tokenizer.eos_token_id, *self._call_stops, *stop_ids} - {None})

    def prompt(self, opening: Sequence[Message], tools: Sequence[dict[str, Any]], turns: Sequence[Turn]) -> list[int]:
        """The ids to sample the next reply after."""
        if (images := list(images_in(opening, turns))) and not self._images:
            raise TurncreditError(_BLIND)
        history: list[Message | Hole] = [*map(self._inert_message, opening)]
        for index, turn in enumerate(turns):
            opens = turn.text.lstrip().startswith(self.dialect.think[0])
            history += [Hole(index, _body_start(turn) > 0, opens), *map(self._inert_message, turn.observations)]
        ids: list[int] = []
        for piece in self._template.render(history, self._inert(list(tools))):
            if isinstance(piece, Hole):
                turn = turns[piece.index]
                if len(ids) == turn.length - len(turn.reply) + 1 and not self.decode(ids[-1:]).strip(" "):
                    ids.pop()  # the template's space before a reply, which the model writes itself
                ids += turn.reply[0 if piece.reasons else _body_start(turn) :]
            else:
                joining = self._with_images(self._encode(piece), images) if images else self._encode(piece)
                # A reply that stopped has closed its own turn.
                closed = ids and joining and {ids[-1], joining[0]} <= self.stop_ids
                opens_results = closed and joining[0] in self._call_stops and joining[0] != ids[-1]
                ids += joining[1:] if closed and not opens_results else joining
        if images:
            raise TurncreditError("model: its chat template leaves out an image that the conversation holds")
        return ids

    def served_template(self, tools: Sequence[dict[str, Any]]) -> str:
        return self._template.served(tools)

    def parse(self, prompt: Sequence[int], reply: Sequence[int]) -> Parsed:
        ids = reply[:-1] if reply and reply[-1] in self.stop_ids else reply
        text = self.decode(ids)
        regions: list[tuple[int, Label]] = [(0, "answer")]  # where each starts
        calls = []
        for start, end, call in self._blocks(text, self._opens_reasoning(prompt)):
            regions += [(start, "call" if call else "reasoning"), (end, "answer")]
            calls += [call] if call else []
        ends = [start for start, _ in regions[1:]] + [len(text)]
        parts = [(start, label, text[start:end]) for (start, label), end in zip(regions, ends, strict=True)]
        answer = "".join(part for _, label, part in parts if label == "answer").strip()

        # Blank space and the stop token belong to the span before them.
        labelled = [(start, label) for start, label, part in parts if part.strip()] or [(0, "answer")]
        edges = [0, *self._tokens_at(ids, [start for start, _ in labelled[1:]]), len(reply)]
        spans = [Span(label, *edges[index : index + 2]) for index, (_, label) in enumerate(labelled)]
        return Parsed(text, answer, calls, spans)

    def with_aside(self, prompt: list[int], text: str, room: int) -> list[int]:
        """Adds up to `room` tokens of text to the prompt's last message, and leaves all before it as it was.

        Where the template does not end that message as it ends a user's, the text goes at the very end.
        """
        ending, aside = self._user_ending, self._encode(f"\n\n{self._inert(text)}")[: max(room, 0)]
        place = len(prompt) - len(ending) if tuple(prompt[-len(ending) :]) == ending else len(prompt)
        return [*prompt[:place], *aside, *prompt[place:]]

    @cached_property
    def _user_ending(self) -> tuple[int, ...]:
        """What follows a user's words, up to where the model replies."""
        (rendered,) = self._template.render([Message("user", "probe-user")], [])
        return self._encode(str(rendered).rpartition("probe-user")[2])

    def answer(self, turn: Turn) -> str:
        return self.parse(turn.prompt(), turn.reply).answer

    def lead_in(self, prompt: Sequence[int], reply: Sequence[int], header: str) -> tuple[int, str]:
        """The count of ids to keep, and the text to add, for a reply to answer under `header` after its reasoning.

        That is in place of its first call, or else of its own answer.
        """
        text, reasoning = self.parse(prompt, reply).text, self._opens_reasoning(prompt)
        blocks = list(self._blocks(text, reasoning))
        reasoned = blocks[-1][1] if blocks else 0
        place = next((start for start, _, call in blocks if call), max(text.rfind(header), reasoned))
        keep = self._token_at(reply, place)
        keep -= len(self.decode(reply[:keep])) > place  # a token may run on into the call
        opener, closer = self.dialect.think
        unclosed = opener in (opener * reasoning + text[:place]).rpartition(closer)[2]
        return keep, text[len(self.decode(reply[:keep])) : place] + closer * unclosed + header

    def length_through(self, ids: Sequence[int], text: str) -> int | None:
        """How many of the ids it takes to spell the first `text` in them, if there is one."""
        before, found, _ = self.decode(ids).partition(text)
        return self._token_at(ids, len(before + found)) if found else None

    def label(self, turn: Turn, prompt: Sequence[int]) -> str:
        """Fills in what the turn's reply says, and returns its answer."""
        parsed = self.parse(prompt, turn.reply)
        turn.text, turn.calls, turn.spans = parsed.text, parsed.calls, parsed.spans
        return parsed.answer

    def write(
        self, prompt: Sequence[int], reply: str | Sequence[Call], preface: str = "", thought: str = ""
    ) -> list[int]:
        """The ids of a whole reply that a teacher wrote: an answer, or calls. A `preface` goes before calls."""
        stop, (opener, closer) = self._end_of_turn, self.dialect.think
        if isinstance(reply, str):
            text = self._inert(reply)
        else:
            text = self._template.spell(self._inert_calls(reply), self._inert(preface))
            stop = self._call_stops[0] if self.dialect.results_need_calls else stop
        if self._opens_reasoning(prompt):
            text = f"{self._inert(thought.strip())}\n{closer}\n\n{text}"
        elif thought.strip() and self.can_reason(prompt):
            text = f"{opener}{self.dialect.thought_heading}{self._inert(thought.strip())}\n{closer}\n\n{text}"
        return [*self._encode(text), stop]

    def can_reason(self, prompt: Sequence[int]) -> bool:
        closed = self.dialect.think[1] in self.decode(prompt[-8:])
        takes = self._template.takes_reasoning or self.dialect.reasons
        return self._opens_reasoning(prompt) or (takes and not closed)

    def encode(self, text: str) -> list[int]:
        """The ids of trusted text, such as a prefill, in which control tokens count."""
        return list(self._encode(text))

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)
        return text

    def _opens_reasoning(self, prompt: Sequence[int]) -> bool:
        return self.decode(prompt[-8:]).rstrip().endswith(self.dialect.think[0])

    def _blocks(self, text: str, reasoning: bool) -> Iterator[tuple[int, int, Call | None]]:
        """Calls and reasoning blocks (None) from left to right, so neither is found inside the other.

        A reasoning block takes in the blank space after it. One that is never closed runs to the end.
        """
        opener, closer = self.dialect.think
        ending = re.compile(rf"{re.escape(closer)}\s*|\Z")
        position, thought = 0, 0 if reasoning else -1  # where the next reasoning block opens, or the text ends
        while position < len(text):
            if thought < position:
                found = text.find(opener, position)
                thought = len(text) if found < 0 else found
            if not (call := next(self.dialect.find(text, position, thought), None)) and thought == len(text):
                return
            block = call or (thought, next(ending.finditer(text, thought)).end(), None)
            yield block
            position = block[1]

    def _tokens_at(self, ids: Sequence[int], characters: Sequence[int]) -> Iterator[int]:
        """`_token_at` for each in order, decoding only from the one before: a reply that loops has thousands."""
        at = spelt = 0
        for character in characters:
            lead, end = max(at - 8, 0), at + 16  # how a token is spelt can depend on the few before it
            skipped = spelt - len(self.decode(ids[lead:at]))
            while end < len(ids) and skipped + len(self.decode(ids[lead:end])) < character:
                end += end - at
            at = lead + self._token_at(ids[lead:end], character - skipped)
            spelt = skipped + len(self.decode(ids[lead:at]))
            yield at

    def _token_at(self, ids: Sequence[int], character: int) -> int:
        return bisect_left(range(len(ids)), character, key=lambda count: len(self.decode(ids[:count])))

    def _encode_pieces(self, text: str) -> tuple[int, ...]:
        encode = partial(self._tokenizer.encode, add_special_tokens=False)
        first, *rest = text.split(BREAK)
        ids = encode(first)
        for piece in rest:
            # SentencePiece puts a space before a text's first word. A line break in front takes that space.
            guard, guarded = encode("\n"), encode(f"\n{piece}")
            ids += guarded[len(guard) :] if guarded[: len(guard)] == guard else encode(piece)
        return tuple(ids)

    def _with_images(self, ids: Sequence[int], images: list[Image]) -> tuple[int, ...]:
        """Takes as many from the front of `images` as there are placeholders."""
        speller = cast(Speller, self._images)
        spelt = (speller.spell(images.pop(0)) if token == speller.placeholder else [token] for token in ids)
        return tuple(chain.from_iterable(spelt))

    def _inert_message(self, message: Message) -> Message:
        text, name = self._inert_text(message.text), self._inert_text(message.name)
        return Message(message.role, text, message.images, name, self._inert_calls(message.calls))

    def _inert_calls(self, calls: Sequence[Call]) -> tuple[Call, ...]:
        return tuple(Call(*self._inert([call.name, call.arguments])) for call in calls)

    def _inert(self, value: Any) -> Any:
        """Marks a break inside each control token in outside text, so that it is tokenised as plain text."""
        if isinstance(value, str):
            return self._control.sub(rf"\1{BREAK}", _UNENCODABLE.sub("\ufffd", value))
        if isinstance(value, dict):
            return {self._inert(key): self._inert(item) for key, item in value.items()}
        return [self._inert(item) for item in value] if isinstance(value, list | tuple) else value


def _body_start(turn: Turn) -> int:
    """Where a reply goes on after the reasoning that it starts with. The stop token is never reasoning."""
    if not turn.spans or turn.spans[0].label != "reasoning":
        return 0
    return min(turn.spans[0].end, len(turn.reply) - (turn.stop == "stop"))
