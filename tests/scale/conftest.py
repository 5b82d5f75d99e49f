import os
import subprocess
import sys
import time
import uuid

import psutil
import pytest

import tiny
from services import until
from turncredit.tracking import events


@pytest.fixture(scope="session")
def served_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("served"), "served-llama")


class Stage:
    """`grpo` in a process of its own. Everything that it starts carries a mark, by which an orphan can be found."""

    SCRIPT = "import sys; from turncredit.stages import grpo, run; grpo.grpo(run.Run.open(sys.argv[1]))"

    def __init__(self, run, log):
        self.mark, self.log = uuid.uuid4().hex, log
        # vLLM's processes write their titles over their variables, unless told not to.
        variables = os.environ | {"STAGE_MARK": self.mark, "SPT_NOENV": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        with log.open("w") as file:
            command = [sys.executable, "-c", self.SCRIPT, run.uri]
            self.process = subprocess.Popen(command, env=variables, stdout=file, stderr=file)

    def events(self):
        return [event for line in self.log.read_text().splitlines() if (event := events.parse(line))]

    def steps(self):
        return [event["step"] for event in self.events() if "step" in event]

    def reach(self, step):
        until(lambda: step in self.steps() or self.process.poll() is not None, 240)
        assert self.process.poll() is None, self.log.read_text()[-5000:]

    def processes(self):
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [each for each in everyone if (each.info["environ"] or {}).get("STAGE_MARK") == self.mark]

    def kill(self, chosen):
        """Returns the error that the stage ended with, once nothing of it is left."""
        victim, began = next(filter(chosen, self.processes())), time.monotonic()
        victim.kill()
        assert self.process.wait(120)
        until(lambda: not self.processes(), 10)
        print(f"all gone after {time.monotonic() - began:.1f} s")
        return self.events()[-1].get("error")


@pytest.fixture
def stage(tmp_path):
    stages = []
    yield lambda run: stages.append(Stage(run, tmp_path / f"stage-{len(stages)}.log")) or stages[-1]
    for process in (process for each in stages for process in each.processes()):
        process.kill()
