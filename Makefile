PYTHON ?= python3
GPU_PYTHON ?= python3.12
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# mypy and import-linter cannot follow the editable install's mapping, so they get the folders linked into one tree.
TREE := build/typing
FOLDERS := dsl polyhedral runtime tuner service migrations
# The tests start hundreds of processes, and without bytecode each would compile polyevo anew.
WITH_BYTECODE := PYTHONDONTWRITEBYTECODE=
PYTEST := $(WITH_BYTECODE) $(BIN)/python -m pytest
# One process for each core. Their kernels' threads must sleep while they wait, or they would starve each other.
PARALLEL_TESTS := OMP_WAIT_POLICY=passive $(PYTEST) --numprocesses auto --maxprocesses 8 --dist worksteal
OLDEST := build/oldest
UV_INSTALL := $(OLDEST)/bin/uv pip install --quiet --python $(OLDEST)

.PHONY: help install demo serve test test-all test-oldest lint bench fuzz gpu-check gpu-wheels

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-11s %s\n", $$1, $$2 }' Makefile

install: $(VENV)/.development ## Put everything for development in .venv, with PyTorch and transformers

demo: $(VENV)/.product ## Tune a kernel on a temporary server, and call it from another process
	$(BIN)/python examples/demo.py $(ARGS)

serve: $(VENV)/.product ## Run the service; ARGS="--port 9000"
	$(BIN)/polyevo serve $(ARGS)

test: install ## Run the tests, but for the slow ones
	$(PARALLEL_TESTS) -m "not slow and not quiet" $(ARGS)

test-all: install ## Run the slow tests too, and one at a time those that need an idle machine
	$(PYTEST) -m quiet $(ARGS) || [ $$? = 5 ]  # 5: ARGS selects none of them
	$(PARALLEL_TESTS) -m "not quiet" $(ARGS)

# It comes after `install`, since two builds of one checkout would write the same files.
test-oldest: $(OLDEST)/.dependencies install ## Run the smoke test on the lowest versions in pyproject.toml (Linux, 5 GB)
	$(UV_INSTALL) --no-deps --editable .
	OMP_WAIT_POLICY=passive $(WITH_BYTECODE) $(OLDEST)/bin/python -m pytest tests/test_smoke.py $(ARGS)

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

# uv cannot build pycuda without a CUDA toolkit, so it is handed a wheel of the lowest version.
$(OLDEST)/.dependencies: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv pytest
	tests/cuda/build_pycuda.sh $(OLDEST)/bin/python $(OLDEST)/wheels $$(sed -n 's/.*"pycuda>=\([0-9.]*\)".*/\1/p' $<)
	$(UV_INSTALL) --upgrade --resolution lowest-direct --find-links $(OLDEST)/wheels --requirements $< \
		--extra torch --extra fleet --extra cuda
	@touch $@
