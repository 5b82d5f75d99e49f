"""`bfcl`: the four multi-turn suites of the Berkeley Function Calling Leaderboard, version 4."""

import copy
import json
import pickle
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, Self

from turncredit.envs.base import Environment, Outcome
from turncredit.envs.benchmarks import bfcl_wheel
from turncredit.envs.tools import Schema, unknown
from turncredit.episodes.forest import Call, Message, Task
from turncredit.errors import TurncreditError

MOST_STEPS = 20  # as in BFCL's own loop, the reply after these is played, and then the episode is cut off
_HUGE = 5000
_SIMULATING = threading.Lock()  # some simulators write to their module's globals, and to mpmath's


class World:
    """The simulators of one episode."""

    def __init__(self, task: Task) -> None:
        made = {}
        for kind, scenario in task.data["simulators"].items():
            made[kind] = bfcl_wheel.simulators()[kind][0]()
            if hasattr(made[kind], "_load_scenario"):
                made[kind]._load_scenario(_copy(scenario), long_context=task.data["suite"] == "long_context")
        self.simulators = _copy(made)  # as loaded, they share records with every other episode

    def run(self, name: str, arguments: dict[str, Any]) -> str:
        """The result, spelt as BFCL spells it, since its checker compares text."""
        kind = next(kind for kind in self.simulators if name in bfcl_wheel.simulators()[kind][1])
        try:
            if kind == "MathAPI" and _ruinous(name, arguments):
                raise OverflowError("the result would be too large")
            with _SIMULATING:
                result = getattr(self.simulators[kind], name)(**arguments)
                with suppress(TypeError, ValueError):
                    return json.dumps(result) if type(result) is dict else str(result)
                return str(result)
        except Exception as error:
            return f"Error during execution: {error}"

    def state(self) -> dict[tuple[str, str], Any]:
        held = ((kind, name, value) for kind, each in self.simulators.items() for name, value in vars(each).items())
        return {(kind, name): value for kind, name, value in held if not name.startswith("_")}

    def holds(self, state: Mapping[tuple[str, str], Any]) -> bool:
        own = self.state()
        try:
            return all(name in own and own[name] == value for name, value in state.items())
        except RecursionError:  # a folder was moved into itself
            return False


