"""What makes an anchor valid, and a gain clear."""

import json
import re
from collections.abc import Iterator
from math import comb
from typing import Any

from turncredit.anchors.proposals import Proposal, Rejection
from turncredit.anchors.teachers import UNPARSED, plain
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Group, Turn

CHANCE = 0.05  # of keeping an anchor that makes no difference
SHORT_ANSWER = 3  # characters


def reply_of(proposal: Proposal, turn: Turn, chat: Chat, most_tokens: int) -> list[int]:
    """The anchor's ids, in the student's own syntax. A student that does not reason says the thought before a call."""
    prompt, answer = turn.prompt(), proposal.answer.strip()
    preface = "" if chat.can_reason(prompt) else proposal.thought
    ids = chat.write(prompt, proposal.calls or answer, preface, proposal.thought)
    parsed = chat.parse(prompt, ids)
    if not (proposal.calls or answer) or parsed.calls != proposal.calls:
        raise Rejection(UNPARSED)
    if len(ids) > most_tokens:
        raise Rejection("it is longer than the student may reply")
    if plain(turn.calls) == proposal.calls and (proposal.calls or chat.answer(turn) == parsed.answer):
        raise Rejection("it repeats the original")
    return ids


def check_leak(proposal: Proposal, group: Group, turn: Turn, gold: str | None) -> None:
    """A student cannot learn to know what its history does not show."""
    history, accepted = turn.lineage()[:-1], group.task.data.get("answer")
    heard = [*group.opening, *(message for each in history for message in each.observations)]
    seen = "\n".join([*(message.text for message in heard), *(each.text for each in history)])
    said = "\n".join([proposal.thought, proposal.answer, *_values([call.arguments for call in proposal.calls])])
    for answer in map(str, [gold or "", *(accepted if isinstance(accepted, list) else ())]):
        # One as short as "no" or "3" turns up by chance in a thought or an argument.
        if _holds(said if len(answer) > SHORT_ANSWER else proposal.answer, answer) and not _holds(seen, answer):
            raise Rejection("it holds the gold answer, which its history does not")


def identity(proposal: Proposal, turn: Turn) -> str:
    """Equal for two anchors that do the same after the same history, whatever their thoughts."""
    return json.dumps([turn.prompt(), [vars(call) for call in proposal.calls], proposal.answer.strip()], sort_keys=True)


def clear_gain(wins: int, tries: int, wins_without: int, tries_without: int) -> bool:
    """Fisher's exact test, one-sided."""
    total = wins + wins_without
    ways = sum(comb(tries, won) * comb(tries_without, total - won) for won in range(wins, total + 1))
    return ways <= CHANCE * comb(tries + tries_without, total)


def _holds(text: str, answer: str) -> bool:
    """As whole words or numbers, whatever the case, the spacing and the separators of thousands."""
    text, answer = (re.sub(r"(?<=\d),(?=\d{3}\b)", "", each) for each in (text, answer))
    words = r"\s+".join(map(re.escape, answer.strip().rstrip(".").split()))
    return bool(words and re.search(rf"(?<!\w)(?<!\d\.){words}(?!\w|\.\d)", text, re.IGNORECASE))


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield str(value)
