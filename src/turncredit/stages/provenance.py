"""What went into a run, as the facts that MLflow keeps with it and with its model."""

import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import turncredit
from turncredit.config import Config
from turncredit.plugins import FILE_MODULE
from turncredit.seeds import digest
from turncredit.stages.datasets import TaskSet, is_evaluated, split_field
from turncredit.stages.parts import make_method

_PACKAGE = Path(turncredit.__file__).parent


def input_facts(config: Config, sets: Mapping[str, TaskSet], image: str) -> dict[str, str]:
    return {
        "method": config.method,
        "data": sets["training"].source,
        "data_digest": digest({side: each.digest for side, each in sets.items()}),
        "split_by": split_field(config.env, sets["training"].driver) or "",
        "config_digest": digest(config.model_dump(mode="json")),
        "code": _code_version([type(make_method(config)), *(part for each in sets.values() for part in _parts(each))]),
        "image": image,
    }


def conditions(config: Config, sets: Mapping[str, TaskSet], code: str) -> str:
    """Equal for two runs whose evaluations can be compared task by task."""
    played = {side: [s.digest, s.env.model_dump(exclude={"data"})] for side, s in sets.items() if is_evaluated(side)}
    limits = config.rollout.model_dump(
        include={"max_turns", "max_reply_tokens", "max_context_tokens", "template_options", "calls"}
    )
    return digest([played, limits, config.evaluate.model_dump(), config.precision, config.vision.processor, code])


def _parts(tasks: TaskSet) -> list[Any]:
    driver = tasks.driver
    hooks = (
        driver.reward,
        driver.score,
        driver.user and driver.user.script,
        driver.redaction and driver.redaction.hook,
    )
    return [driver.environment, *filter(inspect.isfunction, hooks)]


def _code_version(code: Iterable[Any]) -> str:
    """The release, the commit that the image was built from, and digests of this package and the user's modules."""
    parts = [f"turncredit {metadata.version('turncredit')}"]
    if revision := os.environ.get("TURNCREDIT_REVISION"):
        parts.append(f"commit {revision}")
    parts.append(f"source {_of_files(sorted(_PACKAGE.rglob('*.py')))}")
    for name in dict.fromkeys(each.__module__ for each in code):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if name.startswith(FILE_MODULE):  # which is named for its text
            parts.append(name)
        elif file.is_file() and not file.is_relative_to(_PACKAGE):
            parts.append(f"{name} {_of_files([file])}")
    return ", ".join(parts)


def _of_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
