PYTHON ?= python3
GPU_PYTHON ?= python3.12
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# mypy and import-linter cannot follow the editable install's mapping, so they get the folders linked into one tree.
TREE := build/typing
FOLDERS := dsl polyhedral runtime tuner service migrations

.PHONY: help install demo serve test test-all lint bench fuzz gpu-check gpu-wheels
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

install: $(VENV)/.development ## Put everything for development in .venv, with PyTorch and transformers

demo: $(VENV)/.product ## Tune a kernel on a temporary server, and call it from another process
	$(BIN)/python examples/demo.py $(ARGS)

serve: $(VENV)/.product ## Run the service; ARGS="--port 9000"
	$(BIN)/polyevo serve $(ARGS)

test: install ## Run the tests, but for the slow ones
	$(BIN)/python -m pytest -m "not slow" $(ARGS)

test-all: test ## Run the slow tests too
	$(BIN)/python -m pytest -m slow $(ARGS)

lint: install ## Check style, types and the layers' imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TREE)/polyevo && mkdir -p $(TREE)/polyevo
	for path in polyevo/* $(FOLDERS); do ln -s ../../../$$path $(TREE)/polyevo/; done
	cd $(TREE) && $(BIN)/mypy --config-file ../../pyproject.toml -p polyevo
	cd $(TREE) && $(BIN)/lint-imports ../../pyproject.toml --no-cache

bench: install ## Time the suite beside PyTorch; ARGS="--help"
	$(BIN)/python -m benchmarks.suite $(ARGS)

fuzz: install ## Compare generated programs with the reference, at length; ARGS="--help"
	$(BIN)/python -m tests.fuzz.run $(ARGS)

gpu-check: ## On a GPU host: check and time everything there; PART=cases runs one part
	$(PYTHON) -m benchmarks.gpu $(PART) $(ARGS)

gpu-wheels: ## Gather what gpu-check needs on a host with no network
	benchmarks/gpu/wheels.sh $(GPU_PYTHON) build/gpu-wheels

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "polyevo needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --editable .
	@touch $@

$(VENV)/.development: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --editable ".[dev,torch]"
ifeq ($(shell uname),Linux)  # pycuda, built so that it needs no CUDA toolkit: the tests run it on a stand-in driver
	$(BIN)/python -m pip show --quiet pycuda 2>/dev/null || { tests/cuda/build_pycuda.sh $(BIN)/python build/pycuda && $(PIP_INSTALL) build/pycuda/*.whl; }
endif
	@touch $@ $(VENV)/.product
