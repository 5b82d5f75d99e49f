"""What went into a run, as the facts that MLflow keeps with it and with its model."""

import hashlib
import inspect
import os
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import turncredit
from turncredit.config import Config
from turncredit.seeds import digest
from turncredit.stages.datasets import TaskSet
from turncredit.stages.parts import make_method

_PACKAGE = Path(turncredit.__file__).parent


def input_facts(config: Config, sets: Mapping[str, TaskSet], image: str) -> dict[str, str]:
    return {
        "method": config.method,
        "data": sets["training"].source,
        "data_digest": digest({side: each.digest for side, each in sets.items()}),
        "config_digest": digest(config.model_dump(mode="json")),
        "code": _code_version([type(make_method(config)), *(each.driver.environment for each in sets.values())]),
        "image": image,
    }


def conditions(config: Config, sets: Mapping[str, TaskSet], code: str) -> str:
    """Equal for two runs whose evaluations can be compared task by task."""
    played = {side: [s.digest, s.env.model_dump(exclude={"data"})] for side, s in sets.items() if side != "training"}
    limits = config.rollout.model_dump(
        include={"max_turns", "max_reply_tokens", "max_context_tokens", "template_options"}
    )
    return digest([played, limits, config.evaluate.model_dump(), config.precision, code])


def _code_version(classes: Iterable[type]) -> str:
    """The release, the commit that the image was built from, and digests of this package and the user's modules."""
    parts = [f"turncredit {metadata.version('turncredit')}"]
    if revision := os.environ.get("TURNCREDIT_REVISION"):
        parts.append(f"commit {revision}")
    parts.append(f"source {_of_files(sorted(_PACKAGE.rglob('*.py')))}")
    for name, file in {each.__module__: Path(inspect.getfile(each)) for each in classes}.items():
        if file.is_file() and not file.is_relative_to(_PACKAGE):
            parts.append(f"{name} {_of_files([file])}")
    return ", ".join(parts)


def _of_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
