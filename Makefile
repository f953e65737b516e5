PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Python 3.12 or later gets the newest JAX, and XLA's compiler for GPUs.
NEWEST_PYTHON ?= python3.12
NEWEST_VENV ?= .venv-newest
GPU_VENV ?= .venv-gpu
PYTEST := -m pytest -q -n auto --maxprocesses 8 --dist loadfile

.PHONY: demo test lint docs check-all benchmark

demo: $(VENV)/.has-base
	$(BIN)/jax-ascend demo

test: $(VENV)/.has-test
	$(BIN)/python $(PYTEST)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.has-docs
	$(BIN)/python -m validation.docs.support_table
	$(BIN)/python -m mkdocs build

check-all: $(VENV)/.has-dev $(NEWEST_VENV)/.has-test $(GPU_VENV)/.has-gpu-count
	$(BIN)/python $(PYTEST) -m slow
	$(NEWEST_VENV)/bin/python $(PYTEST)
ifeq ($(shell uname -m),x86_64)
	$(BIN)/python $(PYTEST) --processor x86-64
	$(BIN)/python $(PYTEST) --processor x86-64-v3
endif
	$(BIN)/python -m validation.docs.run_notebooks
	$(BIN)/python -m validation.suites.real_tensors
	$(BIN)/python -m validation.suites.planted_faults
	$(BIN)/python -m validation.benchmark --quick
	$(NEWEST_VENV)/bin/python -m validation.benchmark --quick
	$(GPU_VENV)/bin/python -m validation.suites.gpu_count
ifdef CASES
	$(BIN)/python -m validation.conformance $(CASES) --mode bare
	$(BIN)/python -m validation.suites.standin_conformance $(CASES)
endif
ifdef CHECKPOINTS
	$(BIN)/python -m validation.suites.checkpoints $(CHECKPOINTS)
endif

benchmark: $(VENV)/.has-peers $(NEWEST_VENV)/.has-test
	$(BIN)/python -m validation.benchmark --record
	$(NEWEST_VENV)/bin/python -m validation.benchmark --record
	$(BIN)/python -m validation.benchmark --page

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"jax_ascend needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(NEWEST_VENV)/bin/python $(GPU_VENV)/bin/python:
	$(NEWEST_PYTHON) -m venv $(patsubst %/bin/python,%,$@)

define install
	$(@D)/bin/python -m pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@
endef

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(install)

$(NEWEST_VENV)/.has-%: pyproject.toml | $(NEWEST_VENV)/bin/python
	$(install)

$(GPU_VENV)/.has-%: pyproject.toml | $(GPU_VENV)/bin/python
	$(install)
