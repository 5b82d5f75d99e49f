"""The artifact store. An artifact is a folder that appears whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FolderStore:
    root: Path

    def uri(self, name: str) -> str:
        return str(self.root / name)

    def has(self, name: str) -> bool:
        return (self.root / name).is_dir()

    def names(self, under: str) -> list[str]:
        return sorted(f"{under}/{path.name}" for path in (self.root / under).glob("[!.]*"))

    def fetch(self, name: str) -> Path:
        return self.root / name

    @contextmanager
    def publish(self, name: str) -> Iterator[Path]:
        """Yields an empty folder to fill. It takes its name only once every file is on the disk."""
        draft = self._draft(name)
        draft.mkdir(parents=True)
        try:
            yield draft
            for path in [*draft.rglob("*"), draft]:
                _sync(path)
            draft.rename(self.root / name)
            _sync(draft.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def delete(self, name: str) -> None:
        shutil.rmtree((self.root / name).rename(self._draft(name)))

    def _draft(self, name: str) -> Path:
        """A hidden name beside the artifact's. It is the same for its neighbours, so a killed save leaves no litter."""
        draft = (self.root / name).with_name(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        return draft


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    _sync(draft)
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
