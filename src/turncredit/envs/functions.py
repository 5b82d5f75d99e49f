"""Makes an environment of a file or module: its one Environment class, or else its plain functions."""

import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ClassVar, get_type_hints

from turncredit.envs.base import Environment
from turncredit.envs.prompted import Prompted, State
from turncredit.envs.tools import Schema, converting, schema_of
from turncredit.episodes.forest import Call, Task
from turncredit.errors import TurncreditError, one_line

Function = Callable[..., Any]


class Functions(Prompted):
    functions: ClassVar[dict[str, tuple[Function, dict[str, type]]]]  # each with the parameters that we fill
    schemas: ClassVar[list[Schema]]

    @property
    def tools(self) -> list[Schema]:
        return self.schemas

    def call(self, call: Call) -> Any:
        function, ours = self.functions[call.name]
        given = {name: self.state if kind is State else self.task for name, kind in ours.items()}
        return function(**call.arguments | given)


def environment_of(found: object, module: ModuleType | None, name: str) -> type[Environment]:
    """`found` is what `name` names, and `module` is where."""
    listed: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    if isinstance(found, ModuleType):
        members = list(vars(found).values())
        classes = [each for each in members if _is_environment(each) and each.__module__ == found.__name__]
        classes = [each for each in classes if not any(each in other.__mro__[1:] for other in classes)]
        tools = [each for each in members if callable(each) and "is_tool" in getattr(each, "__dict__", ())]
        if len(classes) + bool(tools) != 1:
            raise TurncreditError(
                f"env.name: {name} should hold either one Environment class or functions marked @tool; "
                f"otherwise name one, as in {name.rstrip(':')}:MyEnv"
            )
        listed = classes or list(dict.fromkeys(tools))
    if len(listed) == 1 and _is_environment(listed[0]):
        environment: type[Environment] = listed[0]
        return environment
    if not (listed and all(inspect.isroutine(inspect.unwrap(each)) for each in listed)):
        raise TurncreditError(f"env.name: {name!r} is not a subclass of Environment, a function or a list of functions")
    return _of_functions(listed, module)


def _is_environment(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, Environment)


def _of_functions(functions: Sequence[Function], module: ModuleType | None) -> type[Environment]:
    """Nothing shows what a function touches, so they count as having real effects unless their module says not."""
    forking = getattr(module, "FORKING", "never")
    if forking not in ("copy", "replay", "never"):
        raise TurncreditError(f"FORKING should be copy, replay or never, but is {forking!r}")
    table, schemas = {}, []
    for function in functions:
        try:
            hints = get_type_hints(function)
            ours = {name: kind for name, kind in hints.items() if kind in (State, Task) and name != "return"}
            shown = _without(function, ours)
            schemas.append(schema_of(function.__name__, shown, hidden=ours))
            table[function.__name__] = converting(shown), ours
        except Exception as error:
            raise TurncreditError(f"the tool {function.__name__} has no schema: {one_line(error):.300}") from error
    members = {"functions": table, "schemas": schemas, "forking": forking, "__module__": functions[0].__module__}
    return type("Functions", (Functions,), members)


def _without(function: Function, ours: dict[str, type]) -> Function:
    """The function, with our parameters left unchecked: pydantic would hand it copies of them."""

    def shown(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    shown.__name__, shown.__doc__ = function.__name__, function.__doc__
    shown.__annotations__ = get_type_hints(function, include_extras=True) | dict.fromkeys([*ours, "return"], Any)
    shown.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return shown
