# Every target builds .venv first. PYTHON must be 3.15 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

.PHONY: train test test-slow lint gpu-check chromium

train: .venv/.base
	$(BIN)/python scripts/train.py $(ARGS)

test: lint
	$(PYTEST) --dist loadfile -m "not slow"

test-slow: .venv/.dev chromium .llama/smollm2.gguf
	$(PYTEST) --dist worksteal -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/.dev
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

chromium:
	command -v chromium || (apt-get update -qq && apt-get install -y -qq chromium)

.llama/bin/llama-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/.llama --override-channels --channel conda-forge 'llama.cpp=*=cpu*'

.llama/smollm2.gguf: | .llama/bin/llama-server .venv/.dev
	$(BIN)/python -m tests.llm.convert_to_gguf $@

.venv/.base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("marl-support needs Python 3.15, but $(PYTHON) is %d.%d. Run: make PYTHON=python3.15" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --editable '.[dev]'
	touch $@
