"""Tools: their schemas, and the check that a call fits one."""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

import jsonschema
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from turncredit.episodes.forest import Call

Schema = dict[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class ToolError(Exception):
    """A tool's own refusal. The model reads the message, and the episode goes on."""


class Unavailable(Exception):
    """A service did nothing, through no fault of the model. The call is retried, then the episode is left out."""


def tool(method: Function) -> Function:
    """Offers a method to the model. Its docstring and type annotations become the schema."""
    method.__dict__["is_tool"] = True
    return method


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and would cost tokens in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def schemas_of(environment: type) -> list[Schema]:
    methods = {name: value for cls in reversed(environment.__mro__) for name, value in vars(cls).items()}
    schemas = []
    for name, method in methods.items():
        if getattr(method, "is_tool", False):
            parameters = TypeAdapter(method).json_schema(schema_generator=_Untitled)
            itself = next(iter(inspect.signature(method).parameters))
            del parameters["properties"][itself]
            parameters["required"].remove(itself)
            if not parameters["additionalProperties"]:
                del parameters["additionalProperties"]  # `misfit` takes this as the default
            function = {"name": name, "description": inspect.getdoc(method) or "", "parameters": parameters}
            schemas.append({"type": "function", "function": function})
    return schemas


def misfit(call: Call, tools: Sequence[Schema]) -> str | None:
    """Why this call must not run, in words for the model."""
    offered = {each["function"]["name"]: each["function"].get("parameters", {}) for each in tools}
    if call.name not in offered:
        return f"there is no tool named {call.name[:80]!r}"
    try:
        error = jsonschema.exceptions.best_match(_validator(json.dumps(offered[call.name])).iter_errors(call.arguments))
    except RecursionError:
        return "the arguments are nested too deeply"
    return error and ": ".join([*map(str, error.absolute_path), error.message[:200]])


@lru_cache(maxsize=1024)
def _validator(schema: str) -> jsonschema.Draft202012Validator:
    return jsonschema.Draft202012Validator({"additionalProperties": False} | json.loads(schema))
