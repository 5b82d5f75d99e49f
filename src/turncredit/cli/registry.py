"""The commands that act on the model registry, and on old runs."""

import json
import os
from argparse import Namespace as Options
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from turncredit.errors import TurncreditError

if TYPE_CHECKING:
    from mlflow import MlflowClient


def approve_command(options: Options) -> None:
    from turncredit.tracking.aliases import approve

    with _registry(options) as client:
        print(approve(client, options.model))


def rollback_command(options: Options) -> None:
    from turncredit.tracking.aliases import roll_back

    with _registry(options) as client:
        print(roll_back(client, options.model, options.to))


def lineage_command(options: Options) -> None:
    from turncredit.tracking.lineage import chain, describe

    with _registry(options) as client:
        links = chain(client, options.model)
    print(json.dumps(links, indent=2) if options.json else "\n".join(describe(links)))


def expire_command(options: Options) -> None:
    from turncredit.caches import evict_text
    from turncredit.stages.expiry import expire

    if options.days is not None and not options.days >= 0:
        raise TurncreditError("--days should be 0 or more")
    expired = expire(options.runs, options.days)
    if options.days is not None:
        evict_text(options.days)
    print("\n".join(f"deleted the episodes of {run}" for run in expired) or "no run is due")


@contextmanager
def _registry(options: Options) -> Iterator["MlflowClient"]:
    from turncredit.tracking.tracker import existing, reaching

    client = existing(options.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI"))
    with reaching(client):
        yield client
