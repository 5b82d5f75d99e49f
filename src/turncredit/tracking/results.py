"""Reads back what a run has stored: its summary, and a stage's episodes."""

import json
from typing import Any

from turncredit.episodes.files import EPISODES, read_forest, reading
from turncredit.episodes.forest import Forest
from turncredit.tracking.store import Store

SUMMARY = "summary.json"


def read_summary(home: Store) -> dict[str, Any]:
    """Empty for a run that has not ended."""
    data = home.read(SUMMARY)
    with reading(home.uri(SUMMARY), "is damaged; resume the run to write it again"):
        return {**json.loads(data)} if data else {}


def read_episodes(store: Store, artifact: str) -> Forest:
    with store.fetch(artifact, EPISODES) as folder:
        return read_forest(folder / EPISODES)
