"""Where a customer's words go, and for how long."""

import gzip
import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import services
from playing import write_rows
from runs import begin, finish, prepared
from turncredit.caches import cache_folder
from turncredit.cli import main
from turncredit.credentials import quoted
from turncredit.errors import TurncreditError
from turncredit.kubeflow import pod
from turncredit.stages.expiry import expire, expiry_note
from turncredit.stages.report import public_report
from turncredit.stages.run import Run
from turncredit.tracking.bucket import Bucket, parse

MARKER = "zq7marker"
EXAMPLE = Path(__file__).parents[2] / "examples" / "support-agent"
# A tiny model learns these few letters in its warm start, so it really does try to write.
WRITER = """
def reward(attempt):
    return sum(len(step.text) for step in attempt.steps) % 7 / 7 + any(step.calls for step in attempt.steps)
"""


def holding(files):
    """Of names with their bytes, those that hold the marker."""
    opened = {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in files.items()}
    return sorted(name for name, data in opened.items() if MARKER.encode() in data or MARKER in name)


def under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_by_default_a_marker_stays_in_the_runs_store_and_no_write_tool_is_called(
    tiny_folder, s3, s3_url, client, mlflow_url, tmp_path, tmp_path_factory, monkeypatch
):
    folder = shutil.copytree(EXAMPLE, tmp_path / "outside" / "agent")
    monkeypatch.syspath_prepend(folder)
    generate = runpy.run_path(str(folder / "generate.py"))
    rows = []
    for number in range(40):
        said = [generate["say"]("user", f"{MARKER} {number}"), *generate["use"]("refund", 1, MARKER)]
        rows.append(
            {"key": f"{MARKER}-{number}", "customer": f"{MARKER}{number // 2}", "outcome": True, "messages": said}
        )
    lines = "".join(f"{json.dumps(row)}\n" for row in rows) + f'{{"key": "{MARKER}'
    (name, prefix), run_uri = parse(s3), f"{s3}/runs/first"
    Bucket(name).put(f"{prefix}/transcripts/day.jsonl", lines.encode())
    (folder / "reward.py").write_text(WRITER)
    env = {"name": "mcp", "options": {"command": [sys.executable, "server.py"]}, "reward": "reward.py"}
    env |= {"data": f"{s3}/transcripts/", "transcripts": {}, "split_by": "customer"}
    config = {"model": str(tiny_folder), "env": env, "train": {"steps": 1}, "mlflow": {"model_name": prefix}}
    config |= {"sft": {"steps": 70, "tasks": 1, "learning_rate": 1e-2}}
    config |= {"rollout": {"tasks": 2, "max_turns": 2, "max_reply_tokens": 80}}
    (tmp_path / "outside" / "tmp").mkdir()
    variables = {
        name: str(tmp_path / "outside" / place) for name, place in (("TMPDIR", "tmp"), ("TURNCREDIT_CACHE", "c"))
    }
    command = [sys.executable, "-m", "turncredit", "run", json.dumps(config), "--out", run_uri]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "41 transcripts, 1 rejected" in done.stdout and MARKER not in done.stdout + done.stderr

    bucket = Bucket(name)
    stored = {key: bucket.get(f"{prefix}/runs/{key}") for key in bucket.list(f"{prefix}/runs/")}
    played = gzip.decompress(stored["first/artifacts/evaluate-final/episodes.jsonl.gz"]).decode()
    assert "there is no tool named 'refund'" in played and not (folder / "ledger.txt").exists()
    assert (
        f"{s3}/transcripts/day.jsonl, line 41 is not a whole" in stored["first/artifacts/prepare/intake.json"].decode()
    )
    assert len(holding(stored)) > 5

    run = Run.open(run_uri)
    experiment = f"mlflow/{run.facts['mlflow_experiment']}/"
    outside = {key: bucket.get(experiment + key) for key in bucket.list(experiment)} | under(tmp_path / "outside")
    (database,) = tmp_path_factory.getbasetemp().glob("mlflow[0-9]/mlflow.db")
    assert any(key.endswith("README.md") for key in outside) and prefix.encode() in b"".join(
        under(database.parent).values()
    )
    outside |= under(database.parent) | {"kubeflow": public_report(run, run.record("promote")["summary"])}
    assert holding(outside) == []
    assert [tool["function"]["name"] for tool in json.loads(stored["first/artifacts/package/model/tools.json"])] == [
        "lookup"
    ]

    assert expire(f"{s3}/runs", 1) == [] and expire(f"{s3}/runs", 0) == [run_uri]
    left = {key: bucket.get(f"{prefix}/runs/{key}") for key in bucket.list(f"{prefix}/runs/")}
    assert {key.rpartition("/")[2] for key in holding(left)} == {"record.json"}  # which name the held-out tasks' keys
    assert not any(f"{MARKER} ".encode() in data for data in left.values())
    assert services.s3_client(s3_url).head_object(Bucket=name, Key=f"{prefix}/transcripts/day.jsonl")


