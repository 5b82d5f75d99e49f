"""Builds the environment and the credit method that a config names."""

import inspect
from types import ModuleType
from typing import Any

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
from turncredit.envs.research import Research
from turncredit.errors import TurncreditError
from turncredit.plugins import check_options, find, module_of, refused
from turncredit.stages.sources import local_corpus


def make_driver(env: EnvConfig, sharers: int = 1) -> Driver:
    """`sharers` is how many processes play at once, and so divide the rate limit."""
    found, module = find("env.name", env.name, ENVIRONMENTS, env.code), module_of("env.name", env.name, env.code)
    environment = environment_of(found, module, env.name)
    check_options("env.options", environment, None, **env.options)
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
        reward = preset.scorer(env.judge) if preset else Judge(env.judge) if env.judge else exact
    if env.judge and not any(isinstance(each, Judge) for each in (reward, score)):
        raise TurncreditError("env.judge is set, and nothing uses it; set env.reward to judge")
    pace = Pace(env.calls_per_second / sharers) if env.calls_per_second else None
    return Driver(environment, env.options, env.timeout_seconds, env.retries, reward, score, pace)


def make_method(config: Config) -> Method:
    return build_method(config.method, config.credit.options)


def _scorer(role: str, env: EnvConfig, module: ModuleType | None) -> Scorer | None:
    """The one that the config names, or else the function of that name beside the tools."""
    name, key = getattr(env, role), f"env.{role}"
    if name == "judge" and not env.judge:
        raise TurncreditError(f"{key} is judge, so env.judge needs a url and a model")
    found: Any = (
        find(key, name, {"exact": exact, "judge": env.judge and Judge(env.judge)}, env.code) if name else module
    )
    if isinstance(found, ModuleType):
        found = getattr(found, role, None)
        if not name and (not callable(found) or hasattr(found, "is_tool")):
            return None
    if name or found:
        try:
            inspect.signature(found).bind(None)
        except TypeError:
            raise TurncreditError(f"{key}: {name or role} should be a function that takes one Attempt") from None
    scorer: Scorer | None = found
    return scorer


def _check_types(environment: type[Environment], options: dict[str, Any]) -> None:
    parameters = inspect.signature(environment).parameters
    for name in options.keys() & parameters.keys():
        try:
            TypeAdapter(parameters[name].annotation).validate_python(options[name], strict=True)
        except ValidationError as error:
            raise refused(f"env.options.{name}", error) from None
