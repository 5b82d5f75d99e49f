"""`appworld`: everyday tasks done by writing code against apps' APIs, in AppWorld's own environment server."""

import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import aiohttp
from pydantic import Field

from turncredit.config import Url
from turncredit.envs.base import Environment, Outcome
from turncredit.envs.outages import EnvironmentFailure
from turncredit.envs.rows import data_files
from turncredit.envs.tools import tool
from turncredit.episodes.forest import Message, Task
from turncredit.errors import TurncreditError

CODE_SECONDS = 30  # the server stops the model's code at this, well within the default limit on a step
_GUIDE = """You do tasks for your supervisor by running Python that calls their apps through the object `apis`.
Variables last from one call to the next, and you see only what you print. To find your way:
print(apis.api_docs.show_app_descriptions())
print(apis.api_docs.show_api_descriptions(app_name="supervisor"))
print(apis.api_docs.show_api_doc(app_name="supervisor", api_name="show_account_passwords"))
When you have finished, run apis.supervisor.complete_task(), with answer=... if the task asks a question."""


class AppWorld(Environment):
    forking = "replay"  # each episode starts from the task's own databases and seed
    split_by, family_metric = "scenario", "sgc"
    _free: ClassVar[list[str]]

    def __init__(self, task: Task, urls: Annotated[list[Url], Field(min_length=1)]) -> None:
        super().__init__(task)
        self._url, self._brief, self._report = "", "", None

    @classmethod
    def with_options(cls, options: Mapping[str, Any]) -> type[Self]:
        """A server holds one world, so each URL serves one episode at a time."""
        urls = list(dict.fromkeys(url.rstrip("/") for url in options["urls"]))
        return cls.variant(_free=urls, max_episodes=len(urls), exclusive_services=True)

    @classmethod
    def tasks(cls, data: Path | None) -> Iterator[Task]:
        """From AppWorld's lists in data/datasets, with one id a line."""
        if data is None:
            raise TurncreditError("env.data is required: give one of AppWorld's lists, such as data/datasets/train.txt")
        for file in data_files(data):
            for number, line in enumerate(file.read_text("utf-8-sig", "replace").split("\n"), 1):
                key, where = line.strip().partition(":")[0], f"{file}, line {number}"
                scenario, _, variation = key.partition("_")
                if key and not (scenario.isalnum() and variation.isdigit()):
                    raise TurncreditError(f"{where} should be a task's id, as in 82e2fac_1")
                if key:
                    yield Task(key, {"scenario": scenario, "variation": int(variation)}, where=where)

    async def open_episode(self) -> None:
        self._url = self._url or self._free.pop(0)
        # The name keeps apart the files of servers that share a folder.
        name = f"turncredit-{uuid.uuid5(uuid.NAMESPACE_URL, self._url).hex[:8]}"
        task = await self._post("initialize", experiment_name=name, timeout_seconds=CODE_SECONDS)
        who = "I am {first_name} {last_name}. My email is {email}, and my phone number is {phone_number}."
        self._brief = f"{who.format(**task['supervisor'])}\n\n{task['instruction']}"

    async def close_episode(self) -> None:
        try:
            if self._brief:
                await self._post("close")
        finally:
            if self._url:
                self._free.append(self._url)

    def start(self) -> list[Message]:
        return [Message("system", _GUIDE), Message("user", self._brief)]

    @tool
    async def execute(self, code: str) -> str:
        """Run Python, and see what it prints."""
        self._report = None
        return str(await self._post("execute", code=code))

    async def end_turn(self) -> None:  # type: ignore[override]
        self.done = bool(await self._post("task_completed"))

    async def score(self) -> float:
        return (await self.outcome()).metrics["tests_passed"]

    async def outcome(self) -> Outcome:
        report = self._report = self._report or await self._post("evaluate", suppress_errors=True)
        success = bool(report["success"])
        metrics = {"tgc": float(success), "tests_passed": len(report["passes"]) / report["num_tests"]}
        return Outcome(float(success), success, metrics)

    async def _post(self, route: str, **body: Any) -> Any:
        async with (
            aiohttp.ClientSession() as session,
            session.post(f"{self._url}/{route}", json={"task_id": self.task.key, **body}) as response,
        ):
            if response.status in (429, 503):
                response.raise_for_status()
            if response.status != 200:
                raise EnvironmentFailure(
                    f"AppWorld answered {response.status} to {route}: {await response.text():.200}"
                )
            return (await response.json())["output"]
