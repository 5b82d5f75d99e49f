"""Puts questions to a teacher or a judge: each at most once, and within the run's budget of tokens."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from turncredit.anchors.proposals import Rejection
from turncredit.anchors.questions import Form, Question
from turncredit.episodes.files import read_stored, reading
from turncredit.seeds import digest
from turncredit.tracking.store import Store, to_json

FORMAT = 1
UNAVAILABLE, DECLINED = "the server did not answer", "the server rejected the request"
OVER_BUDGET = "anchor.token_budget is spent"
CUT_OFF, REFUSED, TOO_LONG = "the answer was cut off", "the model refused", "the episode is too long for the model"
_SPENT = "answers/spent.json"


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int = 0  # that were paid for
    fault: str | None = None


class Model(Protocol):
    identity: Any  # JSON that differs wherever its answers might

    def most_tokens(self, question: Question[Any]) -> int:
        """What an answer could cost."""

    async def answer(self, question: Question[Any]) -> Answer:
        """Raises a `Rejection` only if nothing was paid."""


def tokens_spent(store: Store) -> int:
    with reading(store.uri(_SPENT)):
        return int(json.loads(store.read(_SPENT) or "{}").get("tokens", 0))


class Asker:
    """Each answer is stored as it arrives, usable or not. `stores` are the run's own, then those that it resumes."""

    def __init__(self, model: Model, stores: Sequence[Store], budget: int) -> None:
        self._model, self._stores, self._budget = model, stores, budget
        self._spent, self._reserved = max(map(tokens_spent, stores)), 0  # each count takes in those before it
        self._settled = asyncio.Condition()
        self._asking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ask(self, question: Question[Form]) -> Form:
        file = f"answers/{digest([self._model.identity, question.identity])}.json"
        async with self._asking[file]:  # equal episodes make equal questions
            answer = self._stored(file) or await self._buy(question, file)
        if answer.fault:
            raise Rejection(answer.fault, answer.text[-500:])
        return question.read(answer.text)

    def _stored(self, file: str) -> Answer | None:
        if not (found := next(filter(None, (store.read(file) for store in self._stores)), None)):
            return None
        with reading(file):
            return Answer(**read_stored(file, found, FORMAT))

    async def _buy(self, question: Question[Any], file: str) -> Answer:
        async with self._reserving(self._model.most_tokens(question)):
            answer = await self._model.answer(question)
            self._spent += answer.tokens
            self._stores[0].write(file, to_json({"format": FORMAT, **asdict(answer)}))
            self._stores[0].write(_SPENT, to_json({"format": FORMAT, "tokens": self._spent}))
        return answer

    @asynccontextmanager
    async def _reserving(self, tokens: int) -> AsyncIterator[None]:
        """So that the requests under way cannot pass the budget together."""

        def fits() -> bool:
            return not tokens or self._spent + self._reserved + tokens <= self._budget

        async with self._settled:
            await self._settled.wait_for(lambda: fits() or not self._reserved)
            if not fits():
                raise Rejection(OVER_BUDGET)
            self._reserved += tokens
        try:
            yield
        finally:
            async with self._settled:
                self._reserved -= tokens
                self._settled.notify_all()
