# Each target sets up what it needs in $(VENV). Example: make test PYTHON=python3.13 VENV=.venv313
PYTHON ?= python3
VENV ?= .venv
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check
JOBS ?= auto
BIN = $(VENV)/bin

.PHONY: help demo test test-all lint docs bench

help:
	@echo 'make demo   record, query, diff, replay and fork a bundled agent'
	@echo 'make test   run the tests; ARGS goes to pytest'
	@echo 'make test-all   the same, with the agent frameworks installed'
	@echo 'make lint   ruff, mypy and import-linter'
	@echo 'make docs   regenerate docs/commands.md'
	@echo 'make bench  measure agentdb beside its peers; ARGS picks other measures'

demo: $(VENV)/.installed
	@$(BIN)/agentdb demo $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

test-all: $(VENV)/.installed-frameworks test

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate_commands.py docs/commands.md

bench: $(VENV)/.installed-peers
	$(BIN)/python -m benchmarks $(or $(ARGS),floor)

# Stamps are written last, so a set-up that was cut short is done again.
$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "agentdb needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo missing or broken)."; \
	  echo "Name another: make $(MAKECMDGOALS) PYTHON=python3.13"; exit 1; } >&2
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.created
	$(INSTALL) -e .
	@touch $@

# The demo does not wait for the SDKs and linters: each extra has a stamp of its own.
$(VENV)/.installed-%: pyproject.toml $(VENV)/.created
	$(INSTALL) -e '.[$*]'
	@touch $@ $(VENV)/.installed
