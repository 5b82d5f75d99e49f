"""Prunes the checkpoints that failed runs left behind. A finished stage deletes its own."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain

from turncredit.errors import one_line
from turncredit.tracking.bucket import Bucket, parallel, parse
from turncredit.tracking.s3 import S3Store

CHECKPOINTS = "artifacts/checkpoints"


def prune_note(runs: str) -> str:
    """Prunes, and says how it went. Housekeeping never fails a run."""
    try:
        pruned = prune(runs, float(os.environ.get("TURNCREDIT_KEEP_CHECKPOINT_DAYS", "30")))
    except Exception as error:
        return f"; old checkpoints were not pruned: {one_line(error)}"
    return f"; pruned {', '.join(pruned)}" if pruned else ""


def prune(runs: str, days: float) -> list[str]:
    """Returns what was deleted. `runs` is the S3 prefix that holds a folder for each run. No model is touched."""
    name, prefix = parse(runs)
    bucket, limit = Bucket(name), datetime.now(UTC) - timedelta(days=days)

    def abandoned(run: str) -> bool:
        times = [blob.modified for blob in bucket.list(f"{prefix}/{run}/{CHECKPOINTS}/").values() if blob.modified]
        return bool(times) and max(times) < limit

    folders = bucket.folders(f"{prefix}/")
    arms = parallel(lambda run: [f"{run}/arms/{arm}" for arm in bucket.folders(f"{prefix}/{run}/arms/")], folders)
    folders = [*folders, *chain.from_iterable(arms)]
    old = [f"{run}/{CHECKPOINTS}" for run, stale in zip(folders, parallel(abandoned, folders), strict=True) if stale]
    store, sources = S3Store(runs), list(_registered_sources()) if old else []
    # Someone may have registered a checkpoint where it lies.
    old = [each for each in old if not any(_overlap(store.uri(each), source) for source in sources)]
    for each in old:
        store.delete(each)
    return [store.uri(each) for each in old]


def _registered_sources() -> Iterator[str]:
    from mlflow import MlflowClient

    client, token = MlflowClient(os.environ["MLFLOW_TRACKING_URI"]), None
    while True:
        page = client.search_model_versions(max_results=1000, page_token=token)
        yield from (str(version.source).rstrip("/") for version in page)
        if not (token := page.token):
            return


def _overlap(a: str, b: str) -> bool:
    return f"{a}/".startswith(f"{b}/") or f"{b}/".startswith(f"{a}/")
