import enum
from datetime import date

import pytest
from pydantic import BaseModel

from scripted import call, play, rollout
from toy_envs import Notebook
from turncredit.envs import tool


class Colour(enum.Enum):
    RED = "red"


class Box(BaseModel):
    colour: Colour


class Typed(Notebook):
    @tool
    def paint(self, box: Box, day: date, coats: int | None = 1) -> str:
        """Paint a box."""
        return f"{box.colour is Colour.RED} {day.year} {coats!r}"

    def note(self, text: str) -> str:
        return "overridden"


def result(environment, reply):
    (episode,) = play(rollout(environment, [reply, "42"])).episodes
    return episode.error or episode.turns[0].observations[0].text


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"coats": 2.0}, "True 2027 2"),
        ({"coats": None}, "True 2027 None"),
        ({"box": {"colour": "blue"}}, "Error: box: colour: 'blue' is not one of"),
        ({"day": "nonsense"}, "should be a valid date"),
    ],
)
def test_arguments_arrive_as_their_annotated_types(changes, expected):
    assert expected in result(Typed, call("paint", **{"box": {"colour": "red"}, "day": "2027-01-02"} | changes))


def test_a_template_that_reads_only_plain_types_shows_every_parameter():
    run = rollout(Typed, ["42"], "gemma4")
    play(run)
    declaration = run.chat.decode(run.sampler.requests[0].prompt).partition("declaration:paint")[2]
    assert all(part in declaration for part in ("red", "INTEGER", "nullable:true"))


def test_overriding_a_tool_keeps_it_on_offer():
    assert result(Typed, call("note", text="a")) == "overridden"


@pytest.mark.parametrize(
    ("members", "error"),
    [
        ({"done": tool(lambda self: "")}, "a tool cannot be named 'done'"),
        ({"ping": staticmethod(tool(lambda: ""))}, "'ping' must be an ordinary method"),
        ({"tools": [{"name": "flat"}]}, "each schema must look like"),
        ({"tools": [{"function": {"name": "f", "parameters": {"type": "dict"}}}]}, "f.type is not JSON Schema"),
    ],
)
def test_a_tool_that_cannot_work_is_named(members, error):
    assert error in result(type("Broken", (Notebook,), members), "42")
