"""The sample that training keeps, and the report that is made from a run's store."""

import re
import shutil
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from report import batch, credit

from runs import after_each_step, begin, finish, train
from turncredit.cli.reporting import report_command
from turncredit.config import load_config
from turncredit.episodes.files import EPISODES, read_forest
from turncredit.episodes.forest import Image
from turncredit.errors import TurncreditError
from turncredit.evaluation.report import summary_rows
from turncredit.stages import kept
from turncredit.stages.diagnose import diagnose
from turncredit.stages.exhibits import sources_of
from turncredit.stages.kept import FOLDER, Keeper
from turncredit.stages.report import public_report, write_report
from turncredit.stages.run import Run, write_record

TASK_TEXT = "Write about task-"


def keep(run, steps, name="task"):
    """Of each step's six groups, only the last is not tied."""
    with Keeper(run.store) as keeper:
        for step in steps:
            forest = batch(Random(0), f"{name}-{step}", 6, 2, 0, [Image(b"")])
            forest.groups[-1].episodes[0].reward = 1.0
            keeper.offer(step, forest, credit)


def bare(folder, **fields):
    return Run(str(folder), load_config("demo"), "model", "model", None, "", **fields)


def shown(run, steps):
    training = next(sources_of(run, {}, [{"n": 12}] * steps))
    return [(each.step, each.group.task.key) for each in training.exhibits[:: kept.GROUPS_A_STEP]]


def test_the_sample_stays_bounded_and_evenly_spread_and_prefers_groups_with_credit(tmp_path, monkeypatch):
    monkeypatch.setattr(kept, "MOST_STEPS", 4)
    keep(run := bare(tmp_path), range(30))
    assert len(run.store.folders(FOLDER)) == 4
    assert shown(run, 30) == [(step + 1, f"task-{step}-5") for step in (0, 8, 16, 24)]
    group = read_forest(Path(run.store.uri(f"{FOLDER}/step-00000009"), EPISODES)).groups[0]
    assert [episode.turns[-1].evidence["credit"]["advantage"] for episode in group.episodes] == [0.5, -0.5]


@pytest.mark.parametrize("elsewhere", [False, True], ids=["in place", "resume_from"])
def test_steps_that_are_taken_again_replace_the_lost_attempts(tmp_path, elsewhere):
    keep(first := bare(tmp_path / "first"), range(5), "lost")
    keep(second := bare(tmp_path / "second", resumes=[first.uri]) if elsewhere else first, [2, 3])
    assert shown(second, 4) == [(1, "lost-0-5"), (2, "lost-1-5"), (3, "task-2-5"), (4, "task-3-5")]


def test_a_write_that_fails_leaves_nothing_half_written_and_stops_nothing(tmp_path, monkeypatch, capsys):
    def failing(forest, path):
        path.write_bytes(b"cut")
        raise OSError("No space left on device")

    keep(run := bare(tmp_path), [0])
    monkeypatch.setattr(kept, "write_forest", failing)
    keep(run, [1])
    assert len(run.store.folders(FOLDER)) == 1 and "step 2's episodes were not kept" in capsys.readouterr().err


@pytest.fixture(scope="module")
def finished(tiny_folder, tmp_path_factory):
    """A run that was killed at step 2, and resumed from its start."""
    changes = {"train__steps": 3, "train__checkpoint_seconds": 999, "mlflow__traces": "false", "evaluate__tasks": 4}
    run = begin(tmp_path_factory.mktemp("run"), tiny_folder, **changes)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_each_step(patch, lambda step: 1 / (2 - step))
        train(run)
    return run, finish(run)


def in_mlflow(run, folder):
    return Path(run.tracker.client.download_artifacts(run.mlflow_run_id, "report.html", folder)).read_bytes().decode()


def test_a_run_reports_each_kept_step_once_and_mlflow_gets_episodes_only_where_allowed(finished, tmp_path):
    run, summary = finished
    page, public = run.home.read("report.html").decode(), in_mlflow(run, tmp_path)
    assert re.findall(r'data-step="(\d)"', page) == [*"112233"] and "32 of 56 episodes" in page
    assert TASK_TEXT in page and 'class="turn up"' in page
    assert "task-" not in public and "mlflow.traces" in public and summary["reason"] in public

    allowing = run.config.mlflow.model_copy(update={"traces": [run.config.env.name]})
    write_report(replace(run, config=run.config.model_copy(update={"mlflow": allowing})), summary)
    assert in_mlflow(run, tmp_path) == page


def test_an_errors_text_stays_in_the_runs_store(finished):
    run, summary = finished
    stopped = summary | {"status": "stopped", "reason": "training stopped early: task 'Ms Quoted'"}
    failed = {"method": "grpo", "status": "failed", "stage": "grpo", "error": "task 'Ms Quoted'"}
    for each in (stopped, failed):
        assert "Quoted" in str(summary_rows(each)) and b"Quoted" not in public_report(run, each)


def test_a_summary_needs_no_verdict(finished):
    run, summary = finished
    promotion = ("champion", "verdict", "promoted", "reason", "registered", "servable")
    arm = {key: value for key, value in summary.items() if key not in promotion}
    assert [name for name, _ in summary_rows(arm)] == ["Held-out success", "Gain", "Training", "Model"]
    assert b"Held-out success" in public_report(run, arm)


def test_the_command_reports_a_run_that_kept_no_sample_and_has_a_damaged_file(finished, tmp_path, capsys):
    shutil.copytree(finished[0].store.uri(), tmp_path / "artifacts", ignore=shutil.ignore_patterns(FOLDER, "model"))
    (tmp_path / "artifacts/evaluate-final" / EPISODES).write_bytes(b"cut")
    report_command(Namespace(run=f"{tmp_path}/", out=None))
    page = (tmp_path / "report.html").read_text()
    assert capsys.readouterr().out == f"{tmp_path}/report.html\n"
    assert "training 16 of 48" in page and "but its first batch" in page and "not a whole forest file" in page


def test_the_command_writes_elsewhere_if_asked_and_names_what_is_not_a_run(finished, tmp_path):
    report_command(Namespace(run=finished[0].uri, out=tmp_path / "copy.html"))
    assert (tmp_path / "copy.html").read_bytes() == finished[0].home.read("report.html")
    with pytest.raises(TurncreditError, match="there is no run at"):
        report_command(Namespace(run=str(tmp_path), out=None))


def test_a_diagnosis_that_trains_nothing_is_reported(finished, tmp_path, monkeypatch):
    run = replace(finished[0], uri=str(tmp_path))
    monkeypatch.setitem(vars(run), "tracker", finished[0].tracker)
    record = {"turn": None, "note": "no turn is worth it", "candidates": [], "table": [["Turn"], ["turn-1"]]}
    with run.store.publish("diagnose") as artifact:
        write_record(artifact, record | {"seconds": 1.0})
    monkeypatch.setattr(run.tracker.client, "log_text", lambda *_: None)  # which would replace the other run's
    diagnose(run)
    page = (tmp_path / "report.html").read_text()
    assert "trained nothing" in page and "no turn is worth it" in page and "<td>turn-1</td>" in page


@pytest.mark.parametrize(("summary", "error"), [("{", "is damaged"), ('{"result": "study.json"}', "is a study")])
def test_the_command_refuses_a_summary_that_is_not_a_runs(finished, tmp_path, summary, error):
    shutil.copytree(finished[0].store.uri("prepare"), tmp_path / "artifacts/prepare")
    (tmp_path / "summary.json").write_text(summary)
    with pytest.raises(TurncreditError, match=error):
        report_command(Namespace(run=str(tmp_path), out=None))
