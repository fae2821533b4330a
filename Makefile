PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
VENV_PYTHON := $(BIN)/python$(PYTHON_VERSION)
LEAGUE := examples/league.bug --data examples/league.json

.PHONY: demo test test-windows test-arm lint bench clean check-python

demo: $(VENV)/installed
	$(BIN)/gibbsmith explain $(LEAGUE)
	$(BIN)/gibbsmith sample $(LEAGUE) --seed 1

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -ra -n auto --maxprocesses 4

test-windows: check-python
	PYTHON=$(PYTHON) scripts/test-wine.sh $(TESTS)

test-arm: check-python
	PYTHON=$(PYTHON) scripts/test-qemu.sh $(TESTS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed
	benchmarks/peers/install-peers.sh .peers
	$(BIN)/python -m compileall -q src
	. .peers/env.sh && $(BIN)/python benchmarks/peers/run.py --json .peers/runs.json
	$(BIN)/python benchmarks/peers/present.py .peers/runs.json .peers/speed.png

clean:
	rm -rf .venv .peers .platforms dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

check-python:
	@$(PYTHON) --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." || { \
		echo "gibbsmith needs Python $(PYTHON_VERSION), and $(PYTHON) is missing or another version."; \
		echo "Get it from python.org, or with: uv python install $(PYTHON_VERSION)"; \
		echo "If it is not on PATH, run: make PYTHON=/path/to/python$(PYTHON_VERSION)"; \
		exit 1; } >&2

$(VENV_PYTHON): | check-python
	@test ! -e $(BIN)/python || \
		{ echo "$(VENV) was not made with Python $(PYTHON_VERSION). Remove it and retry." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV_PYTHON)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(VENV_PYTHON)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/installed
