"""Builds the environment and the credit method that a config names."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from turncredit.config import Config, EnvConfig
from turncredit.credit import Method, build_method
from turncredit.envs import ENVIRONMENTS, Environment, Prompted, exact
from turncredit.envs.attempt import Scorer
from turncredit.envs.benchmarks.presets import preset_of
from turncredit.envs.driver import Driver
from turncredit.envs.functions import environment_of
from turncredit.envs.judge import Judge
from turncredit.envs.pace import Pace
from turncredit.envs.redaction import Redaction
from turncredit.envs.research import Research
from turncredit.envs.transcripts import with_own_tools
from turncredit.envs.users import User, recorded
from turncredit.errors import TurncreditError
from turncredit.plugins import check_options, find, module_of, refused
from turncredit.stages.sources import local_corpus

Hook = Callable[[Any], Any]


def make_driver(env: EnvConfig, sharers: int = 1) -> Driver:
    """`sharers` is how many processes play at once, and so divide the rate limit."""
    found, module = find("env.name", env.name, ENVIRONMENTS, env.code), module_of("env.name", env.name, env.code)
    environment = environment_of(found, module, env.name)
    check_options("env.options", environment, None, **env.options)
    if env.transcripts and env.transcripts.own_tools:
        environment = with_own_tools(environment)
    if preset := preset_of(env.benchmark):
        environment = preset.applied(environment)
    try:
        if env.name in ENVIRONMENTS:
            _check_types(environment, env.options)
        if issubclass(environment, Research) and env.options.get("corpus"):
            environment = environment.variant(corpus=local_corpus(str(env.options["corpus"])))
        environment = environment.with_options(env.options)
    except ValidationError as error:
        raise refused("env.options", error) from None
    if environment.exclusive_services and sharers > 1:
        raise TurncreditError(f"the shards would take one another's {env.name} servers; use one shard")
    # Beside a class that scores itself, functions of these names are its own business.
    reward = _scorer("reward", env, None if environment.provides("outcome") else module)
    score = _scorer("score", env, None if environment.provides("outcome") or environment.provides("score") else module)
    if not (reward or environment.provides("outcome")):
        if not issubclass(environment, Prompted):
            raise TurncreditError(f"{env.name} has no outcome method; give it one, or set env.reward")
        if env.transcripts and not env.judge:
            raise TurncreditError("a transcript's outcome cannot score a new episode; set env.reward or env.judge")
        reward = preset.scorer(env.judge) if preset else Judge(env.judge) if env.judge else exact
    if env.judge and not any(isinstance(each, Judge) for each in (reward, score)):
        raise TurncreditError("env.judge is set, and nothing uses it; set env.reward to judge")
    pace = Pace(env.calls_per_second / sharers) if env.calls_per_second else None
    redaction = Redaction(_hook("redact", env.redact, {}, env, "text")) if env.redact else None
    return Driver(
        environment, env.options, env.timeout_seconds, env.retries, reward, score, pace, _user(env), redaction
    )


def make_method(config: Config) -> Method:
    return build_method(config.method, config.credit.options)


def _scorer(role: str, env: EnvConfig, module: ModuleType | None) -> Scorer | None:
    """The one that the config names, or else the function of that name beside the tools."""
    if not (name := getattr(env, role)):
        found = getattr(module, role, None)
        return _taking(found, f"env.{role}: {role}") if callable(found) and not hasattr(found, "is_tool") else None
    if name == "judge" and not env.judge:
        raise TurncreditError(f"env.{role} is judge, so env.judge needs a url and a model")
    return _hook(role, name, {"exact": exact, "judge": env.judge and Judge(env.judge)}, env)


def _user(env: EnvConfig) -> User | None:
    if not (env.user and env.user.script):
        return User(env.user) if env.user else None
    return User(env.user, _hook("user", env.user.script, {"recorded": recorded}, env))


def _hook(role: str, name: str, built_in: dict[str, Any], env: EnvConfig, takes: str = "Attempt") -> Hook:
    """Where `name` is a file or a module, it is the function there that is named for its role."""
    found = find(f"env.{role}", name, built_in, env.code)
    return _taking(getattr(found, role, None) if isinstance(found, ModuleType) else found, f"env.{role}: {name}", takes)


def _taking(function: Any, what: str, takes: str = "Attempt") -> Hook:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise TurncreditError(f"{what} should be a function that takes one {takes}") from None
    return cast(Hook, function)


def _check_types(environment: type[Environment], options: dict[str, Any]) -> None:
    parameters = inspect.signature(environment).parameters
    for name in options.keys() & parameters.keys():
        try:
            TypeAdapter(parameters[name].annotation).validate_python(options[name], strict=True)
        except ValidationError as error:
            raise refused(f"env.options.{name}", error) from None
