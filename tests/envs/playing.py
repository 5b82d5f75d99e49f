"""Plays scripted replies in an environment that a config names, and serves stand-ins for other people's services."""

import asyncio
import json

import services
from turncredit.config import EnvConfig
from turncredit.sampling.episode import play_recorded
from turncredit.sampling.loop import in_lanes
from turncredit.stages.datasets import load_all
from turncredit.stages.parts import make_driver


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


class Played:
    def __init__(self, name, data=None, **settings):
        env = EnvConfig(name=str(name), data=data and str(data), **settings)
        self.driver = make_driver(env)
        self.tasks = list(load_all(env, self.driver).tasks)

    def all(self, scripts):
        """Each script is a task and its replies."""
        return asyncio.run(in_lanes(lambda each: play_recorded(self.driver, *each), scripts, self.driver.lanes(64)))

    def __call__(self, *replies):
        return self.all([(self.tasks[0], replies)])[0]


def heard(episode):
    return [message.text for turn in episode.turns for message in turn.observations]


def serving(answer):
    """`answer` takes a request's path, JSON and headers, and returns a status and JSON."""

    def respond(method, path, headers, body):
        status, reply = answer(path, json.loads(body), headers)
        return status, {"content-type": "application/json"}, json.dumps(reply).encode()

    return services.serving(respond)


def completion(content=None, calls=(), finish="stop"):
    functions = [{"id": "x", "type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
    message = {"role": "assistant", "content": content, "tool_calls": functions}
    usage = {"prompt_tokens": 100, "completion_tokens": 7}
    return 200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
