"""`doctor`'s checks of the tasks, the environment and the services. They load no model."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from turncredit.config import Config
from turncredit.endpoint import Busy
from turncredit.envs import Attempt, Message, Prompted, Task
from turncredit.envs.conversations import Conversation
from turncredit.envs.driver import Driver
from turncredit.envs.judge import Judge
from turncredit.envs.outages import EnvironmentFailure
from turncredit.envs.prompted import prompt_of
from turncredit.envs.tools import Schema
from turncredit.errors import TurncreditError, one_line
from turncredit.sampling.episode import play_recorded
from turncredit.seeds import digest
from turncredit.stages.ancestry import marks_of, unseen
from turncredit.stages.checks import check_fit, check_gold
from turncredit.stages.datasets import CONVERSATIONS, TaskSet, load_sets
from turncredit.stages.parts import make_driver
from turncredit.stages.probe import Finding, probe

PROBED_TASKS = 5
_BUGS = ("NameError", "UnboundLocalError", "AttributeError", "ImportError", "ModuleNotFoundError")
OPENING_SECONDS = 5  # for each side of the split
Line = tuple[str, str, str]  # the check; ok, note or FAILED; and what it found
Start = tuple[list[Message], list[Schema]]


def examine(config: Config) -> Iterator[Line]:
    driver = make_driver(config.env)
    check_fit(config, driver)
    sets = load_sets(config, driver)
    check_gold(config, sets["training"])
    yield "Tasks", "ok", ", ".join(f"{len(each.tasks):,} {side.replace('_', ' ')}" for side, each in sets.items())
    for intake in (each.intake for side, each in sets.items() if each.intake and side != "held_out"):
        listed = [f"{kind}: {entry}" for kind, entries in intake.entries.items() for entry in entries]
        yield "Intake", "note" if listed else "ok", str(intake)
        yield from (("Intake", "note", entry) for entry in listed)
    with asyncio.Runner() as runner:
        examination = _Examination(driver, sets, runner)
        checks: dict[str, Callable[[], tuple[str, str]]] = {"Tools": examination.tools}
        checks |= {"Reward": examination.reward, "Repeats": examination.repeats, "Overlap": examination.overlap}
        checks |= {"Judge": examination.judge} if config.env.judge else {}
        checks |= {"User": examination.user} if config.env.user else {}
        checks |= {"MLflow": _mlflow} if os.environ.get("MLFLOW_TRACKING_URI") else {}
        for name, check in checks.items():
            try:
                yield name, *check()
            except (Finding, Busy, TurncreditError) as error:
                yield name, "FAILED", one_line(TurncreditError(error))
                if name == "Tools":
                    return


class _Examination:
    def __init__(self, driver: Driver, sets: Mapping[str, TaskSet], runner: asyncio.Runner) -> None:
        self._driver, self._sets, self._run = driver, sets, runner.run
        self._task = sets["training"].tasks[0]

    def tools(self) -> tuple[str, str]:
        (start, attempt), (again, _) = self._open(self._task), self._open(self._task)
        if start != again:
            raise Finding(f"{self._task.name} started in two ways; derive its messages and tools from the task")
        functions = [each["function"] for each in start[1]]
        if twice := [name for name, count in Counter(each["name"] for each in functions).items() if count > 1]:
            raise Finding(f"two tools are named {twice[0]}")
        notes = [f"{each['name']} has no description" for each in functions if not each.get("description")]
        for function in functions:
            for name, schema in function.get("parameters", {}).get("properties", {}).items():
                if not (
                    isinstance(schema, dict) and schema.keys() & {"type", "anyOf", "oneOf", "enum", "const", "$ref"}
                ):
                    notes.append(f"{function['name']}'s {name} has no type")
        if withheld := getattr(attempt.env, "withheld", None):
            notes.append(f"not offered, since they may write: {', '.join(withheld)}")
        listed = f"{', '.join(each['name'] for each in functions) or 'none':.200}"
        return "note" if notes else "ok", "; ".join([listed, *notes[:8]])

    def reward(self) -> tuple[str, str]:
        """A reply in words calls no tool, so it is safe wherever it only ends the episode."""
        environment, driver = self._driver.environment, self._driver
        if issubclass(environment, Prompted) and not environment.provides("respond"):
            episode = self._run(play_recorded(self._unjudged(), self._task, ["I do not know."]))
            if episode.error:
                raise Finding(f"an episode with no calls cannot be scored: {episode.error}")
        reward = getattr(driver.reward, "__name__", "the judge") if driver.reward else "its outcome method"
        return "ok", f"from {reward}, with {'a' if driver.scores else 'no'} score for each turn"

    def repeats(self) -> tuple[str, str]:
        forking, tasks = self._driver.environment.forking, self._sets["training"].tasks[:PROBED_TASKS]
        if forking == "never":
            return "note", "no tool was called, since they count as having real effects; methods that fork refuse it"
        calls = [call for task in tasks for call in self._run(probe(self._unjudged(), task))]
        worked = {call.name for call in calls if not call.failure}
        raised = {call.name: call.failure or "" for call in calls if call.name not in worked}
        if bugs := [f"{name} raised {fault:.150}" for name, fault in raised.items() if fault.startswith(_BUGS)]:
            raise Finding("; ".join(bugs))
        forks = ", and forks stand alone" if forking == "copy" else ", so it can be forked by replay"
        notes = [f"{name} raised at every call, as in {fault:.150}" for name, fault in raised.items()]
        found = f"{len(calls)} calls on {len(tasks)} tasks gave the same results twice{forks}"
        return "note" if notes else "ok", "; ".join([found, *notes])

    def _unjudged(self) -> Driver:
        """A judge may waver, and is paid by the request. So is a model that plays the user."""
        roles = (role for role in ("reward", "score") if isinstance(getattr(self._driver, role), Judge))
        quiet: dict[str, Any] = dict.fromkeys(roles, lambda _: 0)
        user = self._driver.user
        return replace(self._driver, **quiet, user=user if user and user.script else None)

    def overlap(self) -> tuple[str, str]:
        training, held_out = (self._sets[side].tasks for side in ("training", "held_out"))
        kept = unseen(held_out, marks_of([]), marks := marks_of(training))
        notes = ["few tasks differ in their data, so only keys tell copies apart"] * (len(marks) == len(training))
        if len(kept) < len(held_out):
            notes.append(
                f"{len(held_out) - len(kept)} held-out tasks are copies of training tasks, and will be left out"
            )
        asked = dict(self._requests(kept))
        met = {request for _, request in self._requests(training)}
        if shared := [name for name, request in asked.items() if request in met]:
            notes.append(
                f"{len(shared)} held-out tasks open with the same request as a training task, such as {shared[0]}; "
                "if they are one problem, keep them together with env.split_by"
            )
        if (shown := self._sets.get(CONVERSATIONS)) and not shown.env.transcripts:  # those are training tasks
            taught = {_request(Conversation.of(task).opening) for task in shown.tasks}
            if leaked := [name for name, request in asked.items() if request in taught]:
                notes.append(f"sft.data has the request of {len(leaked)} held-out tasks, such as {leaked[0]}")
        compared = f"the data of every task and the requests of {len(asked):,} held-out ones were compared"
        if not notes:
            return "ok", f"none; {compared}"
        return "FAILED" if len(kept) < len(held_out) else "note", "; ".join(notes)

    def judge(self) -> tuple[str, str]:
        judge = next(each for each in (self._driver.reward, self._driver.score) if isinstance(each, Judge))
        attempt = Attempt(Task("probe"), [Message("user", "Say nothing.")], [], self._open(self._task)[1].env)
        try:
            self._run(asyncio.wait_for(judge(attempt), self._driver.timeout_seconds))
        except TimeoutError:
            raise Finding(f"{judge.config.url} did not answer within env.timeout_seconds") from None
        return "ok", f"{judge.config.model} gave a verdict that can be read"

    def user(self) -> tuple[str, str]:
        driver = replace(self._unjudged(), user=self._driver.user)
        if driver.environment.forking == "never" and driver.environment.provides("respond"):
            return "note", "it was not tried, since a reply may have real effects"
        episode = self._run(play_recorded(driver, self._task, ["Could you tell me more?", "Goodbye."]))
        if episode.error:
            raise Finding(episode.error)
        return "ok", "it answered a question" if episode.turns[0].observations else "it left after one reply"

    def _open(self, task: Task) -> tuple[Start, Attempt]:
        async def start() -> tuple[Start, Attempt]:
            async with self._driver.instance() as instance:
                return await instance.open(task), instance.attempt

        try:
            return self._run(start())
        except EnvironmentFailure as failure:
            raise Finding(f"{task.name} cannot start: {failure}") from failure

    def _requests(self, tasks: Iterable[Task]) -> Iterator[tuple[str, str]]:
        """As many as time allows. Where starting may have real effects, only a prompt that is in the data is read."""
        deadline, environment = time.monotonic() + OPENING_SECONDS, self._driver.environment
        for task in tasks:
            if time.monotonic() > deadline:
                return
            if issubclass(environment, Prompted) and environment.start is Prompted.start:
                yield task.name, _request(prompt_of(task))
            elif environment.forking != "never":
                yield task.name, _request(self._open(task)[0][0])


def _request(opening: list[Message]) -> str:
    asked = (message for message in opening if message.role == "user")
    return digest([[*each.text.casefold().split(), *(image.digest for image in each.images)] for each in asked])


def _mlflow() -> tuple[str, str]:
    from turncredit.tracking import tracker

    client = tracker.existing(os.environ["MLFLOW_TRACKING_URI"])
    with tracker.reaching(client):
        client.search_registered_models(max_results=1)
    return "ok", "its registry answers"
