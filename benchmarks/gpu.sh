#!/usr/bin/env bash
# The GPU tests and the trainer benchmark. Needs torch, transformers, peft, pillow, pytest and hypothesis, and no network.
# Where turncredit's other dependencies are installed it also trains whole stages, with DeepSpeed and vLLM if they are.
set -u
cd "$(dirname "$0")/.."
export PYTHONPATH=src PYTHONUNBUFFERED=1
python=${PYTHON:-python3}
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no GPU is visible")' || exit 1
failed=0
"$python" -m pytest -q tests/training/test_gpu.py || failed=1
"$python" benchmarks/trainer_pass.py "$@" || failed=1
if "$python" -c 'import aiohttp, boto3, mlflow, psutil, turncredit.stages.prepare, importlib.metadata as m; m.version("turncredit")'; then
  "$python" -m pytest -q tests/scale/test_gpus.py || failed=1
else
  echo "whole stages were not tested, since turncredit is not installed"
fi
exit $failed
