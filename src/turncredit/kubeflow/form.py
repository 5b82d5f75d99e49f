"""Turns the run form's inputs into a config."""

import json
import re
import shlex
from collections.abc import Mapping

from turncredit.config import Config
from turncredit.credit.catalog import STAGED
from turncredit.errors import TurncreditError
from turncredit.kubeflow import pod
from turncredit.stages.sources import read_config
from turncredit.tracking import links

DEFAULT_SECRET = "turncredit-tools"
MAX_SHARDS = 64


def form_config(source: str, overrides: str, fields: Mapping[str, str | bool], gpus: str) -> Config:
    """`fields` are by config key. One that is filled in wins over `overrides`, which win over the source."""
    try:
        changes = shlex.split(overrides)
    except ValueError as error:
        raise TurncreditError(f"overrides: {error}") from None
    filled = {key: value.strip() if isinstance(value, str) else value for key, value in fields.items()}
    changes += [f"{key}={json.dumps(value)}" for key, value in filled.items() if value]
    config = read_config(source.strip(), changes)
    # A Pod that asked for a GPU and has none must stop, and not train for a week on its CPU.
    return config.model_copy(update={"device": "cuda"}) if int(gpus) and config.device == "auto" else config


def for_method(config: Config, method: str) -> Config:
    """A method's own pipeline runs no other. The plain one runs all that need no stage of their own."""
    if not method and config.method in STAGED:
        raise TurncreditError(
            f"{config.method} runs only in the pipeline turncredit-{config.method}; "
            f"choose it in the UI, or add --pipeline {config.method}"
        )
    if method and config.method != method and "method" in config.model_fields_set:
        raise TurncreditError(f"this pipeline is for {method}, and the config's method is {config.method}")
    return config.model_copy(update={"method": method}) if method else config


def check_resources(gpus: str = "1", shards: int = 1, memory: str = "1Gi", secret: str = DEFAULT_SECRET) -> None:
    if not re.fullmatch(r"[0-9]{1,3}", gpus):
        raise TurncreditError(f"gpus should be a whole number below 1000, but is {gpus!r}")
    if not 1 <= shards <= MAX_SHARDS:
        raise TurncreditError(f"shards should be from 1 to {MAX_SHARDS}, but is {shards}")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?[MGT]i?", memory):
        raise TurncreditError(f"memory should be written as in 64Gi, but is {memory!r}")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", secret) or secret in (pod.SETTINGS_MAP, pod.OWN_SECRET):
        raise TurncreditError(f"secret should be a Secret of your own with no dot in its name, but is {secret!r}")
    if links.in_pod() and secret != DEFAULT_SECRET and not any(pod.TOOLS.glob("[!.]*")):
        raise TurncreditError(f"secret: there is no Secret {secret} in this namespace, or it is empty")
