"""The artifact store. An artifact is a folder that appears whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock

from turncredit.errors import TurncreditError
from turncredit.tracking.names import inside


class Store(Protocol):
    def uri(self, name: str = "") -> str: ...

    def has(self, name: str) -> bool: ...

    def names(self, under: str) -> list[str]:
        """The artifacts directly under a name, in order."""

    def folders(self, under: str) -> list[str]:
        """Everything directly under a name, whether or not it is a whole artifact."""

    def fetch(self, name: str, *files: str) -> AbstractContextManager[Path]:
        """Lends a folder that holds the artifact, or at least the files named."""

    def publish(self, name: str) -> AbstractContextManager[Path]:
        """Yields an empty folder to fill. It takes its name only once every file is stored."""

    def delete(self, name: str) -> None:
        """Deletes an artifact, or everything under a name, if there is anything."""

    def read(self, file: str) -> bytes | None:
        """A single file that is not part of an artifact."""

    def write(self, file: str, data: bytes | None) -> None:
        """Replaces such a file in one step. None removes it."""

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Waits until no live process holds this name."""


def is_s3(uri: str) -> bool:
    return uri.startswith("s3://")


def open_store(uri: str | Path) -> Store:
    if is_s3(str(uri)):
        from turncredit.tracking.s3 import S3Store  # boto3 is slow to import

        return S3Store(str(uri))
    if "://" in str(uri):
        raise TurncreditError(f"{uri} is neither a folder nor an s3:// URI")
    return FolderStore(Path(uri).expanduser().resolve())


def to_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


@dataclass(frozen=True)
class FolderStore:
    root: Path

    def uri(self, name: str = "") -> str:
        return str(self._path(name))

    def has(self, name: str) -> bool:
        return self._path(name).is_dir()

    def names(self, under: str) -> list[str]:
        return sorted(f"{under}/{path.name}" for path in self._path(under).glob("[!.]*"))

    folders = names

    def fetch(self, name: str, *files: str) -> AbstractContextManager[Path]:
        return nullcontext(self._path(name))

    @contextmanager
    def publish(self, name: str) -> Iterator[Path]:
        self._emptied(name, ".trash")
        draft = self._emptied(name, ".draft")
        draft.mkdir(parents=True)
        try:
            yield draft
            for path in [*draft.rglob("*"), draft]:
                _sync(path)
            draft.rename(self._path(name))
            _sync(draft.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def delete(self, name: str) -> None:
        trash = self._emptied(name, ".trash")  # even with nothing to delete: an earlier deletion may have been killed
        if self.has(name):
            shutil.rmtree(self._path(name).rename(trash))

    def read(self, file: str) -> bytes | None:
        return self._path(file).read_bytes() if self._path(file).exists() else None

    def write(self, file: str, data: bytes | None) -> None:
        path = self._path(file)
        if data is None:
            path.unlink(missing_ok=True)
            return
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name(f".{path.name}.draft")
        draft.write_bytes(data)
        _sync(draft)
        draft.replace(path)

    def lock(self, name: str) -> AbstractContextManager[object]:
        """One lock for all names: stages in one folder share a machine, so they take turns."""
        return FileLock(self.root / ".stage.lock")

    def _path(self, name: str) -> Path:
        return self.root / inside(name, self.root)

    def _emptied(self, name: str, hidden: str) -> Path:
        """A hidden name beside the artifact's. It is the same for its neighbours, so a killed save leaves no litter."""
        path = self._path(name).with_name(hidden)
        shutil.rmtree(path, ignore_errors=True)
        return path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
