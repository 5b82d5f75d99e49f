"""Deletes the tasks and episodes of runs whose retention period is over. Models, figures and lineage stay."""

import posixpath
import time
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import cast

from turncredit.caches import evict_text
from turncredit.errors import TurncreditError, one_line
from turncredit.stages.run import FORMAT, read_record, store_of
from turncredit.tracking.store import is_s3, open_store, to_json

EXPIRED = "expired.json"
_EPISODES = (
    *("artifacts/*.jsonl", "artifacts/*.jsonl.gz", "tied-episodes.jsonl.gz"),
    *("artifacts/prepare/intake.json", "artifacts/*/proposals.json", "artifacts/answers/*"),
)
_QUOTING = ("report.html", "run.log")  # writing one of these again does not start the period again


def expiry_note(run_uri: str, every_run: bool) -> str:
    """For the end of a run: sees to those beside it, if it has a period itself or `every_run` does so."""
    try:
        days = _period(run_uri) if store_of(run_uri).has("prepare") else None
        if days:
            evict_text(days)
        expired = expire(posixpath.dirname(run_uri)) if days or every_run else []
    except Exception as error:  # housekeeping never fails a run
        return f"; old episodes were not deleted: {one_line(error)}"
    return f"; deleted the episodes of {', '.join(expired)}" if expired else ""


def expire(runs: str, days: float | None = None) -> list[str]:
    """`runs` is a run, or holds a folder for each. Each has its own `retention_days`, unless `days` is given."""
    root = open_store(runs).uri()
    found = [root] if store_of(root).has("prepare") else list(_runs_in(root))
    if not found and days is not None:
        raise TurncreditError(f"{runs} is no run, and holds none")
    expired, faults = [], []
    for uri in found:
        try:
            if _expire(uri, days):
                expired.append(uri)
        except (TurncreditError, OSError, LookupError) as error:  # which must not keep the rest for ever
            faults.append(f"{uri}: {one_line(error)}")
    if faults:
        raise TurncreditError(f"{len(expired)} runs expired, and {len(faults)} could not be seen to; {faults[0]}")
    return expired


def check_unexpired(uri: str) -> None:
    if open_store(uri).read(EXPIRED) is not None:
        raise TurncreditError(f"the retention period of {uri} is over, and its tasks are deleted; start a new run")


def _expire(uri: str, days: float | None) -> bool:
    """The period counts from the newest episodes, so a run that is still going keeps its tasks."""
    period = _period(uri) if days is None else days
    if period is None:
        return False
    home, files = open_store(uri), _files(uri)
    written = {file: at for file, at in files.items() if _is_one_of(file, _EPISODES)}
    if max(written.values(), default=0) > time.time() - period * 86400:
        return False
    if due := [*written, *(file for file in files if _is_one_of(file, _QUOTING) and written)]:
        home.write(EXPIRED, to_json({"format": FORMAT, "days": period}))
    for file in reversed(due):  # the episodes last, so that an interrupted deletion is taken up again
        home.write(file, None)
    return bool(due)


def _period(uri: str) -> float | None:
    """From the record as it stands, since another release may have written settings that this one does not know."""
    return cast(float | None, read_record(store_of(uri), "prepare")["config"].get("retention_days"))


def _is_one_of(file: str, patterns: tuple[str, ...]) -> bool:
    """A study's arms are runs inside it."""
    own = file.split("/", 2)[-1] if file.startswith("arms/") else file
    return any(fnmatch(own, pattern) for pattern in patterns)


def _runs_in(root: str) -> Iterator[str]:
    if is_s3(root):
        from turncredit.tracking.bucket import Bucket, parse  # boto3 is slow to import

        name, key = parse(root)
        names = list(Bucket(name).folders(f"{key}/".lstrip("/")))
    else:
        names = sorted(path.parents[1].name for path in Path(root).glob("*/artifacts/prepare"))
    return (uri for name in names if store_of(uri := f"{root.rstrip('/')}/{name}").has("prepare"))


def _files(uri: str) -> dict[str, float]:
    """When each was written."""
    if not is_s3(uri):
        return {
            path.relative_to(uri).as_posix(): path.stat().st_mtime for path in Path(uri).rglob("*") if path.is_file()
        }
    from turncredit.tracking.bucket import Bucket, parse

    name, key = parse(uri)
    return {file: blob.modified.timestamp() for file, blob in Bucket(name).list(f"{key}/").items() if blob.modified}
