# Each target sets up what it needs in .venv and .tools. See docs/development.md.

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
TESTBED := PYTHONPATH=tests $(BIN)/python -m testbed
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --python-platform linux

FAULTS := $(addprefix tests/integration/cleaner/,gc/faults gc/races gc/test_interruptions.py gc/test_sick_storage.py storage/s3/test_interruptions.py)
FAULTS += $(addprefix tests/integration/webhook/,test_faults.py test_rotation.py datasets/test_faults.py)

# docker, podman or buildah
BUILDER ?= docker
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
image = $(addsuffix /,$(IMAGE_PREFIX:%/=%))lowtide-$(1):$(VERSION)
build_image = $(BUILDER) build $(if $(BASE),--build-arg BASE=$(BASE)) $(ARGS) -f Dockerfile.$(1) -t $(call image,$(1)) .

.PHONY: help demo test test-faults test-unit soak bench e2e tutorial test-wheel images dist lint format roles lock tools clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: tools ## Show a cleanup on a real API server and registry; KEEP=1 leaves them up
	@$(TESTBED).demo $(if $(filter 1,$(KEEP)),--keep)

test: tools ## Run the unit and integration tests, but for those of test-faults; ARGS go to pytest
	$(BIN)/pytest -n 3 $(addprefix --ignore=,$(FAULTS)) $(ARGS)

test-faults: tools ## Run the integration tests of kills, races and failing servers; ARGS go to pytest
	$(BIN)/pytest -n 3 $(FAULTS) $(ARGS)

test-unit: $(READY) ## Run the unit tests, which need no server; ARGS go to pytest
	$(BIN)/pytest -n 2 tests/unit $(ARGS)

soak: tools ## Run the long tests of races and crashes, and print their figures; ARGS go to pytest
	$(BIN)/pytest --capture=no tests/soak $(ARGS)

bench: tools ## Measure speed and memory; ARGS name the benchmarks, as in ARGS='scheduled filesystem'
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

e2e: $(READY) ## Install Lowtide on a real node, upgrade, run and remove it; needs root; ARGS go to pytest
	$(TESTBED).servers.node.sandbox $(BIN)/pytest --exitfirst --verbose $(addprefix tests/e2e/test_,cluster.py installs.py datasets.py) $(ARGS)

tutorial: $(READY) ## Follow docs/tutorial.md on a real node, and print each output; needs root
	$(TESTBED).servers.node.sandbox $(BIN)/pytest --capture=no tests/e2e/test_tutorial.py

test-wheel: tools ## Install Lowtide by pip, from a wheel and from git, and run it outside the checkout
	$(BIN)/pytest tests/e2e/test_wheel.py $(ARGS)

images: ## Build both images with BUILDER, named under IMAGE_PREFIX, on BASE; PUSH=1 pushes them
	$(if $(filter 1,$(PUSH)),$(if $(IMAGE_PREFIX),,$(error PUSH=1 needs IMAGE_PREFIX=REGISTRY/PATH)))
	$(call build_image,job)
	$(call build_image,webhook)
	$(if $(filter 1,$(PUSH)),$(BUILDER) push $(call image,job) && $(BUILDER) push $(call image,webhook))

dist: $(READY) ## Build the wheel and the chart into dist/; the chart's images are under IMAGE_PREFIX
	$(TESTBED).servers.tools helm
	rm -rf dist
	$(BIN)/hatchling build --target wheel
	cp -r manifests/chart dist/chart
	sed -i 's|^  prefix: ""|  prefix: "$(IMAGE_PREFIX)"|' dist/chart/values.yaml
	.tools/bin/helm package dist/chart --destination dist
	rm -r dist/chart

lint: $(READY) ## Check style, types, the layers of imports, the chart and the workflow
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(TESTBED).servers.tools actionlint helm
	.tools/bin/actionlint .github/workflows/*
	.tools/bin/helm lint --quiet --strict manifests/chart

format: $(READY) ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

roles: $(READY) ## Write the RBAC rules in manifests/ from the list of rights
	$(BIN)/python tests/roles.py

lock: $(READY) ## Pin pyproject.toml's dependencies in requirements/; ARGS=--upgrade takes newer ones
	$(COMPILE) $(ARGS) pyproject.toml --all-extras -o requirements/runtime.txt
	$(COMPILE) $(ARGS) pyproject.toml --all-extras --group dev requirements/dev.in -c requirements/runtime.txt -o requirements/dev.txt
	$(COMPILE) requirements/build.in -c requirements/dev.txt -o requirements/build.txt

tools: $(READY) ## Install the servers and clients, and link them into .tools/bin
	@$(TESTBED).servers.tools

clean: ## Remove all that the other targets installed
	rm -rf .venv .tools .run dist

$(READY): pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements/dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
