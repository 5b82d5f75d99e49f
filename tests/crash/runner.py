"""The `turncredit` command, with the tests' server in place of one of its own, which would take 8 s at each start."""

import json
import os
from contextlib import nullcontext

from turncredit.cli import main
from turncredit.kubeflow import forks, local

python, shim = json.loads(os.environ["CRASH_PYTHON"]), local._shim
forks.serving = lambda folder: nullcontext(python)
local._shim = lambda file, command: shim(file, python if file.name == "python3" else command)
if status := main():
    raise SystemExit(status)
