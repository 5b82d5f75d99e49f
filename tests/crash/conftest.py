import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import services
from endings import command, ending
from services import until
from turncredit.kubeflow import forks

HERE = Path(__file__).parent
STRAIGHT = {}
PRELOADED = ["kfp.local", "turncredit.kubeflow.pipelines", "turncredit.kubeflow.local", "turncredit.stages.compare"]
PRELOADED += ["turncredit.stages.advise", "scipy.stats", "faults"]


os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"


class Attempt:
    """One start of a command, in a process group of its own. `plan` is for faults.py."""

    def __init__(self, python, arguments, out, notes, scratch, plan):
        self._notes = notes
        plan = {"out": str(out), "trace": str(notes.with_suffix(".trace")), **plan}
        variables = {"CRASH_PYTHON": json.dumps(python), "CRASH_PLAN": json.dumps(plan), "TMPDIR": str(scratch)}
        if plan.get("impatient"):
            variables["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
        with notes.with_suffix(".output").open("w") as output, notes.with_suffix(".errors").open("w") as errors:
            self.process = subprocess.Popen(
                [*python, "-m", "runner", *arguments, f"--out={out}"],
                env=os.environ | variables,
                stdout=output,
                stderr=errors,
                process_group=0,
            )

    def noted(self, kind):
        """Its trace, output or errors, or where it was killed."""
        return self._notes.with_suffix(f".{kind}").read_text()

    def held(self):
        until(lambda: self._notes.with_suffix(".held").exists() or self.process.poll() is not None, 300)
        assert self.process.poll() is None, f"it never came to that point: {self.noted('errors')}"
        return self

    def release(self):
        self._notes.with_suffix(".held").unlink()

    def succeeds(self):
        assert (self.process.wait(600), self.noted("errors")) == (0, "")
        return self

    def fails(self):
        """Returns its error, which must be one line."""
        status, errors = self.process.wait(600), self.noted("errors")
        assert (status, errors[:7], errors.count("\n")) == (1, "error: ", 1), errors
        return errors


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, [HERE, HERE.parent])), prepend=os.pathsep)
        patch.setenv("OMP_NUM_THREADS", "1")
        with forks.serving(tmp_path_factory.mktemp("forks"), [*forks.HEAVY, *PRELOADED]) as stand_in:
            yield stand_in


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on PATH")
    with (server := services.s3_server(tmp_path_factory.mktemp("s3"))).running():
        yield server


@pytest.fixture(scope="session")
def mlflow_server(s3_server, tmp_path_factory):
    with (server := services.tracking_server(tmp_path_factory.mktemp("mlflow"), s3_server.url)).running():
        yield server


@pytest.fixture
def s3_url(s3_server):
    s3_server.start()  # a test that failed may have left it down
    return s3_server.url


@pytest.fixture
def mlflow_url(mlflow_server):
    mlflow_server.start()
    return mlflow_server.url


@pytest.fixture
def straight(attempt, tiny_folder, tmp_path):
    """How a run of the plain `command` ends when it is left alone. A run on S3 must have asked for `client` first."""
    on_s3 = "MLFLOW_TRACKING_URI" in os.environ
    if on_s3 not in STRAIGHT:
        out = "s3://tests/straight" if on_s3 else tmp_path / "straight"
        trace = attempt(command(tiny_folder, "straight"), out).succeeds().noted("trace")
        STRAIGHT[on_s3] = SimpleNamespace(trace=trace, ending=ending(out, "straight"))
    return STRAIGHT[on_s3]


@pytest.fixture
def attempt(python, tmp_path_factory):
    folder, numbers, started = tmp_path_factory.mktemp("attempts"), count(1), []

    def attempt(arguments, out, scratch=folder, **plan):
        started.append(Attempt(python, arguments, out, folder / str(next(numbers)), scratch, plan))
        return started[-1]

    yield attempt
    for each in started:
        if each.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(each.process.pid, signal.SIGKILL)
            each.process.wait()
