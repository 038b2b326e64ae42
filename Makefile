# Each target sets up what it needs in .venv and .tools. See docs/development.md.

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
TESTBED := PYTHONPATH=tests $(BIN)/python -m testbed
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --python-platform linux

.PHONY: help demo test test-images lint format lock tools clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: tools ## Show a cleanup on a real API server and registry; KEEP=1 leaves them up
	@$(TESTBED).demo $(if $(filter 1,$(KEEP)),--keep)

test: tools ## Run the unit and integration tests; ARGS go to pytest
	$(BIN)/pytest -n 2 $(ARGS)

test-images: $(READY) ## Build both container images and start them; needs root
	$(BIN)/pytest tests/e2e/test_container_images.py

lint: $(READY) ## Check style, types and the layers of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY) ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

lock: $(READY) ## Pin pyproject.toml's dependencies in requirements/; ARGS=--upgrade takes newer ones
	$(COMPILE) $(ARGS) pyproject.toml -o requirements/runtime.txt
	$(COMPILE) $(ARGS) pyproject.toml --group dev requirements/dev.in -c requirements/runtime.txt -o requirements/dev.txt
	$(COMPILE) requirements/build.in -c requirements/dev.txt -o requirements/build.txt

tools: $(READY) ## Install the servers and clients, and link them into .tools/bin
	@$(TESTBED).tools

clean: ## Remove all that the other targets installed
	rm -rf .venv .tools .run

$(READY): pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements/dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
