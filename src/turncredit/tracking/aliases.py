"""Moves an alias: to a winner, now or once it is approved, and back again."""

import re

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from turncredit.errors import TurncreditError
from turncredit.tracking.registry import alias_lock, facts_of, find_version, resolve_version, uri_of
from turncredit.tracking.tracker import PREFIX

_NOBODY = "none"


def crown(client: MlflowClient, version: ModelVersion, alias: str, beaten: str | None, wait: bool) -> None:
    """Call it under `alias_lock`. `beaten` is the alias's holder. With `wait`, the alias stays until `approve`."""
    _tag(client, version, f"{PREFIX}follows.{alias}", beaten or _NOBODY)
    if wait:
        _tag(client, version, f"{PREFIX}awaits", alias)
        _tag(client, version, "approval", "pending")
    else:
        client.set_registered_model_alias(version.name, alias, version.version)


def approve(client: MlflowClient, uri: str) -> str:
    """Only while the model that it beat still holds the alias."""
    version = resolve_version(client, uri)
    with alias_lock(client, version, by_hand=True):
        version = client.get_model_version(version.name, version.version)
        facts, name = facts_of(version), uri_of(version)
        if not (alias := facts.get("awaits")):
            verdict = version.tags.get("verdict", "not recorded")
            raise TurncreditError(f"{name} is not waiting for approval; its verdict is {verdict}")
        holder = find_version(client, version.name, alias)
        number = str(holder.version) if holder else _NOBODY
        if number not in (facts[f"follows.{alias}"], str(version.version)):
            raise TurncreditError(f"@{alias} has moved since {name} was judged, so it has not beaten today's holder")
        client.set_registered_model_alias(version.name, alias, version.version)
        _tag(client, version, "approval", "approved")
    return f"{name} is now @{alias}"


def roll_back(client: MlflowClient, uri: str, to: int | None = None) -> str:
    """To the version that the holder replaced, unless `to` names another."""
    if not (match := re.fullmatch(r"(?:models:/)?([^/@]+)(?:@([^/@]+))?", uri)):
        raise TurncreditError(f"{uri} should be NAME, or models:/NAME@ALIAS")
    name, alias = match[1], match[2] or "champion"
    holder = resolve_version(client, f"models:/{name}@{alias}")
    with alias_lock(client, holder, by_hand=True):
        if resolve_version(client, f"models:/{name}@{alias}").version != holder.version:
            raise TurncreditError(f"@{alias} moved just now, from {uri_of(holder)}; see whether you still want this")
        facts = facts_of(holder)
        # One that an earlier release promoted, or that was given the alias by hand, names only the champion it met.
        number = str(to or facts.get(f"follows.{alias}") or facts.get("champion", "").rpartition("/")[2] or _NOBODY)
        if number == _NOBODY:
            raise TurncreditError(f"{uri_of(holder)} replaced no earlier @{alias}; name a version with --to")
        if number == str(holder.version):
            raise TurncreditError(f"{uri_of(holder)} is @{alias} already")
        earlier = resolve_version(client, f"models:/{name}/{number}")
        client.set_registered_model_alias(name, alias, earlier.version)
        _tag(client, holder, "approval", "rolled_back")
    return f"{uri_of(earlier)} is now @{alias}, in place of {uri_of(holder)}"


def _tag(client: MlflowClient, version: ModelVersion, key: str, value: str) -> None:
    client.set_model_version_tag(version.name, version.version, key, value)
