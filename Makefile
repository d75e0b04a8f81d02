# Every target sets up what it needs. Tools, downloads and compiles are kept outside the checkout.
LLAMAFLEET_LAB_CACHE ?= /var/cache/llamafleet-lab
# How many parts of a suite run at once. Playbooks spend much of their time waiting, so three suit two cores.
JOBS ?= 3
SELECT ?= not slow and not soak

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
SUITE = $(BIN)/python tests/suites.py --jobs=$(JOBS)

.NOTPARALLEL:
.PHONY: help demo test test-all soak lint types unit simulation integration molecule bench gpu docs clean setup tools lab
.PHONY: lint-ansible lint-python lint-format lint-imports

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: setup ## Provision two local hosts, and ask their model a question
	@$(BIN)/python -m lab demo

test: lab ## Linters, types, unit, simulation, integration, and every feature on lab hosts; choose with PARTS="..."
	@$(SUITE) $@ $(PARTS)

test-all: lab ## Also the slow tests, and other versions, systems and arm64
	@$(SUITE) $@ $(PARTS)

soak: lab ## What takes hours: 20 power cuts, whole GPU builds and long histories
	@$(SUITE) $@ $(PARTS)

lint: lint-ansible lint-python lint-format lint-imports ## Linters

lint-ansible: tools
	$(BIN)/ansible-lint

lint-python: tools
	$(BIN)/ruff check

lint-format: tools
	$(BIN)/ruff format --check

lint-imports: tools
	PYTHONPATH=collections $(BIN)/lint-imports --no-cache

types: tools ## The type check
	$(BIN)/mypy

unit: tools ## Unit tests
	$(BIN)/pytest tests/unit

simulation: tools ## Seeded histories of simulated fleets
	$(BIN)/pytest tests/simulation

integration: lab ## Tests with real binaries or the real Hub, but no hosts
	$(BIN)/pytest tests/integration

molecule: lab ## Scenarios on lab hosts; choose with SCENARIOS="..."
	@$(SUITE) $@ $(SCENARIOS) $(PARTS) --select="$(SELECT)"

bench: lab ## Benchmarks, as ratios taken in turns within one run; choose with BENCHMARKS="..."
	PYTHONPATH=collections:tests $(BIN)/python -m benchmarks $(BENCHMARKS)

gpu: tools ## On an unused machine with an NVIDIA GPU: serve from it, write support.json, and uninstall
	tests/gpu/run.sh tests/gpu/inventory.ini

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
