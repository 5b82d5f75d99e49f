"""Tools: their schemas, and the check that a call fits one."""

import inspect
import json
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

import jsonschema
from pydantic import TypeAdapter, validate_call
from pydantic.json_schema import GenerateJsonSchema
from referencing import Registry
from referencing.exceptions import Unresolvable

from turncredit.episodes.forest import Call
from turncredit.episodes.nesting import TOO_DEEP, too_deep
from turncredit.errors import TurncreditError

MOST_INLINED = 1000  # references in one schema
Schema = dict[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class ToolError(Exception):
    """A tool's own refusal. The model reads the message, and the episode goes on."""


class SchemaError(TurncreditError, ValueError):
    """A ValueError too, so that pydantic reports it with the row that it is in."""


def tool(method: Function) -> Function:
    """Offers a method or a function to the model. Its docstring and type annotations become the schema."""
    method.__dict__["is_tool"] = True
    return method


@cache
def converting(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method, with JSON arguments turned into the enums, dates and models that it is annotated with."""
    return validate_call(method)


class _PlainSchema(GenerateJsonSchema):
    """Chat templates read only a property's own `type`, and titles would cost tokens in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"]) | {"nullable": True}


@cache
def schemas_of(environment: type, base: type) -> list[Schema]:
    """A method that overrides a tool is a tool."""
    members = [(name, value) for cls in reversed(environment.__mro__) for name, value in vars(cls).items()]
    marked = [name for name, value in members if "is_tool" in dir(value) + dir(getattr(value, "__func__", None))]
    schemas = []
    for name in dict.fromkeys(marked):
        method = inspect.getattr_static(environment, name)
        if hasattr(base, name) or name == "task":
            raise TurncreditError(f"a tool cannot be named {name!r}, which {base.__name__} uses itself")
        if not inspect.isfunction(method):
            raise TurncreditError(f"the tool {name!r} must be an ordinary method, which takes self")
        schemas.append(schema_of(name, method, hidden=list(inspect.signature(method).parameters)[:1]))
    return schemas


def schema_of(name: str, function: Any, hidden: Collection[str]) -> Schema:
    schema = TypeAdapter(function).json_schema(schema_generator=_PlainSchema)
    schema["properties"] = {key: value for key, value in schema["properties"].items() if key not in hidden}
    schema["required"] = [key for key in schema.get("required", []) if key not in hidden]
    if not schema["additionalProperties"]:
        del schema["additionalProperties"]  # `misfit` takes this as the default
    described = {"name": name, "description": inspect.getdoc(function) or "", "parameters": _flat(schema)}
    return {"type": "function", "function": described}


def plain_schema(schema: Schema) -> Schema:
    """Another program's schema, without the titles that would cost tokens in every prompt."""

    def untitled(node: Schema) -> Schema:
        is_schema = isinstance(node.get("title"), str) and node.keys() & {"type", "anyOf", "$ref", "enum"}
        return {key: value for key, value in node.items() if not (key == "title" and is_schema)}

    return _flat(json.loads(json.dumps(schema), object_hook=untitled))


def wrapped(tools: Iterable[Schema]) -> list[Schema]:
    """Published files often leave out the wrapper around each function."""
    return check_schemas([t if "function" in t else {"type": "function", "function": t} for t in tools], strict=False)


def _flat(schema: Schema) -> Schema:
    """A type that contains itself has no flat form, and types that each use the next twice have a vast one."""
    left = MOST_INLINED

    def inline(node: Schema) -> Any:
        nonlocal left
        name = node.pop("$ref").removeprefix("#/$defs/") if isinstance(node.get("$ref"), str) else None
        if name and (left := left - 1) < 0:
            raise RecursionError
        return json.loads(json.dumps(schema["$defs"][name]), object_hook=inline) | node if name else node

    try:
        flat: Schema = json.loads(json.dumps({k: v for k, v in schema.items() if k != "$defs"}), object_hook=inline)
    except (RecursionError, KeyError, TypeError):
        return schema
    return flat


def check_schemas(tools: Sequence[Schema], strict: bool = True) -> list[Schema]:
    """Unless `strict`, calls will not be held to the parameters, so those need not be JSON Schema."""
    for each in tools:
        if not (isinstance(each.get("function"), dict) and isinstance(each["function"].get("name"), str)):
            raise SchemaError('each schema must look like {"type": "function", "function": {"name": ...}}')
        try:
            if strict:
                _validator(json.dumps(each["function"].get("parameters", {})))
        except jsonschema.SchemaError as error:
            where = ".".join(map(str, [each["function"]["name"], *error.absolute_path]))
            raise SchemaError(f"{where} is not JSON Schema: {error.message:.200}") from None
    return list(tools)


def unknown(call: Call, names: Container[str]) -> str | None:
    return None if call.name in names else f"there is no tool named {call.name[:80]!r}"


def misfit(call: Call, tools: Sequence[Schema]) -> str | None:
    """Why this call must not run, in words for the model."""
    offered = {each["function"]["name"]: each["function"].get("parameters", {}) for each in tools}
    if refusal := unknown(call, offered):
        return refusal
    try:
        error = jsonschema.exceptions.best_match(_validator(json.dumps(offered[call.name])).iter_errors(call.arguments))
    except RecursionError:
        return "the arguments are nested too deeply"
    except (OverflowError, ValueError):
        return "a number in the arguments is out of range"
    except Unresolvable as missing:
        raise SchemaError(f"the schema of {call.name} refers to {missing.ref!r:.80}, which is not in it") from None
    return error and ": ".join([*map(str, error.absolute_path), error.message[:200]])


@lru_cache(maxsize=1024)
def _validator(text: str) -> jsonschema.Draft202012Validator:
    def allow_null(node: Schema) -> Schema:
        return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node

    given = json.loads(text, object_hook=allow_null)
    if not isinstance(given, dict) or too_deep(given):
        raise jsonschema.SchemaError(TOO_DEEP if isinstance(given, dict) else "its parameters must be an object")
    schema = {"additionalProperties": False} | given
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema, registry=Registry())  # which fetches no $ref that a server names
