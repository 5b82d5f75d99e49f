"""The store on S3. An artifact exists once its commit marker does, which lists each file's size and digests."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from turncredit.episodes.files import read_stored, reading
from turncredit.errors import TurncreditError
from turncredit.tracking.bucket import Blob, Bucket, parallel, parse
from turncredit.tracking.lease import lease
from turncredit.tracking.names import inside
from turncredit.tracking.store import to_json

FORMAT = 1
MARKER = ".commit.json"
STALE_SECONDS = 30.0


def check_prefix(uri: str) -> None:
    """Fails soon, and by name, unless a run can be stored at `uri`."""
    name, key = parse(uri)
    bucket, prefix = Bucket(name, retries=2), f"{key}/".lstrip("/")
    # Before any write, since some stores would create a missing bucket.
    names = {each for each in bucket.children(prefix) if each and not each.startswith(".")}
    if names - {"summary.json", "run.log"} and "artifacts/" not in names:
        raise TurncreditError(f"{uri} holds other files, and no run; give a new prefix")
    probe = f"{prefix}.probe-{uuid.uuid4().hex}"
    bucket.put(probe, b"")
    bucket.delete(probe)


def committed(bucket: Bucket, prefix: str) -> dict[str, Blob] | None:
    if (data := bucket.get(prefix + MARKER)) is None:
        return None
    where = f"s3://{bucket.name}/{prefix}{MARKER}"
    with reading(where):
        return {inside(name, where): Blob.of(blob) for name, blob in read_stored(where, data, FORMAT)["files"].items()}


class S3Store:
    def __init__(self, uri: str) -> None:
        name, self._root = parse(uri)
        self._bucket = Bucket(name)
        self._held: tuple[_Flags, str] | None = None

    def uri(self, name: str = "") -> str:
        return f"s3://{self._bucket.name}/{self._key(name)}"

    def has(self, name: str) -> bool:
        return self._bucket.get(self._key(f"{name}/{MARKER}")) is not None

    def names(self, under: str) -> list[str]:
        return sorted(filter(self.has, self.folders(under)))

    def folders(self, under: str) -> list[str]:
        return [f"{under}/{each}" for each in self._bucket.folders(f"{self._key(under)}/")]

    @contextmanager
    def fetch(self, name: str, *files: str) -> Iterator[Path]:
        prefix = f"{self._key(name)}/"
        if (blobs := committed(self._bucket, prefix)) is None:
            raise TurncreditError(f"{self.uri(name)} does not exist, or was not finished")
        with tempfile.TemporaryDirectory() as folder:
            self._bucket.download(prefix, {file: blobs[file] for file in files or blobs}, Path(folder))
            yield Path(folder)

    @contextmanager
    def publish(self, name: str) -> Iterator[Path]:
        prefix = f"{self._key(name)}/"
        with tempfile.TemporaryDirectory() as draft:
            folder = Path(draft)
            yield folder
            if self.has(name):
                raise TurncreditError(f"{self.uri(name)} was written by another process meanwhile")
            self.delete(name)  # what a killed attempt left
            paths = {prefix + path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
            blobs = {
                key.removeprefix(prefix): blob for key, blob in self._bucket.upload(paths, self._check_lock).items()
            }
        stored = {file: blob.size for file, blob in self._bucket.list(prefix).items()}
        for file, blob in blobs.items():
            if stored.get(file) != blob.size:
                raise TurncreditError(f"{self.uri(name)}/{file}: {blob.size} bytes were sent, {stored.get(file)} kept")
        files = {file: {"size": b.size, "part_bytes": b.part_bytes, "sha256": b.sha256} for file, b in blobs.items()}
        self._bucket.put_guarded(prefix + MARKER, to_json({"format": FORMAT, "files": files}), self._check_lock)

    def delete(self, name: str) -> None:
        self._check_lock()
        prefix = f"{self._key(name)}/"
        keys = [prefix + file for file in self._bucket.list(prefix)]
        parallel(self._bucket.delete, [key for key in keys if key.endswith(MARKER)])  # so no part of one is ever read
        parallel(self._bucket.delete, [key for key in keys if not key.endswith(MARKER)])

    def read(self, file: str) -> bytes | None:
        return self._bucket.get(self._key(file))

    def write(self, file: str, data: bytes | None) -> None:
        self._check_lock()
        if data is None:
            self._bucket.delete(self._key(file))
        else:
            self._bucket.put(self._key(file), data)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        held = _Flags(self._bucket, f"{self._key('.locks')}/{name}/"), uuid.uuid4().hex
        with lease(*held, STALE_SECONDS):
            self._held = held
            try:
                yield
            finally:
                self._held = None

    def _check_lock(self) -> None:
        if self._held and self._held[1] not in self._held[0].read():
            raise TurncreditError(f"another process has taken over this stage of {self.uri()}")

    def _key(self, name: str) -> str:
        return f"{self._root}/{inside(name, 'the store')}".strip("/")


@dataclass(frozen=True)
class _Flags:
    bucket: Bucket
    prefix: str

    def read(self) -> dict[str, str]:
        return {name: blob.etag for name, blob in self.bucket.list(self.prefix).items()}

    def put(self, name: str, value: str) -> None:
        self.bucket.put(self.prefix + name, value.encode())

    def remove(self, name: str) -> None:
        self.bucket.delete(self.prefix + name)
