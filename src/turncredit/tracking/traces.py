"""Sample episodes as MLflow traces."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import mlflow

from turncredit.credentials import scrub
from turncredit.episodes.forest import Episode, Forest, Group, Message
from turncredit.tracking.tracker import Tracker

SAMPLES = 8


def log_traces(tracker: Tracker, stage: str, forest: Forest) -> None:
    """Successes and failures in turn, so that a rare kind is shown too."""
    played = [(group, episode) for group in forest.groups for episode in group.episodes]
    kinds = ([each for each in played if each[1].success == success] for success in (True, False))
    with _as_default(tracker.client.tracking_uri):
        where: dict[str, Any] = {"run_id": tracker.child(stage).info.run_id, "locations": [tracker.experiment_id]}
        if earlier := tracker.client.search_traces(**where, include_spans=False):  # from an attempt that was cut short
            tracker.client.delete_traces(tracker.experiment_id, trace_ids=[each.info.trace_id for each in earlier])
        for group, episode in [each for pair in zip_longest(*kinds) for each in pair if each][:SAMPLES]:
            _log(tracker, stage, group, episode)
        mlflow.flush_trace_async_logging()


@contextmanager
def _as_default(uri: str) -> Iterator[None]:
    """Traces go to the process's default store, whichever client made them."""
    before = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]  # None unsets it


def _log(tracker: Tracker, stage: str, group: Group, episode: Episode) -> None:
    client, heard = tracker.client, _messages(group.opening)
    tags = {"stage": stage, "success": str(episode.success).lower(), "end": episode.end}
    run_id = tracker.child(stage).info.run_id
    root = client.start_trace(
        scrub(group.task.key), "AGENT", heard, tags=tags, experiment_id=tracker.experiment_id, run_id=run_id
    )

    def span(name: str, kind: str, inputs: Any, outputs: Any) -> None:
        started = client.start_span(name, root.trace_id, root.span_id, kind, inputs)
        client.end_span(root.trace_id, started.span_id, outputs)

    for number, turn in enumerate(episode.turns, 1):
        span(f"turn {number}", "LLM", heard, {"role": "assistant", "content": scrub(turn.text), "score": turn.score})
        results = [message for message in turn.observations if message.role == "tool"]
        for call, result in zip(turn.calls, results, strict=False):
            span(scrub(call.name) or "invalid call", "TOOL", scrub(str(call.arguments)), scrub(result.text))
        heard = _messages(turn.observations)
    outcome = {"reward": episode.reward, "success": episode.success, "error": episode.error}
    client.end_trace(root.trace_id, outcome, status="ERROR" if episode.error else "OK")


def _messages(messages: Iterable[Message]) -> dict[str, Any]:
    return {"messages": [{"role": message.role, "content": scrub(message.text)} for message in messages]}