class Bfcl(Environment):
    forking = "copy"
    split_by = "scenario"  # the four suites retell the same 200
    _never_waits = True

    def __init__(self, task: Task, system: str | None = None) -> None:
        super().__init__(task)
        self.system, self.world = system, World(task)
        self.user_turn = self.steps = 0
        self.called = False  # in this user turn
        self.results: Counter[str] = Counter()
        self.verdicts: list[bool] = []  # of the finished user turns that have gold calls
        self.hasty = False  # whether a call changed anything at the decision

    @classmethod
    def with_options(cls, options: Mapping[str, Any]) -> type[Self]:
        bfcl_wheel.simulators()
        return cls

    @classmethod
    def tasks(cls, data: Path | None) -> Iterator[Task]:
        if data is not None:
            raise TurncreditError("env.data: bfcl has its own tasks; leave it unset, and choose suites with env.only")
        return bfcl_wheel.tasks()

    @classmethod
    def gold_calls(cls, task: Task) -> list[Call]:
        return [Call(**call) for calls in task.data["gold"] for call in calls]

    @property
    def tools(self) -> list[Schema]:
        late = self.task.data["late_tools"]
        withheld = {name for turn, names in late.items() if int(turn) > self.user_turn for name in names}
        return [schema for name, schema in self._every_tool().items() if name not in withheld]

    def start(self) -> list[Message]:
        asked = Message("user", self._question())
        return [Message("system", self.system), asked] if self.system else [asked]

    def check_call(self, call: Call) -> str | None:
        """Arguments reach the simulator unchecked, as in BFCL: some gold calls break their own schemas.

        One task's gold calls also use a tool before it is offered.
        """
        return unknown(call, [tool["function"]["name"] for tool in self.tools] + [c["name"] for c in self._gold()])

    def call(self, call: Call) -> str:
        before = _copy(self.world) if self.user_turn == self._decision() and not self.hasty else None
        result = self.world.run(call.name, call.arguments)
        self.hasty |= before is not None and not self.world.holds(before.state())
        self.results[result] += 1
        self.called = True
        return result

    def end_turn(self) -> None:
        self.steps += 1
        needed = len(self._gold())  # one user turn has 34, which could not be made one at a time
        self.done = self.steps > MOST_STEPS + (needed if needed > MOST_STEPS else 0)

    def respond(self, answer: str) -> str | None:
        self.verdicts += self._verdict()
        self.user_turn, self.steps, self.called = self.user_turn + 1, 0, False
        return self._question() if self.user_turn < len(self.task.data["gold"]) else None

    def score(self) -> float:
        """The share of the checked user turns that have passed, counting this one if it would pass now."""
        return sum(self.verdicts + self._verdict()) / sum(map(bool, self.task.data["gold"]))

    def outcome(self) -> Outcome:
        """An episode that is cut off fails, unless that was in its last user turn."""
        share = self.score()
        success = share == 1 and self.user_turn >= len(self.task.data["gold"]) - 1
        return Outcome(float(success), success, {"user_turns_passed": share})

    def candidate_turn(self) -> str | None:
        decision = self._decision()
        return None if decision is None else {decision: "decision", decision + 1: "recovery"}.get(self.user_turn)

    def candidate_label(self, name: str) -> float:
        """No write at the decision, times whether the recovery's user turn passed."""
        before = sum(map(bool, self.task.data["gold"][: self._decision()]))
        return float(not self.hasty and (self.verdicts + self._verdict())[before : before + 1] == [True])

    def demonstrate(self, random: Random) -> str | list[Call]:
        gold = self._gold()
        if self.steps < len(gold):
            return [Call(**gold[self.steps])]
        return "Done." if gold else "I cannot do that with the tools and the details that I have."

    def fork(self) -> Self:
        forked = copy.copy(self)
        forked.world, forked.results, forked.verdicts = _copy(self.world), self.results.copy(), self.verdicts.copy()
        return forked

    def _every_tool(self) -> dict[str, Schema]:
        kinds = self.task.data["simulators"]
        return {name: schema for kind in kinds for name, schema in bfcl_wheel.simulators()[kind][1].items()}

    def _gold(self) -> list[dict[str, Any]]:
        turns = self.task.data["gold"]
        return turns[self.user_turn] if self.user_turn < len(turns) else []

    def _decision(self) -> int | None:
        """The first user turn that has no gold calls, and is followed by one that has."""
        gold = self.task.data["gold"]
        return next((turn for turn in range(len(gold) - 1) if gold[turn + 1] and not gold[turn]), None)

    def _question(self) -> str:
        """Late tools come in the user's message, so that the prompt so far stays as it was."""
        if names := self.task.data["late_tools"].get(str(self.user_turn)):
            added = [self._every_tool()[name]["function"] for name in names if name in self._every_tool()]
            return f"{json.dumps(added)}\nYou can now use these tools as well. Please go on with my request."
        return str(self.task.data["questions"][self.user_turn])

    def _verdict(self) -> list[bool]:
        """On the current user turn, if it is checked at all."""
        if not self._gold():
            return []
        state, results = _gold_run(json.dumps(self.task.stored))[self.user_turn]
        return [self.called and results <= self.results and self.world.holds(state)]


@lru_cache(maxsize=1024)
def _gold_run(stored: str) -> list[tuple[dict[tuple[str, str], Any], Counter[str]]]:
    """For each user turn, the state after its gold calls, and their results."""
    task = Task.of(json.loads(stored))
    world, turns = World(task), []
    for calls in task.data["gold"]:
        results = Counter(world.run(call["name"], call["arguments"]) for call in calls)
        turns.append((_copy(world.state()), results))
    return turns


def _copy(value: Any) -> Any:
    """Ten times as quick as `deepcopy`."""
    return pickle.loads(pickle.dumps(value))


def _ruinous(name: str, arguments: dict[str, Any]) -> bool:
    """Whether Python would spend minutes or gigabytes on it, and hold up every other episode meanwhile."""
    values = list(arguments.values())
    whole = {key: abs(value) for key, value in arguments.items() if isinstance(value, int)}
    if name == "multiply":
        return any(isinstance(value, str | list) for value in values) and max(whole.values(), default=0) > _HUGE
    if name == "power":
        return (whole.get("base", 0).bit_length() - 1) * whole.get("exponent", 0) > 100 * _HUGE
    digits = arguments.get("precision", arguments.get("decimal_places", 0))
    with suppress(TypeError, ValueError):
        return abs(float(digits)) > _HUGE
    return False
