"""The `turncredit` command. Its imports wait until they are needed, so that help and errors come at once."""

import argparse
import io
import sys
from argparse import Namespace as Options
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from turncredit.cli import choosing, cluster, registry, reporting, running, scoring
from turncredit.errors import TurncreditError, one_line

Parser = argparse.ArgumentParser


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
        resumes = options.command in (running.run_command, choosing.study_command, choosing.advise_command)
        print("interrupted" + "; the same command resumes" * resumes, file=sys.stderr)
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

    add = command("run", running.run_command, "run a pipeline on this machine", _config_options)
    add("--out", metavar="DIR", help="the run's folder or s3:// URI; the same one resumes (default: runs/CONFIG)")
    add = command(
        "advise", choosing.advise_command, "rank the credit methods for a task, before training", _config_options
    )
    add(
        "--out",
        metavar="DIR",
        help="as for run, which can then go on from its warm start (default: runs/CONFIG-advise)",
    )
    add = command("study", choosing.study_command, "train with several methods and seeds, and compare", _config_options)
    add("--methods", nargs="+", metavar="NAME", help="in place of study.arms (default: each that applies)")
    add("--seeds", nargs="+", type=int, metavar="N", help="in place of study.seeds (default: 1 2 3)")
    add("--parallel", type=int, default=1, metavar="N", help="arms at once, which share the cores (default: 1)")
    add("--out", metavar="DIR", help="the same one resumes, and keeps finished arms (default: runs/CONFIG-study)")
    add = command("compare", choosing.compare_command, "compare finished runs on their held-out tasks")
    add("runs", nargs="+", metavar="RUN", help="a run's or a study's folder, or its s3:// URI")
    add("--baseline", metavar="NAME", help="the row that the others are set against (default: grpo, or the first)")
    add("--success", type=float, metavar="RATE", help="the training success to reach (default: the baseline's last)")
    add("--out", type=Path, metavar="FILE", help="write the table and the plots as one HTML page")
    add("--json", action="store_true", help="print the result as JSON")
    add = command("report", reporting.report_command, "write a run's report again")
    add("run", metavar="RUN", help="its folder or s3:// URI")
    add("--out", type=Path, metavar="FILE", help="where to write it (default: report.html in the run)")
    add = command("init", running.init_command, "write a starter environment, its tasks and a config")
    add("folder", metavar="DIR", nargs="?", default=".", help="where to put them (default: .)")
    add("--mcp", action="store_true", help="with the tools behind an MCP server")
    add = command("evaluate", scoring.evaluate_command, "score a model on a config's tasks", _config_options)
    add("--model", help="a folder, a hub name, s3://, models:/NAME@ALIAS, or a name at --url (default: the config's)")
    add("--url", help="an OpenAI-compatible endpoint, as in http://HOST:8000/v1; its key is TURNCREDIT_ENDPOINT_KEY")
    add("--all", action="store_true", help="play every task, as for a benchmark (default: the held-out ones)")
    add("--limit", type=int, metavar="N", help="the most tasks to play (default: evaluate.tasks, or none with --all)")
    add("--samples", type=int, default=1, metavar="K", help="episodes of each task, for pass@K (default: 1)")
    add("--out", type=Path, metavar="DIR", help="where to keep evaluation.json and the episodes")
    add("--json", action="store_true", help="print the result as JSON")
    add = command(
        "replay", scoring.replay_command, "score recorded tool calls in an environment, with no model", _config_options
    )
    add(
        "file", type=Path, metavar="FILE", help='one episode a line: {"task": KEY, "turns": [[CALL, ...], "text", ...]}'
    )
    add("--metrics", action="store_true", help="also print the environment's own metrics")
    add = command("credit", scoring.credit_command, "work out advantages for episodes from any other trainer")
    add("file", metavar="FILE", help='one group a line: {"episodes": [{"reward": 1, "turns": [...]}]}; - is stdin')
    add("--method", required=True, metavar="NAME", help="such as grpo, turnsight, tcpo, taco, critical-state or gigpo")
    add("--set", action="append", default=[], metavar="OPTION=VALUE", help="one of the method's options; repeatable")
    add("--normalise", choices=["std", "mean"], default="std", help="std is as published (default: std)")
    add = command(
        "doctor", running.doctor_command, "check a config's tasks, tools, services and GPU memory", _config_options
    )
    add("--only", choices=["environment", "memory"], help="make only these checks")
    add("--gpus", type=int, default=1, help="for a training stage, over all its nodes (default: 1)")
    add("--gpu-memory", type=float, default=80, metavar="GIB", help="of each GPU (default: 80)")
    add = command(
        "compile",
        cluster.compile_command,
        "write the pipelines, the components and the Pipeline objects",
        _site_options,
    )
    add("--out", metavar="DIR", default=".", help="where to put pipelines/, components/ and manifests/ (default: .)")
    remote = _config_options, _kubeflow_options, _site_options
    add = command("submit", cluster.submit_command, "start a run on Kubeflow", *remote)
    add("--out", metavar="URI", help="the s3:// URI of an earlier run, to resume it")
    add = command(
        "schedule",
        cluster.schedule_command,
        "retrain the champion on a schedule, as a recurring run on Kubeflow",
        *remote,
    )
    add("--cron", required=True, help="five fields, such as '0 3 * * mon', in the cluster's time zone; or @weekly")
    add("--skip-unchanged", action="store_true", help="skip a run whose data, config and code were tried before")
    add("--replace", action="store_true", help="take the place of a recurring run with this name")
    add = command("lineage", registry.lineage_command, "show where a registered model came from", _registry_options)
    add("model", metavar="MODEL", help="models:/NAME@ALIAS or models:/NAME/VERSION")
    add("--json", action="store_true", help="print it as JSON")
    add = command("approve", registry.approve_command, "give the alias to a model that waits for it", _registry_options)
    add("model", metavar="MODEL", help="models:/NAME/VERSION")
    add = command("rollback", registry.rollback_command, "give the alias back to its last holder", _registry_options)
    add("model", metavar="MODEL", help="models:/NAME@ALIAS, or NAME for its champion")
    add("--to", type=int, metavar="VERSION", help="another version than that")
    add = command("expire", registry.expire_command, "delete the tasks and episodes of runs that are past retention")
    add("runs", metavar="RUNS", help="a run, or the folder or s3:// prefix that holds runs")
    add("--days", type=float, help="in place of each run's retention_days; this machine's caches are then cleared too")
    return parser


def _registry_options(parser: Parser) -> None:
    parser.add_argument("--tracking-uri", metavar="URI", help="MLflow's (default: MLFLOW_TRACKING_URI)")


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
    add("--pipeline", help="study, advise, or a method that has a pipeline (default: the config's; grpo for one on S3)")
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
