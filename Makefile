PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-npu test-windows test-arm test-oldest test-newest lint

demo: $(VENV)/.base
	$(BIN)/flowdet run dod
	@echo "The annotated pictures are in $$(ls -dt runs/dod-*/ | head -n 1)pictures/"

test: $(VENV)/.test
	$(BIN)/pytest -n 3 --dist loadfile

test-npu: $(VENV)/.test
	VENV=$(VENV) tools/npus/run.sh

test-windows: $(VENV)/.test
	VENV=$(VENV) tools/platforms/wine.sh

test-arm: $(VENV)/.test
	VENV=$(VENV) tools/platforms/qemu.sh

test-oldest: $(VENV)/.test
	VENV=$(VENV) tools/platforms/oldest_python.sh

test-newest: $(VENV)/.test
	VENV=$(VENV) tools/platforms/newest_python.sh

# mypy runs twice. A library's stubs are written for the Python that it is installed in, so in the run for 3.10
# some of numpy's types turn into Any. That run ignores the two warnings which this sets off, and the first keeps them.
lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 --no-warn-return-any --no-warn-unused-ignores
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
