"""Reads the config and the tasks from wherever the user keeps them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from turncredit.config import MAX_CONFIG_BYTES, Config, EnvConfig, load_config, parse_config
from turncredit.envs.driver import Driver
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.tracking.store import is_s3

MAX_DATA_BYTES = 20 * 10**9


def read_config(source: str, overrides: Sequence[str] = ()) -> Config:
    """`source` is a file, a bundled recipe, an S3 URI, or the settings themselves in braces."""
    if source.lstrip().startswith("{"):
        return parse_config(source, "the config", overrides)
    if not is_s3(source):
        return load_config(source, overrides)
    from turncredit.tracking.inputs import download

    with tempfile.TemporaryDirectory() as folder:
        path, _ = download(source, Path(folder), MAX_CONFIG_BYTES)
        if path.is_dir():
            raise TurncreditError(f"{source} is a prefix; name the config's file")
        return parse_config(path.read_bytes(), source, overrides)


def read_data(env: EnvConfig, driver: Driver, key: str) -> tuple[list[Task], dict[str, str]]:
    """The tasks, and the ETag of each S3 object that they came from. `key` names the setting in an error."""
    if not (env.data and is_s3(env.data)):
        path = Path(env.data).expanduser() if env.data else None
        if path and not path.exists():
            raise TurncreditError(f"{key}: there is no file {env.data}")
        return list(driver.environment.tasks(path)), {}
    from turncredit.tracking.inputs import download

    with tempfile.TemporaryDirectory() as folder:
        path, blobs = download(env.data, Path(folder), MAX_DATA_BYTES)
        try:
            return list(driver.environment.tasks(path)), {name: blob.etag for name, blob in blobs.items()}
        except TurncreditError as error:
            raise TurncreditError(str(error).replace(str(path), env.data.rstrip("/"))) from error
