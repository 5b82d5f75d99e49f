"""The `turncredit` command. Its imports wait until they are needed, so that help and errors come at once."""

import argparse
import io
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncredit.credentials import scrub
from turncredit.errors import TurncreditError, one_line

if TYPE_CHECKING:
    from turncredit.kubeflow.site import Site

Parser = argparse.ArgumentParser
Options = argparse.Namespace


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return options.command(options) or 0
    except (TurncreditError, OSError) as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted" + "; the same command resumes" * (options.command is _run), file=sys.stderr)
        return 130


def _parser() -> Parser:
    parser = Parser(prog="turncredit", description="Train tool-using LLM agents by RL.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, work: Callable[[Options], int | None], does: str, *groups: Callable[[Parser], None]) -> Any:
        sub = commands.add_parser(name, help=does, description=f"{does[0].upper()}{does[1:]}.")
        sub.set_defaults(command=work)
        for add in groups:
            add(sub)
        return sub.add_argument

    add = command("run", _run, "run a pipeline on this machine", _config_options)
    add("--out", metavar="DIR", help="the run's folder or s3:// URI; the same one resumes (default: runs/CONFIG)")
    add = command("init", _init, "write a starter environment, its tasks and a config")
    add("folder", metavar="DIR", nargs="?", default=".", help="where to put them (default: .)")
    add("--mcp", action="store_true", help="with the tools behind an MCP server")
    add = command("evaluate", _evaluate, "score a model on a config's tasks", _config_options)
    add("--model", help="a folder, a hub name, s3://, models:/NAME@ALIAS, or a name at --url (default: the config's)")
    add("--url", help="an OpenAI-compatible endpoint, as in http://HOST:8000/v1; its key is TURNCREDIT_ENDPOINT_KEY")
    add("--all", action="store_true", help="play every task, as for a benchmark (default: the held-out ones)")
    add("--limit", type=int, metavar="N", help="the most tasks to play (default: evaluate.tasks, or none with --all)")
    add("--samples", type=int, default=1, metavar="K", help="episodes of each task, for pass@K (default: 1)")
    add("--out", type=Path, metavar="DIR", help="where to keep evaluation.json and the episodes")
    add("--json", action="store_true", help="print the result as JSON")
    add = command("replay", _replay, "score recorded tool calls in an environment, with no model", _config_options)
    add(
        "file", type=Path, metavar="FILE", help='one episode a line: {"task": KEY, "turns": [[CALL, ...], "text", ...]}'
    )
    add("--metrics", action="store_true", help="also print the environment's own metrics")
    add = command("credit", _credit, "work out advantages for episodes from any other trainer")
    add("file", metavar="FILE", help='one group a line: {"episodes": [{"reward": 1, "turns": [...]}]}; - is stdin')
    add("--method", required=True, metavar="NAME", help="grpo, turnsight, tcpo, matchtir, mt-grpo, gigpo or rlsd")
    add("--set", action="append", default=[], metavar="OPTION=VALUE", help="one of the method's options; repeatable")
    add("--normalise", choices=["std", "mean"], default="std", help="std is as published (default: std)")
    add = command("doctor", _doctor, "check a config's tasks, tools, services and GPU memory", _config_options)
    add("--only", choices=["environment", "memory"], help="make only these checks")
    add("--gpus", type=int, default=1, help="for a training stage, over all its nodes (default: 1)")
    add("--gpu-memory", type=float, default=80, metavar="GIB", help="of each GPU (default: 80)")
    add = command("compile", _compile, "write the pipelines, the components and the Pipeline objects", _site_options)
    add("--out", metavar="DIR", default=".", help="where to put pipelines/, components/ and manifests/ (default: .)")
    remote = _config_options, _kubeflow_options, _site_options
    add = command("submit", _submit, "start a run on Kubeflow", *remote)
    add("--out", metavar="URI", help="the s3:// URI of an earlier run, to resume it")
    add = command("schedule", _schedule, "retrain the champion on a schedule, as a recurring run on Kubeflow", *remote)
    add("--cron", required=True, help="five fields, such as '0 3 * * mon', in the cluster's time zone; or @weekly")
    add("--skip-unchanged", action="store_true", help="skip a run whose data, config and code were tried before")
    add("--replace", action="store_true", help="take the place of a recurring run with this name")
    add = command("lineage", _lineage, "show where a registered model came from")
    add("model", metavar="MODEL", help="models:/NAME@ALIAS or models:/NAME/VERSION")
    add("--tracking-uri", metavar="URI", help="MLflow's (default: MLFLOW_TRACKING_URI)")
    add("--json", action="store_true", help="print it as JSON")
    return parser


def _config_options(parser: Parser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file or its s3:// URI, or a recipe such as demo")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting; repeatable")


def _kubeflow_options(parser: Parser) -> None:
    add = parser.add_argument_group("the server").add_argument
    add("--host", metavar="URL", help="the Pipelines API (default: KF_PIPELINES_ENDPOINT, or else this cluster's)")
    add("--namespace", help="your Profile's, on multi-user Kubeflow")
    add("--token-file", metavar="FILE", help="holds a bearer token (default: the one in TURNCREDIT_KUBEFLOW_TOKEN)")
    add("--ca-cert", metavar="FILE", help="the certificate of a private authority")
    add("--experiment", default="turncredit", help="created if need be (default: turncredit)")
    add("--service-account", help="for the Pods (default: Kubeflow's)")
    add = parser.add_argument_group("the run").add_argument
    add("--name", help="as the UI shows it (default: the config's)")
    add("--pipeline", help="grpo, turnsight or tcpo (default: the method's own; grpo for a config on S3)")
    add("--gpus", type=int, help="for a training stage, over all its nodes (default: 1)")
    add("--shards", type=int, help="Pods for rollout and for each evaluation (default: 1)")
    add("--memory", help="for each GPU stage (default: 64Gi)")
    add("--secret", help="whose keys your tools get as environment variables (default: turncredit-tools)")


def _site_options(parser: Parser) -> None:
    about = "With any of these, submit and schedule send a pipeline of their own in place of the installed one."
    add = parser.add_argument_group("compiling", about).add_argument
    add("--image", help="for CPU stages")
    add("--gpu-image", help="for GPU stages")
    add("--retries", type=int, help="for each stage (default: 5)")
    add("--retry-policy", choices=["Always", "OnError"], help="needs Kubeflow Pipelines 2.18 (default: the cluster's)")
    add("--shm", metavar="SIZE", help="of /dev/shm (default: 16Gi)")
    add("--cache-claim", metavar="NAME", help="a ReadWriteMany volume for models (default: each Pod has its own)")


def _run(options: Options) -> int:
    from turncredit.stages.sources import read_config

    started = time.monotonic()
    config = read_config(options.config, options.set)

    from rich.console import Console

    from turncredit.display import Display, clock
    from turncredit.evaluation.report import summary_rows
    from turncredit.kubeflow.local import run_pipeline

    out = (options.out or str(Path("runs", Path(options.config).stem))).rstrip("/") or "/"
    console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)
    display = Display(console)
    with display.bar:
        summary = run_pipeline(config, out, display)
    if summary["status"] == "skipped":
        console.print("\nThe run was skipped.", style="bold")
        return 0
    rows = [*summary_rows(summary), ("Report", f"{out}/report.html")]
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        rows.append(("MLflow", f"mlflow ui --backend-store-uri {shlex.quote(f'sqlite:///{out}/mlflow.db')}"))
    console.print(f"\nThe run {summary['status']} after {clock(time.monotonic() - started)}.", style="bold")
    for name, text in rows:
        console.print(f"  {name:<17} {text}")
    return int(summary["status"] != "succeeded")


def _doctor(options: Options) -> int:
    from turncredit.stages.sources import read_config

    if not (options.gpus >= 1 and 1 <= options.gpu_memory <= 10_000):
        raise TurncreditError("--gpus should be at least 1, and --gpu-memory from 1 to 10,000 GiB")
    config = read_config(options.config, options.set)

    failed = False
    if options.only != "memory":
        from turncredit.stages.examine import examine

        for check, verdict, text in examine(config):
            print(f"{check:<10} {verdict}: {_printable(text)}", flush=True)
            failed |= verdict == "FAILED"
    if options.only != "environment":
        from turncredit.kubeflow.nodes import spread
        from turncredit.stages.doctor import diagnose

        diagnosis = diagnose(config, *spread(config, options.gpus), options.gpu_memory * 2**30)
        print(*diagnosis.lines, sep="\n")
        failed |= not diagnosis.fits
    return int(failed)


def _init(options: Options) -> None:
    from turncredit.stages.starter import write_starter

    print(*write_starter(Path(options.folder), options.mcp), sep="\n")
    print(f"\nNext: cd {shlex.quote(options.folder)} && turncredit doctor config.yaml && turncredit run config.yaml")


def _evaluate(options: Options) -> None:
    from turncredit.stages.sources import read_config

    if options.samples < 1 or (options.limit is not None and options.limit < 1):
        raise TurncreditError("--samples and --limit should be at least 1")
    if options.url and not (options.model and re.fullmatch(r"https?://[^\s@]+", options.url)):
        raise TurncreditError("--url should be as in http://HOST:8000/v1, with no password in it, and needs --model")
    chosen = [f"model={json.dumps(options.model, ensure_ascii=False)}"] if options.model else []
    config = read_config(options.config, options.set + chosen)

    from turncredit.evaluation.scorecard import scorecard_rows
    from turncredit.stages.assess import assess

    with redirect_stdout(sys.stderr):  # where what the tools print cannot spoil the result
        card = assess(config, options.url, options.samples, options.all, options.limit, options.out)
    if options.json:
        print(scrub(json.dumps(card, indent=2)))
        return
    times = "once" if card["samples"] == 1 else f"{card['samples']} times"
    tasks = f"{card['tasks']} {'held-out ' * card['held_out']}tasks of {card['env']}"
    print(f"{card['model']} on {tasks}, {times} each at temperature {card['temperature']:g}, with 95% intervals")
    seen = [("Not a fair test", f"it was trained on {card['trained_on']} of these tasks")] * bool(card["trained_on"])
    for name, text in (*scorecard_rows(card), *seen):
        print(_printable(f"  {name:<20} {text}"))


def _replay(options: Options) -> int:
    from turncredit.stages.replay import replay
    from turncredit.stages.sources import read_config

    failed, output = False, sys.stdout
    with redirect_stdout(sys.stderr):
        for result in replay(read_config(options.config, options.set), options.file):
            failed |= "error" in result
            shown = {key: value for key, value in result.items() if key != "metrics" or options.metrics}
            print(json.dumps(shown), file=output)
    return int(failed)


def _credit(options: Options) -> None:
    from turncredit.config import parse_overrides
    from turncredit.credit import build_method, credit_group
    from turncredit.envs.rows import read_rows

    method = build_method(options.method, parse_overrides(options.set))
    for where, group in read_rows(Path("/dev/stdin" if options.file == "-" else options.file)):
        try:
            print(json.dumps(credit_group(method, group, options.normalise)), flush=options.file == "-")
        except TurncreditError as error:
            raise TurncreditError(f"{where}: {error}") from None


def _printable(text: str) -> str:
    """A task or a tool may have written it, and a terminal would obey its control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def _site(options: Options) -> "Site":
    from turncredit.kubeflow.site import Site

    given = {field.name: getattr(options, field.name) for field in fields(Site)}
    return Site(**{name: value for name, value in given.items() if value is not None})


def _compile(options: Options) -> None:
    from turncredit.kubeflow.compiler import compile_all

    print(*compile_all(_site(options), Path(options.out)), sep="\n")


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


def _submit(options: Options) -> None:
    from turncredit.kubeflow.client import submit

    request = _request(options)
    request["inputs"] |= {"out": options.out} if options.out else {}
    print(submit(**request))


def _schedule(options: Options) -> None:
    from turncredit.kubeflow.client import schedule

    request = _request(options)
    request["inputs"]["skip_unchanged"] = options.skip_unchanged
    print(schedule(cron=options.cron, replace=options.replace, **request))


def _lineage(options: Options) -> None:
    from turncredit.tracking.lineage import chain, describe
    from turncredit.tracking.tracker import existing, reaching

    client = existing(options.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI"))
    with reaching(client):
        links = chain(client, options.model)
    print(json.dumps(links, indent=2) if options.json else "\n".join(describe(links)))
