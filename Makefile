# Every target sets up what it needs. Tools, downloads and compiles are kept outside the checkout.
LLAMAFLEET_LAB_CACHE ?= /var/cache/llamafleet-lab
SCENARIOS ?= default faults roles upgrade gateway sharing
SLOW_SCENARIOS ?= own demand split convert calibrate promises shipping interruptions versions systems arm64 gpu memory
SELECT ?= not slow

export LLAMAFLEET_LAB_CACHE
export PATH := $(LLAMAFLEET_LAB_CACHE)/venv/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/tests
export PYTHONPYCACHEPREFIX := $(LLAMAFLEET_LAB_CACHE)/tools/python
unexport PYTHONDONTWRITEBYTECODE  # compiling Ansible at every start would slow the tests, and flatter the benchmarks
export RUFF_CACHE_DIR := $(LLAMAFLEET_LAB_CACHE)/tools/ruff
export MYPY_CACHE_DIR := $(LLAMAFLEET_LAB_CACHE)/tools/mypy
export HYPOTHESIS_STORAGE_DIRECTORY := $(LLAMAFLEET_LAB_CACHE)/tools/hypothesis
export PYTEST_ADDOPTS = -p no:cacheprovider -m "$(SELECT)"

# Older versions of make do not search an exported PATH.
BIN := "$(LLAMAFLEET_LAB_CACHE)"/venv/bin
FAILURES := "$(LLAMAFLEET_LAB_CACHE)"/failures.txt

.NOTPARALLEL:
.PHONY: help demo test test-all lint unit integration molecule bench docs clean setup tools lab

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: setup ## Provision two local hosts, and ask their model a question
	@$(BIN)/python -m lab demo

test: setup lint unit integration molecule ## Everything but the slow tests and scenarios

test-all: SCENARIOS += $(SLOW_SCENARIOS)
test-all: SELECT =
test-all: test ## Everything

lint: tools ## Linters and the type check
	$(BIN)/ansible-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=collections $(BIN)/lint-imports --no-cache

unit: tools ## Unit tests
	$(BIN)/pytest tests/unit

integration: lab ## Tests with real binaries or the real Hub, but no hosts
	$(BIN)/pytest tests/integration

molecule: lab ## Scenarios on lab hosts; choose with SCENARIOS="..."
	@: > $(FAILURES)
	for scenario in $(SCENARIOS); do $(BIN)/molecule test -s $$scenario || { cat $(FAILURES); exit 1; }; done

bench: lab ## Benchmarks, as ratios taken in turns within one run; choose with BENCHMARKS="..."
	PYTHONPATH=collections:tests $(BIN)/python -m benchmarks $(BENCHMARKS)

docs: tools ## Write the generated parts of the manual
	PYTHONPATH=collections $(BIN)/python tests/manual.py

clean: ## Remove the lab's hosts, services, network and images; keep the cache
	@if command -v podman > /dev/null && [ -x $(BIN)/python ]; then \
		tests/setup.sh lab && $(BIN)/python -m lab clean; \
	else echo "There is no lab to remove."; fi

setup: ## Install the tools and the lab's packages
	@tests/setup.sh lab

tools:
	@tests/setup.sh tools

# The first time, this downloads and compiles, with its progress on show.
lab: setup
	@$(BIN)/python -m lab prepare
