"""A teacher or a judge behind an OpenAI-compatible endpoint. The SDK retries, and reads Retry-After."""

import json
import os
from typing import Any

import openai

from turncredit.anchors.asking import CUT_OFF, DECLINED, REFUSED, TOO_LONG, UNAVAILABLE, Answer
from turncredit.anchors.proposals import Rejection
from turncredit.anchors.questions import Question
from turncredit.config import AnchorConfig, TeacherConfig
from turncredit.endpoint import Busy, Endpoint, Rejected, TooLong
from turncredit.errors import TurncreditError, one_line

_BYTES_A_TOKEN = 3  # for a server that reports no usage


class Served:
    def __init__(self, teacher: TeacherConfig, settings: AnchorConfig) -> None:
        variable = teacher.key_variable
        self._endpoint = Endpoint(teacher.url or "", teacher.model, variable or "key_variable, which is not set")
        self._fields: dict[str, Any] = {"max_completion_tokens": settings.max_reply_tokens, **teacher.request}
        self.identity = [teacher.url, teacher.model, self._fields]
        key = os.environ.get(variable, "").strip() if variable else "none"
        if not key:
            raise TurncreditError(f"the key for {teacher.model} should be in {variable}, which is not set")
        # The SDK would take headers from these, and send them to whichever server this is.
        hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
        try:
            self.client = openai.AsyncOpenAI(
                api_key=key,
                base_url=self._endpoint.base,
                timeout=settings.timeout_seconds,
                max_retries=settings.retries,
                http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
            )
        finally:
            os.environ.update(hidden)

    def most_tokens(self, question: Question[Any]) -> int:
        """No token is shorter than a byte."""
        reply = max(self._fields.get(name) or 0 for name in ("max_completion_tokens", "max_tokens"))
        return len(json.dumps(self._request(question), ensure_ascii=False).encode()) + int(reply)

    async def answer(self, question: Question[Any]) -> Answer:
        fields = self._request(question)
        try:
            response = await self.client.chat.completions.with_raw_response.create(
                model=self._endpoint.model, messages=fields.pop("messages"), extra_body=fields
            )
            body = json.loads(response.content)
            choice, used = body["choices"][0], (body.get("usage") or {}).get("total_tokens")
            text, refusal = choice["message"].get("content") or "", choice["message"].get("refusal")
        except openai.APIStatusError as error:
            raise self._failure(error.status_code, error.response.text) from None
        except openai.APIError as error:
            raise Rejection(UNAVAILABLE, f"{self._endpoint.url} did not answer: {one_line(error)}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Rejection(UNAVAILABLE, f"{self._endpoint.url} did not answer with a chat completion") from None
        ending = "content_filter" if refusal else str(choice.get("finish_reason"))
        tokens = used if isinstance(used, int) else len(f"{question.messages}{text}".encode()) // _BYTES_A_TOKEN
        return Answer(str(refusal or text), tokens, {"length": CUT_OFF, "content_filter": REFUSED}.get(ending))

    def _request(self, question: Question[Any]) -> dict[str, Any]:
        schema = {"name": question.form.__name__, "schema": question.form.model_json_schema(), "strict": True}
        fields = {"response_format": {"type": "json_schema", "json_schema": schema}, **self._fields}
        return {name: value for name, value in fields.items() if value is not None} | {"messages": question.messages}

    def _failure(self, status: int, text: str) -> Exception:
        """A 403 may be a gateway's verdict on one episode. A wrong key or address would fail every request alike."""
        failure = self._endpoint.refusal(status, text)
        reasons = {Busy: UNAVAILABLE, TooLong: TOO_LONG, Rejected: DECLINED}
        reason = DECLINED if status == 403 else reasons.get(type(failure))
        return Rejection(reason, str(failure)) if reason else failure
