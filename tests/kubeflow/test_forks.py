"""A task that runs in a fork of the server must be as good as one in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from services import alive, until
from turncredit.kubeflow import forks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tasks are forked only on Linux")
TASK = """
import atexit, json, os, sys, time
forked = "preloaded" in sys.modules
import numpy.random
facts = {"forked": forked, "pid": os.getpid(), "parent": os.getppid(), "drawn": numpy.random.random()}
print(json.dumps(facts | {"folder": os.getcwd(), "word": os.environ.get("WORD")}), flush=True)
exec(sys.argv[1])
"""


@pytest.fixture
def task(tmp_path, monkeypatch):
    """Starts one, which first says what it sees. `preloaded` is the text of a module that the server imports."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "task.py").write_text(TASK)
    (folder := tmp_path / ("long" * 30)).mkdir()
    python = []

    def start(code="", preloaded="import numpy.random", **options):
        if not python:
            (tmp_path / "preloaded.py").write_text(preloaded)
            python.extend(stack.enter_context(forks.serving(folder, ["preloaded"])))
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
        interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = stack.enter_context(
            subprocess.Popen([*python, "-m", "task", code], preexec_fn=interruptible, **options)
        )
        return process, json.loads(process.stdout.readline())

    with ExitStack() as stack:
        yield start


def test_each_task_has_its_own_process_folder_variables_and_random_numbers(task, tmp_path):
    first = task(cwd=tmp_path, env=os.environ | {"WORD": "é=1"})[1]
    second = task()[1]
    assert first["forked"] and second["forked"] and first["drawn"] != second["drawn"]
    assert (first["folder"], first["word"]) == (str(tmp_path), "é=1")
    assert (second["folder"], second["word"]) == (str(Path.cwd()), None)


@pytest.mark.parametrize(
    ("code", "status", "errors"),
    [("sys.exit(3)", 3, ""), ("1 / 0", 1, "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", 137, "")],
)
def test_a_failure_comes_through(task, code, status, errors):
    process, _ = task(code)
    assert errors in process.stderr.read() and process.wait() == status


def test_exit_handlers_run_and_open_files_are_flushed(task, tmp_path):
    process, _ = task("log = open('log', 'w'); log.write('kept'); atexit.register(print, 'last')", cwd=tmp_path)
    assert (process.stdout.read(), process.wait(), (tmp_path / "log").read_text()) == ("last\n", 0, "kept")


def test_ctrl_c_interrupts_a_task_and_lets_it_tidy_up(task):
    process, _ = task("try: print(flush=True); time.sleep(60)\nfinally: time.sleep(0.2); print('tidied')")
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert (process.stdout.read(), process.wait()) == ("tidied\n", 130)


def test_an_interrupted_runner_waits_for_its_task_to_tidy_up(tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    code = "try: print(flush=True); time.sleep(60)\nfinally: time.sleep(1); open('tidied', 'w')"
    script = "import subprocess, sys; from turncredit.kubeflow import forks\nwith forks.serving('.', []) as p:"
    script += " subprocess.Popen([*p, '-m', 'task', sys.argv[1]]).wait()"
    command = [sys.executable, "-c", script, code]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, process_group=0) as runner:
        assert runner.stdout.readline() and runner.stdout.readline()
        os.killpg(runner.pid, signal.SIGINT)
        assert runner.wait(30) and (tmp_path / "tidied").exists()


@pytest.mark.parametrize("victim", ["stand-in", "server"])
def test_a_task_does_not_outlive_its_stand_in_or_the_server(task, victim):
    process, seen = task("time.sleep(60)")
    os.kill(process.pid if victim == "stand-in" else seen["parent"], signal.SIGKILL)
    until(lambda: not alive(seen["pid"]), 10)
    assert process.wait() != 0 and task()[1]["forked"] == (victim == "stand-in")


@pytest.mark.parametrize(
    "preloaded", ["import missing", "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()"]
)
def test_where_a_fork_is_unsafe_or_impossible_a_task_runs_by_itself(task, preloaded):
    process, seen = task(preloaded=preloaded)
    assert (seen["forked"], seen["pid"], process.wait()) == (False, process.pid, 0)


def test_a_runner_that_is_killed_leaves_no_process_and_no_folder(tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    (folder := tmp_path / "scratch").mkdir()
    script = "import subprocess, sys; from turncredit.kubeflow import forks\nwith forks.serving(sys.argv[1], []) as p:"
    script += " subprocess.run([*p, '-m', 'task', 'time.sleep(60)'])"
    with subprocess.Popen([sys.executable, "-c", script, folder], cwd=tmp_path, stdout=subprocess.PIPE) as runner:
        seen = json.loads(runner.stdout.readline())
        runner.kill()
        assert until(lambda: not (alive(seen["pid"]) or alive(seen["parent"]) or folder.exists()), 10)
