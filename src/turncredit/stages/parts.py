"""Builds the environment and the credit method that a config names."""

import inspect
from typing import Any

from turncredit.config import Config, EnvConfig
from turncredit.credit import METHODS, Method
from turncredit.envs import ENVIRONMENTS, Environment
from turncredit.envs.driver import Driver
from turncredit.errors import TurncreditError
from turncredit.plugins import find_class


def make_driver(env: EnvConfig) -> Driver:
    environment = find_class("env.name", env.name, ENVIRONMENTS, Environment)
    _check_options("env.options", environment, None, **env.options)
    return Driver(environment, env.options, env.timeout_seconds, env.retries)


def make_method(config: Config) -> Method:
    kind = find_class("method", config.method, METHODS, Method)
    _check_options("credit.options", kind, **config.credit.options)
    method: Method = kind(**config.credit.options)
    return method


def _check_options(key: str, kind: type, /, *arguments: Any, **options: Any) -> None:
    try:
        inspect.signature(kind).bind(*arguments, **options)
    except TypeError as error:
        raise TurncreditError(f"{key}: {kind.__name__} {error}") from None
