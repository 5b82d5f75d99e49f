"""The commands that compile for Kubeflow, and start runs there."""

import os
from argparse import Namespace as Options
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncredit.errors import TurncreditError

if TYPE_CHECKING:
    from turncredit.kubeflow.site import Site


def compile_command(options: Options) -> None:
    from turncredit.kubeflow.compiler import compile_all

    print(*compile_all(_site(options), Path(options.out)), sep="\n")


def submit_command(options: Options) -> None:
    from turncredit.kubeflow.client import submit

    request = _request(options)
    request["inputs"] |= {"out": options.out} if options.out else {}
    print(submit(**request))


def schedule_command(options: Options) -> None:
    from turncredit.kubeflow.client import schedule

    request = _request(options)
    request["inputs"]["skip_unchanged"] = options.skip_unchanged
    print(schedule(cron=options.cron, replace=options.replace, **request))


def _site(options: Options) -> "Site":
    from turncredit.kubeflow.site import Site

    given = {field.name: getattr(options, field.name) for field in fields(Site)}
    return Site(**{name: value for name, value in given.items() if value is not None})


def _request(options: Options) -> dict[str, Any]:
    from turncredit.kubeflow.client import Server, choose_pipeline, config_inputs
    from turncredit.kubeflow.form import check_resources
    from turncredit.kubeflow.site import Site

    given = {"gpus": None if options.gpus is None else str(options.gpus)}
    given |= {name: getattr(options, name) for name in ("shards", "memory", "secret")}
    resources: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    check_resources(**resources)
    site = _site(options)
    if site != Site() and not (options.image and (options.gpu_image or options.gpus == 0)):
        raise TurncreditError("a pipeline that is compiled for this run needs both --image and --gpu-image")
    token = Path(options.token_file).read_text() if options.token_file else os.environ.get("TURNCREDIT_KUBEFLOW_TOKEN")
    server = Server(
        options.host or os.environ.get("KF_PIPELINES_ENDPOINT"),
        options.namespace,
        token and token.strip(),
        os.environ.get("TURNCREDIT_KUBEFLOW_COOKIE"),
        options.ca_cert,
        options.experiment,
        options.service_account,
    )
    inputs = config_inputs(options.config, options.set) | resources
    if options.image and not options.gpu_image:
        inputs["gpu_image"] = options.image
    name = options.name or Path(options.config).stem
    return {
        "server": server,
        "name": name,
        "inputs": inputs,
        "pipeline": choose_pipeline(inputs["config"], options.pipeline),
        "site": None if site == Site() else site,
    }
