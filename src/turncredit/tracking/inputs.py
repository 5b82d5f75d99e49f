"""Reads what the user keeps on S3: a config, a file or prefix of tasks, a model."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock

from turncredit.caches import cache_folder, evict
from turncredit.errors import TurncreditError
from turncredit.seeds import digest
from turncredit.tracking.bucket import Blob, Bucket, parse
from turncredit.tracking.s3 import committed

CACHE_DAYS = 7


def download(uri: str, folder: Path, max_bytes: int) -> tuple[Path, dict[str, Blob]]:
    """The object at `uri`, or else all those under it as a folder, as they were at one listing."""
    name, key = parse(uri)
    bucket = Bucket(name, retries=3)
    if not uri.endswith("/") and (found := bucket.list(key).get("")):
        parent, slash, file = key.rpartition("/")
        prefix, blobs, path = parent + slash, {file: found}, folder / file
    else:
        prefix, path = f"{key}/".lstrip("/"), folder
        blobs = _files(bucket.list(prefix))
    if not blobs:
        raise TurncreditError(f"there is nothing at {uri}")
    if sum(blob.size for blob in blobs.values()) > max_bytes:
        raise TurncreditError(f"{uri} is over the limit of {max_bytes:,} bytes")
    bucket.download(prefix, blobs, folder)
    return path, blobs


def cached_model(uri: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """A local copy, in a folder that is named for the revision: a digest of the files."""
    name, key = parse(uri)
    bucket, prefix = Bucket(name), f"{key}/".lstrip("/")
    blobs = {
        file: blob
        for file, blob in _model_files(bucket, prefix).items()
        if "/" not in file and any(fnmatch(file, pattern) for pattern in patterns)
    }
    if not blobs:
        raise TurncreditError(f"model: there is none at {uri}")
    found = digest({file: [blob.size, blob.etag, blob.sha256] for file, blob in blobs.items()})
    if revision and revision != found:
        raise TurncreditError(f"model: the files at {uri} have changed since they were pinned")
    cache = cache_folder("models")
    # Or each of a node's ranks would fetch a copy. The lock is the machine's own: a shared cache may have none.
    with FileLock(Path(tempfile.gettempdir(), f"turncredit-{os.getuid()}-models.lock")):
        if not (cache / found).is_dir():
            evict("models", CACHE_DAYS)
            with tempfile.TemporaryDirectory(dir=cache) as draft:
                bucket.download(prefix, blobs, Path(draft, found))
                with suppress(OSError):  # another Pod on this cache was quicker
                    Path(draft, found).rename(cache / found)
    os.utime(cache / found)
    return cache / found


def _model_files(bucket: Bucket, prefix: str) -> dict[str, Blob]:
    """A stage's model is a folder inside its artifact, and is read through that artifact's marker."""
    parent, _, name = prefix.rstrip("/").rpartition("/")
    if name == "model" and (blobs := committed(bucket, f"{parent}/")):
        return {file.removeprefix("model/"): blob for file, blob in blobs.items() if file.startswith("model/")}
    return committed(bucket, prefix) or _files(bucket.list(prefix))


def _files(blobs: Mapping[str, Blob]) -> dict[str, Blob]:
    """Consoles stand in for a folder with an empty object."""
    return {file: blob for file, blob in blobs.items() if file and not file.endswith("/")}
