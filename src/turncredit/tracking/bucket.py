"""An S3 bucket: listings, small objects, and files moved as parallel parts that are hashed on the way."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import index
from pathlib import Path
from typing import Any, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError, NoCredentialsError

from turncredit.errors import TurncreditError, one_line
from turncredit.tracking.names import inside

PART_BYTES = 16 * 2**20
MAX_PARTS = 10_000
LEAST_PART_BYTES, MAX_OBJECT_BYTES = 5 * 2**20, 5 * 2**40  # S3's own
THREADS = 8
PART_ATTEMPTS = 3
Item = TypeVar("Item")
Result = TypeVar("Result")

_ALTERED = "it does not match the digest that was taken when it was written"
_CAUSES = {
    "NoSuchBucket": "the bucket does not exist",
    "InvalidAccessKeyId": "the store does not know the key in AWS_ACCESS_KEY_ID",
    "SignatureDoesNotMatch": "AWS_SECRET_ACCESS_KEY is wrong",
    "AccessDenied": "these credentials are denied access",
    "PreconditionFailed": "it changed while it was being read",
}


@dataclass(frozen=True)
class Blob:
    """What is known of a stored file. One that we did not write has no digests, and is held to its ETag instead."""

    size: int
    part_bytes: int = PART_BYTES
    sha256: Sequence[str] = ()  # of each part
    etag: str = ""
    modified: datetime | None = None

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Blob":
        """From a commit marker, which decides how many requests a read makes."""
        blob = cls(index(stored["size"]), index(stored["part_bytes"]), list(stored["sha256"]))
        sized = 0 <= blob.size <= MAX_OBJECT_BYTES and blob.part_bytes >= LEAST_PART_BYTES
        if not (sized and len(blob.sha256) == len(blob.parts)):
            raise ValueError("a file's size, parts and digests do not agree")
        return blob

    @property
    def parts(self) -> range:
        return range(max(-(-self.size // self.part_bytes), 1))


def parse(uri: str) -> tuple[str, str]:
    """The bucket and the key, with no closing slash."""
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key.rstrip("/")


def parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))


def _land(request: Callable[..., object], guard: Callable[[], None]) -> None:
    """A request may be held up on its way until another writer has taken over, so at first it may replace nothing.

    It replaces a file only after the guard has passed again. So it does on a store that refuses the condition.
    """
    guard()
    try:
        request(IfNoneMatch="*")
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (400, 409, 412, 501):
            raise
        guard()
        request()


class Bucket:
    """The endpoint and credentials are boto3's own: environment variables, a profile, or workload identity."""

    def __init__(self, name: str, retries: int = 10) -> None:
        self.name = name
        settings = Config(
            retries={"mode": "standard", "max_attempts": retries},
            connect_timeout=10,
            max_pool_connections=THREADS + 2,
            # Some stores keep the framing of boto3's trailing checksums as data. Our own digests stand in for them.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3={"payload_signing_enabled": False},
        )
        try:
            self._client = boto3.Session().client("s3", config=settings)
        except (BotoCoreError, ValueError) as error:
            raise TurncreditError(f"the S3 settings are wrong: {one_line(error)}") from error

    def list(self, prefix: str) -> dict[str, Blob]:
        """Every object whose key starts with `prefix`, by the rest of its key."""
        return {
            each["Key"].removeprefix(prefix): Blob(each["Size"], etag=each["ETag"], modified=each["LastModified"])
            for each in self._entries(prefix)
        }

    def children(self, prefix: str) -> Sequence[str]:
        """The objects and folders directly under `prefix`. A folder's name ends in a slash."""
        return [(each.get("Key") or each["Prefix"])[len(prefix) :] for each in self._entries(prefix, Delimiter="/")]

    def folders(self, prefix: str) -> Sequence[str]:
        return [name[:-1] for name in self.children(prefix) if name.endswith("/")]

    def get(self, key: str) -> bytes | None:
        with self._naming(key), suppress(self._client.exceptions.NoSuchKey):
            return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()
        return None

    def put(self, key: str, data: bytes) -> None:
        with self._naming(key):
            self._client.put_object(Bucket=self.name, Key=key, Body=data)

    def put_guarded(self, key: str, data: bytes, guard: Callable[[], None]) -> None:
        with self._naming(key):
            _land(partial(self._client.put_object, Bucket=self.name, Key=key, Body=data), guard)

    def delete(self, key: str) -> None:
        with self._naming(key):
            self._client.delete_object(Bucket=self.name, Key=key)

    def upload(self, files: Mapping[str, Path], guard: Callable[[], None]) -> dict[str, Blob]:
        """Small files go side by side, and so do a large one's parts. `guard` may refuse each, just before it lands."""
        small = [key for key, path in files.items() if path.stat().st_size <= PART_BYTES]
        blobs = dict(zip(small, parallel(lambda key: self._upload_whole(key, files[key], guard), small), strict=True))
        return blobs | {key: self._upload_parts(key, path, guard) for key, path in files.items() if key not in blobs}

    def download(self, prefix: str, blobs: Mapping[str, Blob], folder: Path) -> None:
        for name in blobs:
            path = folder / inside(name, f"s3://{self.name}/{prefix}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"")
            except (OSError, ValueError) as error:  # a bucket can hold both `a` and `a/b`, and a folder cannot
                fault = f"cannot be stored as a file: {one_line(error):.200}"
                raise TurncreditError(f"s3://{self.name}/{prefix}{name:.200} {fault}") from None
        parts = [(prefix + name, blob, part, folder / name) for name, blob in blobs.items() for part in blob.parts]
        parallel(lambda each: self._download_part(*each), parts)

    def _upload_whole(self, key: str, path: Path, guard: Callable[[], None]) -> Blob:
        data = path.read_bytes()
        self.put_guarded(key, data, guard)
        return Blob(len(data), sha256=[hashlib.sha256(data).hexdigest()])

    def _upload_parts(self, key: str, path: Path, guard: Callable[[], None]) -> Blob:
        size = path.stat().st_size
        blob = Blob(size, max(PART_BYTES, -(-size // MAX_PARTS)))
        with self._naming(key), path.open("rb") as file:
            where: dict[str, Any] = {"Bucket": self.name, "Key": key}
            where["UploadId"] = self._client.create_multipart_upload(**where)["UploadId"]

            def send(part: int) -> tuple[Any, str]:
                data = os.pread(file.fileno(), blob.part_bytes, part * blob.part_bytes)
                etag = self._client.upload_part(**where, PartNumber=part + 1, Body=data)["ETag"]
                return {"PartNumber": part + 1, "ETag": etag}, hashlib.sha256(data).hexdigest()

            try:
                receipts, digests = zip(*parallel(send, blob.parts), strict=True)
                _land(
                    partial(self._client.complete_multipart_upload, **where, MultipartUpload={"Parts": receipts}), guard
                )
            except Exception:
                with suppress(BotoCoreError, ClientError):
                    self._client.abort_multipart_upload(**where)
                raise
        return Blob(size, blob.part_bytes, digests)

    def _download_part(self, key: str, blob: Blob, part: int, path: Path) -> None:
        start = part * blob.part_bytes
        request: dict[str, Any] = {"IfMatch": blob.etag} if blob.etag else {}
        if len(blob.parts) > 1:  # the last range is open, so that added bytes are seen
            request["Range"] = f"bytes={start}-{'' if part == blob.parts[-1] else start + blob.part_bytes - 1}"
        for _ in range(PART_ATTEMPTS):
            with self._naming(key), path.open("r+b") as file:
                file.seek(start)
                body, digest = self._client.get_object(Bucket=self.name, Key=key, **request)["Body"], hashlib.sha256()
                try:
                    for chunk in body.iter_chunks(2**20):
                        digest.update(chunk)
                        if file.tell() + len(chunk) > blob.size:
                            raise TurncreditError(f"s3://{self.name}/{key}: {_ALTERED}")
                        file.write(chunk)
                except (HTTPClientError, IncompleteReadError) as error:  # boto3 retries a request, but not its body
                    fault = one_line(error)
                    continue
            if not blob.sha256 or digest.hexdigest() == blob.sha256[part]:
                return
            fault = _ALTERED
        raise TurncreditError(f"s3://{self.name}/{key}: {fault}")

    def _entries(self, prefix: str, **options: Any) -> Iterator[Any]:
        with self._naming(prefix):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.name, Prefix=prefix, **options):
                yield from [*page.get("Contents", []), *page.get("CommonPrefixes", [])]

    @contextmanager
    def _naming(self, key: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            cause = one_line(error)
            if isinstance(error, NoCredentialsError):
                cause = "there are no credentials; set AWS_ACCESS_KEY_ID and its secret, or use workload identity"
            elif isinstance(error, ClientError):
                cause = _CAUSES.get(error.response.get("Error", {}).get("Code", ""), cause)
            raise TurncreditError(f"s3://{self.name}/{key} at {self._client.meta.endpoint_url}: {cause}") from error