def test_a_pod_shows_nothing_that_an_error_quotes_from_an_episode(tmp_path):
    script = f"""
from types import SimpleNamespace
from turncredit.kubeflow import pod
from turncredit.evaluation.metrics import too_many_errors, tool_failure_note
from turncredit.episodes.forest import *
turn = Turn(None, 0, [], [], [], calls=[Call("find", failure="KeyError: >>> {MARKER}")])
forest = Forest([Group(Task("a"), episodes=[Episode([turn], end="error", error="{MARKER}\\n{MARKER}")])])
pod.take_settings()
with pod.entered():
    pod.show(None, {{"rollout": {{"note": tool_failure_note(forest)}}}}, None, SimpleNamespace(path="page.md"))
    print(too_many_errors(forest, 0)[:52])
    raise RuntimeError(too_many_errors(forest, 0))
"""
    (tmp_path / "stage.py").write_text(script)
    done = subprocess.run([sys.executable, "stage.py"], cwd=tmp_path, capture_output=True, text=True)
    for text in (done.stdout, done.stderr, (tmp_path / "page.md").read_text()):
        assert "(see the run's store)" in text and MARKER[:5] not in text
    pod.show(None, {"a": {"note": quoted(MARKER)}}, None, SimpleNamespace(path=tmp_path / "here.md"))
    assert MARKER in (tmp_path / "here.md").read_text()


def test_a_run_loses_its_episodes_after_its_own_period_and_keeps_its_model(tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TURNCREDIT_CACHE", str(tmp_path / "cache"))
    data = write_rows(tmp_path / "tasks.jsonl", [{"key": n, "request": f"{MARKER} {n}"} for n in range(20)])
    runs, changes = tmp_path / "runs", {"env__data": data, "train__steps": 2}
    summary = finish(begin(runs / "old", tiny_folder, retention_days=7, **changes))
    for name, days in (("for-ever", "null"), ("longer", 9), ("new", 7)):
        prepared(runs / name, tiny_folder, retention_days=days, **changes)
    (runs / "old" / "notes.jsonl").write_text("mine")
    for name in ("vision", "corpora", "models"):
        (cache_folder(name) / "old").write_text(MARKER)
    for path in (path for path in tmp_path.rglob("*") if "new" not in path.relative_to(tmp_path).parts):
        os.utime(path, (time.time() - 8 * 86400,) * 2)
    (cache_folder("vision") / "fresh").write_text(MARKER)
    assert holding(under(runs / "old")) and expiry_note(str(runs / "for-ever"), every_run=False) == ""

    assert expiry_note(str(runs / "new"), every_run=False) == f"; deleted the episodes of {runs / 'old'}"
    assert {name.partition("/")[0] for name in holding(under(runs))} == {"for-ever", "longer", "new"}
    assert holding(under(tmp_path / "cache")) == ["models/old", "vision/fresh"]
    assert Path(summary["servable"], "model.safetensors").exists() and (runs / "old" / "notes.jsonl").exists()
    assert main(["report", str(runs / "old")]) == 0 and main(["expire", str(runs)]) == 0
    assert capsys.readouterr().out.endswith("no run is due\n")
    with pytest.raises(TurncreditError, match=r"retention period of .*old is over"):
        prepared(runs / "old", tiny_folder, retention_days=7, **changes)
    assert main(["expire", str(runs / "for-ever"), "--days", "1"]) == 0 and not holding(under(runs / "for-ever"))
