PYTHON ?= python3
BIN := .venv/bin
# A script that is called as `SCRIPT IMAGE.tar... -- COMMAND`. docs/architecture.md says what it must provide.
CLUSTER ?= ../shared/platform/one-node-cluster.sh

.PHONY: install demo test test-cluster lint bench pipelines images

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "turncredit needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/turncredit run demo

test: install
	$(BIN)/pytest

test-cluster: install
	CLUSTER=$(CLUSTER) tests/cluster/run.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/grpo_step.py

pipelines: install
	$(BIN)/turncredit compile

images: install
	images/publish.sh "$(REGISTRY)" $(COMPILE_OPTIONS)
