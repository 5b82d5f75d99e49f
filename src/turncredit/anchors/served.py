"""A teacher or a judge behind an OpenAI-compatible endpoint."""

import json
import os
from typing import Any

from turncredit.anchors.asking import CUT_OFF, DECLINED, REFUSED, TOO_LONG, UNAVAILABLE, Answer
from turncredit.anchors.proposals import Rejection
from turncredit.anchors.questions import Question
from turncredit.config import AnchorConfig, TeacherConfig
from turncredit.endpoint import Busy, Endpoint, Forbidden, Garbled, Rejected, TooLong
from turncredit.errors import TurncreditError

_BYTES_A_TOKEN = 3  # for a server that reports no usage


class Served:
    def __init__(self, teacher: TeacherConfig, settings: AnchorConfig) -> None:
        variable = teacher.key_variable
        self._endpoint = Endpoint(teacher.url or "", teacher.model, variable or "key_variable, which is not set")
        self._fields: dict[str, Any] = {"max_completion_tokens": settings.max_reply_tokens, **teacher.request}
        self.identity = [teacher.url, teacher.model, self._fields]
        self._patience = settings.timeout_seconds, settings.retries
        if variable and not os.environ.get(variable, "").strip():
            raise TurncreditError(f"the key for {teacher.model} should be in {variable}, which is not set")

    def most_tokens(self, question: Question[Any]) -> int:
        """No token is shorter than a byte."""
        reply = max(self._fields.get(name) or 0 for name in ("max_completion_tokens", "max_tokens"))
        return len(json.dumps(self._request(question), ensure_ascii=False).encode()) + int(reply)

    async def answer(self, question: Question[Any]) -> Answer:
        """Any other fault, such as a wrong key or address, would fail every request alike, and so ends the stage."""
        try:
            choice, usage = await self._endpoint.insist(self._request(question), *self._patience)
        except (Busy, Garbled) as error:
            raise Rejection(UNAVAILABLE, str(error)) from None
        except (Rejected, Forbidden) as error:
            raise Rejection(TOO_LONG if isinstance(error, TooLong) else DECLINED, str(error)) from None
        text, refusal = choice["message"].get("content") or "", choice["message"].get("refusal")
        used = usage.get("total_tokens")
        ending = "content_filter" if refusal else str(choice.get("finish_reason"))
        tokens = used if isinstance(used, int) else len(f"{question.messages}{text}".encode()) // _BYTES_A_TOKEN
        return Answer(str(refusal or text), tokens, {"length": CUT_OFF, "content_filter": REFUSED}.get(ending))

    def _request(self, question: Question[Any]) -> dict[str, Any]:
        schema = {"name": question.form.__name__, "schema": question.form.model_json_schema(), "strict": True}
        fields = {"response_format": {"type": "json_schema", "json_schema": schema}, **self._fields}
        return {name: value for name, value in fields.items() if value is not None} | {"messages": question.messages}
