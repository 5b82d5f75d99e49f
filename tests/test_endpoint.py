"""The client for OpenAI-style endpoints, against the errors that OpenAI's service gives."""

import asyncio
import re
import time
from email.utils import formatdate

import pytest

import services
from playing import Played, completion, serving, write_rows
from turncredit.config import load_config
from turncredit.endpoint import Busy, Endpoint, Rejected
from turncredit.envs import Environment, Message, Outcome
from turncredit.errors import TurncreditError
from turncredit.sampling.remote import Remote


class Dotted(Environment):
    tools = tuple({"type": "function", "function": {"name": name}} for name in ("a.b", "a_b"))

    def start(self):
        return [Message("user", "Go.")]

    def call(self, call):
        return call.name

    def outcome(self):
        return Outcome(1.0, True)


def ask(url, retries=3):
    return asyncio.run(Endpoint(url, "m", "UNSET_KEY").insist({"temperature": 0}, 5, retries))


def test_an_empty_account_is_not_asked_again():
    asked, error = [], {"message": "...", "type": "insufficient_quota", "code": "credit_balance_exhausted"}
    with (
        serving(lambda *_: asked.append(1) or (429, {"error": error})) as url,
        pytest.raises(TurncreditError, match="add credit"),
    ):
        ask(url)
    assert len(asked) == 1


def test_a_refused_temperature_names_the_setting_that_leaves_it_out():
    error = {"message": "Unsupported value: 'temperature' does not support 0 with this model."}
    with serving(lambda *_: (400, {"error": error})) as url, pytest.raises(Rejected, match=r"\{temperature: null\}"):
        ask(url)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (lambda: {"Retry-After": "20"}, 20),
        (lambda: {"Retry-After": "20", "retry-after-ms": "9000"}, 9),
        (lambda: {"Retry-After": formatdate(time.time() + 30, usegmt=True)}, 30),
        (lambda: {"Retry-After": "soon"}, 0),
    ],
)
def test_the_wait_that_a_server_asks_for_is_read(headers, seconds):
    with services.serving(lambda *_: (429, headers(), b"")) as url, pytest.raises(Busy) as caught:
        ask(url, retries=0)
    assert caught.value.asked_seconds == pytest.approx(seconds, abs=3)


def test_a_proxy_is_used_unless_the_host_is_exempt(monkeypatch):
    with serving(lambda *_: completion("direct")) as url, serving(lambda path, *_: completion(path)) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert ask(url)[0]["message"]["content"] == f"{url}/chat/completions"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ask(url)[0]["message"]["content"] == "direct"


@pytest.mark.parametrize("strict", [True, False])
def test_tools_are_renamed_only_for_a_server_that_refuses_their_names(tmp_path, strict):
    played, sent = Played(f"{__file__}:Dotted", write_rows(tmp_path / "tasks", [{"key": 1}, {"key": 2}])), []

    def model(_, body, __):
        offered = [tool["function"]["name"] for tool in body["tools"]]
        called = [call["function"]["name"] for each in body["messages"] for call in each.get("tool_calls", ())]
        if strict and not all(re.fullmatch(r"[\w-]{1,64}", name) for name in offered + called):
            return 400, {"error": {"message": "Invalid 'tools[0].function.name': string does not match pattern."}}
        sent.append(offered)
        return completion("done") if called else completion(None, [(name, "") for name in (*offered, "made up")])

    with serving(model) as url:
        remote = Remote(played.driver, Endpoint(url, "m", "UNSET_KEY"), load_config("demo"))
        episodes = list(asyncio.run(remote.play(played.tasks, 1, 0, 0)).episodes())
    assert [[call.name for call in each.turns[0].calls] for each in episodes] == [["a.b", "a_b", "made up"]] * 2
    assert [each.end for each in episodes] == ["finished"] * 2 and (sent[0] != ["a.b", "a_b"]) == strict
