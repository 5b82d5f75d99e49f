"""Starts runs and recurring runs on a Kubeflow Pipelines server."""

import io
import json
import re
import shlex
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kfp
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from turncredit.config import config_text
from turncredit.credentials import scrub
from turncredit.errors import TurncreditError, one_line
from turncredit.kubeflow.compiler import compile_one
from turncredit.kubeflow.cron import kfp_cron
from turncredit.kubeflow.pipelines import PIPELINES, build_pipeline, pipeline_for
from turncredit.kubeflow.site import Site
from turncredit.stages.sources import read_config
from turncredit.tracking.store import is_s3

# Parameters reach a Pod on its command line, twice over.
MAX_INLINE_BYTES = 32_000
# Kubernetes, Argo and KFP's schedules each substitute one of these in a parameter.
_MACROS = re.compile(r"\$|\{\{+|\[\[+")


@dataclass(frozen=True)
class Server:
    """With no host, kfp looks for one as it does in a notebook: in the cluster, or through the kubeconfig."""

    host: str | None = None
    namespace: str | None = None  # a Profile's, on multi-user Kubeflow
    token: str | None = None
    cookie: str | None = None
    ca_cert: str | None = None
    experiment: str = "turncredit"
    service_account: str | None = None


def config_inputs(source: str, overrides: Sequence[str]) -> dict[str, str]:
    """A file travels as text, since no Pod can read it. An S3 URI is read again by each run."""
    text = shlex.join(overrides) if is_s3(source) else config_text(read_config(source, overrides), every_key=False)
    if scrub(text) != text:
        raise TurncreditError("the config holds a credential, which Kubeflow would show; put it in the tools' Secret")
    if len(text.encode()) > MAX_INLINE_BYTES:
        raise TurncreditError(f"the config and its .py files are over {MAX_INLINE_BYTES:,} bytes; put them on S3")
    if not is_s3(source):
        escaped = re.sub(r'"(?:[^"\\]|\\.)*"', lambda string: _MACROS.sub(_escape, string[0]), text)
        return {"config": escaped}
    if _MACROS.search(text):
        raise TurncreditError("Kubeflow would rewrite $, {{ or [[ in a --set; put that setting in the config")
    return {"config": source, "overrides": text}


def _escape(match: re.Match[str]) -> str:
    return "".join(f"\\u{ord(character):04x}" for character in match[0])


def choose_pipeline(config: str, chosen: str | None) -> str:
    """`config` is the input of that name. One on S3 is not read here, and the plain pipeline runs most methods."""
    if chosen and chosen not in PIPELINES:
        raise TurncreditError(f"--pipeline should be one of {', '.join(PIPELINES)}")
    return chosen or pipeline_for("grpo" if is_s3(config) else json.loads(config).get("method", "grpo"))


def submit(server: Server, name: str, inputs: dict[str, Any], site: Site | None = None, pipeline: str = "grpo") -> str:
    """Returns the run's address in the UI. With no `site`, it runs the newest version of the installed pipeline."""
    with _session(server, site, pipeline) as (client, job):
        run = client.run_pipeline(job_name=name, params=inputs, **job)
        return f"{client.ui}/#/runs/details/{run.run_id}"


def schedule(
    server: Server,
    name: str,
    cron: str,
    inputs: dict[str, Any],
    site: Site | None = None,
    replace: bool = False,
    pipeline: str = "grpo",
) -> str:
    """Each run starts from the champion, none overlaps another, and missed ones are not made up for."""
    trigger = {"cron_expression": kfp_cron(cron), "max_concurrency": "1", "no_catchup": True}
    with _session(server, site, pipeline) as (client, job):
        named = json.dumps({"predicates": [{"operation": "EQUALS", "key": "display_name", "stringValue": name}]})
        found = client.list_recurring_runs(page_size=200, experiment_id=job["experiment_id"], filter=named)
        earlier = [each for each in found.recurring_runs or [] if each.status == "ENABLED"]
        if earlier and not replace:
            raise TurncreditError(f"the recurring run {name} exists; pass --replace, or another --name")
        created = client.create_recurring_run(job_name=name, params=inputs | {"from_champion": True}, **trigger, **job)
        for each in earlier:
            client.disable_recurring_run(each.recurring_run_id)
        return f"{client.ui}/#/recurringrun/details/{created.recurring_run_id}"


class _Client(kfp.Client):  # type: ignore[misc]
    @property
    def ui(self) -> str:
        return str(self._get_url_prefix()).rstrip("/")

    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """Once: kfp's own tries for 25 seconds, and hides a refusal behind a timeout."""
        return self._healthz_api.healthz_service_get_healthz(_request_timeout=30)


@contextmanager
def _session(server: Server, site: Site | None, pipeline: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A client, and the arguments that say what to run and where."""
    if (server.token or server.cookie) and not server.host:
        raise TurncreditError("a token or cookie needs --host")
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as folder:
            warnings.simplefilter("ignore", FutureWarning)
            client = _Client(
                server.host, existing_token=server.token, cookies=server.cookie, ssl_ca_cert=server.ca_cert
            )
            namespace = server.namespace or client.get_user_namespace() or None
            if not namespace and client.get_kfp_healthz().multi_user:
                raise TurncreditError("this Kubeflow is multi-user; give your Profile's --namespace")
            if site:
                job = {
                    "pipeline_package_path": str(compile_one(build_pipeline(site, pipeline), Path(folder, "run.yaml")))
                }
            else:
                job = _installed(client, namespace, f"turncredit-{pipeline}")
            experiment = client.create_experiment(server.experiment, namespace=namespace).experiment_id
            yield client, job | {"experiment_id": experiment, "service_account": server.service_account}
    except ApiException as error:
        hint = "; check the token and --namespace" if error.status in (401, 403) else ""
        raise TurncreditError(f"Kubeflow answered {error.status}: {_words(error.body or error.reason)}{hint}") from None
    except HTTPError as error:
        cause = getattr(error, "reason", None) or error
        hint = "; give its authority's certificate as --ca-cert" if "CERTIFICATE" in str(cause) else ""
        raise TurncreditError(f"cannot reach Kubeflow at {server.host}: {one_line(cause)}{hint}") from None


def _installed(client: Any, namespace: str | None, name: str) -> dict[str, Any]:
    pipeline = client.get_pipeline_id(name, namespace) or (namespace and client.get_pipeline_id(name))
    newest = pipeline and client.list_pipeline_versions(pipeline, page_size=1, sort_by="created_at desc")
    if not (newest and newest.pipeline_versions):
        raise TurncreditError(f"the pipeline {name} is not installed; upload it, or give --image and --gpu-image")
    return {"pipeline_id": pipeline, "version_id": newest.pipeline_versions[0].pipeline_version_id}


def _words(body: str | bytes) -> str:
    return one_line(TurncreditError(body.decode(errors="replace") if isinstance(body, bytes) else body))[:400]
