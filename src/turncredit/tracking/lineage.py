"""Where a registered model came from."""

from collections.abc import Iterator
from datetime import UTC, datetime

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from turncredit.tracking.registry import facts_of, find_uri, resolve_version, uri_of

# The rows under each model, and the facts that they need.
_ROWS = {
    "Trained": "{steps} steps of {method}, held-out success {success}",
    "Verdict": "{verdict}",
    "Data": "{data}, digest {data_digest}",
    "Snapshot": "{tasks}",
    "Config": "runs:/{mlflow_run_id}/config.yaml, digest {config_digest}",
    "Code": "{code}",
    "Image": "{image}",
    "Store": "{store}",
    "MLflow": "run {mlflow_run_id}",
    "Kubeflow": "{kubeflow_url}",
}


def chain(client: MlflowClient, uri: str) -> list[dict[str, str]]:
    """The model, then each that it was retrained from, then the base model."""
    version: ModelVersion | None = resolve_version(client, uri)
    links: list[dict[str, str]] = []
    base = ""
    while version and all(link["model"] != uri_of(version) for link in links):
        facts = facts_of(version)
        base = facts.get("base", base)
        created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).strftime("%Y-%m-%d %H:%M UTC")
        known = {"aliases": " ".join(f"@{each}" for each in version.aliases), "verdict": version.tags.get("verdict")}
        known |= {"registered": created, "mlflow_run_id": version.run_id}
        links.append({"model": uri_of(version)} | facts | {key: value for key, value in known.items() if value})
        if not facts:
            links[-1]["note"] = "its origin was not recorded"
        version = find_uri(client, facts["parent"]) if "parent" in facts else None
        if "parent" in facts and not version:
            links.append({"model": facts["parent"], "note": "deleted from the registry"})
    return [*links, {"model": base, "note": "the base model"}] if base else links


def describe(links: list[dict[str, str]]) -> Iterator[str]:
    for number, link in enumerate(links):
        remarks = [link[key] for key in ("aliases", "registered", "note") if key in link]
        yield f"{'from ' * bool(number)}{link['model']}  ({', '.join(remarks)})"
        for name, row in _ROWS.items():
            try:
                yield f"  {name:<9} {row.format_map(link)}"
            except KeyError:
                continue
