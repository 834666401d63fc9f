PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-windows test-arm test-oldest test-newest lint

demo: $(VENV)/.base
	$(BIN)/flowdet run dod
	@echo "The annotated pictures are in $$(ls -dt runs/dod-*/ | head -n 1)pictures/"

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist loadfile

test-windows: $(VENV)/.test
	VENV=$(VENV) tools/platforms/wine.sh

test-arm: $(VENV)/.test
	VENV=$(VENV) tools/platforms/qemu.sh

test-oldest: $(VENV)/.test
	VENV=$(VENV) tools/platforms/oldest_python.sh

test-newest: $(VENV)/.test
	VENV=$(VENV) tools/platforms/newest_python.sh

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
