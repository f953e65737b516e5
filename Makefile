PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Python 3.12 or later gets the newest JAX, and XLA's compiler for GPUs.
NEWEST_PYTHON ?= python3.12
NEWEST_VENV ?= .venv-newest
GPU_VENV ?= .venv-gpu
VLLM_VENV ?= .venv-vllm
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
PYTEST := -m pytest -q -n auto --maxprocesses 8 --dist loadfile
VLLM_SUITES := $(VLLM_VENV)/bin/python -m validation.suites.vllm

.PHONY: demo test vllm test-vllm lint docs check-all check-vllm benchmark

demo: $(VENV)/.has-base
	$(BIN)/jax-ascend demo

test: $(VENV)/.has-test
	$(BIN)/python $(PYTEST)

vllm: $(VLLM_VENV)/.has-vllm
	@echo "Ready. Try: $(VLLM_VENV)/bin/jax-ascend launch --soc Ascend910B3 -- vllm serve MODEL"

test-vllm: $(VLLM_VENV)/.has-vllm
	$(VLLM_SUITES).serving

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
	$(BIN)/python -m validation.suites.false_causes
	$(BIN)/python -m validation.benchmark --quick
	$(NEWEST_VENV)/bin/python -m validation.benchmark --quick
	$(GPU_VENV)/bin/python -m validation.suites.gpu_count
ifeq ($(shell uname -s),Linux)
	$(MAKE) check-vllm
endif
ifdef CASES
	$(BIN)/python -m validation.conformance $(CASES) --mode bare
	$(BIN)/python -m validation.suites.standin_conformance $(CASES)
endif
ifdef CHECKPOINTS
	$(BIN)/python -m validation.suites.checkpoints $(CHECKPOINTS)
	$(BIN)/python -m validation.suites.written_checkpoints $(CHECKPOINTS) --keep build/written
ifeq ($(shell uname -s),Linux)
	$(VLLM_SUITES).samples --written --folder build/written
endif
endif

check-vllm: $(VLLM_VENV)/.has-vllm
	$(VLLM_SUITES).guards
	$(VLLM_SUITES).serving HuggingFaceTB/SmolLM2-135M-Instruct --again
	$(VLLM_SUITES).serving --cards 2
	$(VLLM_SUITES).samples $(if $(CHECKPOINTS),--folder $(CHECKPOINTS))
	$(VLLM_SUITES).checking
	$(VLLM_SUITES).families
	$(VLLM_SUITES).rules $(if $(CHECKPOINTS),--folder $(CHECKPOINTS))

benchmark: $(VENV)/.has-peers $(NEWEST_VENV)/.has-test
	$(BIN)/python -m validation.benchmark --record
	$(NEWEST_VENV)/bin/python -m validation.benchmark --record
	$(BIN)/python -m validation.benchmark --page

$(BIN)/python $(VLLM_VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"jax_ascend needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(patsubst %/bin/python,%,$@)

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

# PyPI's torch is a CUDA build, so the CPU's comes from PyTorch's index, unless pip already has it.
# vllm-ascend is published as source, and with these variables its build compiles nothing.
$(VLLM_VENV)/.has-vllm: PIP = $(VLLM_VENV)/bin/python -m pip install --quiet --no-compile
$(VLLM_VENV)/.has-vllm: pyproject.toml | $(VLLM_VENV)/bin/python
	@test "$$(uname -s)" = Linux || { echo "vLLM is published for Linux only."; exit 1; }
	$(PIP) --no-deps torch==2.13.0+cpu 2>/dev/null || \
		$(PIP) --no-deps torch==2.13.0+cpu --index-url $(TORCH_INDEX)
	$(PIP) torch==2.13.0+cpu --editable '.[under-vllm]'
	$(PIP) --no-deps vllm==0.27.1 torchvision==0.28.0 xgrammar==0.2.9 apache-tvm-ffi==0.1.16
	SOC_VERSION=ascend910b1 COMPILE_CUSTOM_KERNELS=0 \
		$(PIP) --no-deps --no-build-isolation vllm-ascend==0.27.1rc1
	@touch $@
