#!/usr/bin/env bash
# The GPU tests and the trainer benchmark. Needs torch, transformers, pillow, pytest and hypothesis, and no network.
set -u
cd "$(dirname "$0")/.."
export PYTHONPATH=src PYTHONUNBUFFERED=1
python=${PYTHON:-python3}
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no GPU is visible")' || exit 1
"$python" -m pytest -q tests/training/test_gpu.py
tests=$?
"$python" benchmarks/trainer_pass.py "$@" && exit $tests
