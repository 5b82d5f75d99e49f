"""What FTRL and ToolHop share: each task brings its own tools, as Python source that runs in the sandbox."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from turncredit.envs.columns import FromJson, named
from turncredit.envs.prompted import Prompt
from turncredit.envs.sandboxed import Sandboxed
from turncredit.envs.tools import Schema, ToolError, unknown, wrapped
from turncredit.episodes.forest import Call
from turncredit.sandbox import pool

_Values = BeforeValidator(lambda value: list(value.values()) if isinstance(value, dict) else value)


class SourcedFields(Prompt):
    tools: Annotated[list[Schema], _Values, FromJson, AfterValidator(wrapped)]
    codes: Annotated[list[str], _Values, FromJson] = named("codes", "functions")


class Sourced(Sandboxed):
    answer = ""

    @property
    def tools(self) -> list[Schema]:
        return list(self.task.data["tools"])

    def check_call(self, call: Call) -> str | None:
        """These tools check their own arguments, and their replies to bad ones are part of the task."""
        return unknown(call, [tool["function"]["name"] for tool in self.tools])

    async def call(self, call: Call) -> str:
        job = pool.Job("tool", {"sources": self.task.data["codes"], "name": call.name, "arguments": call.arguments})
        (ran,) = await pool.run([job])
        if ran.error:
            raise ToolError(ran.error)
        return str(ran.value)

    def respond(self, answer: str) -> None:
        self.answer = answer


def mentions(text: str, expected: str) -> bool:
    """Case and commas do not count, and the items of a list such as "Paris, France" may stand apart."""
    text = text.lower().replace(",", "")
    return all(item.replace(",", "").strip() in text for item in expected.lower().split(", "))
