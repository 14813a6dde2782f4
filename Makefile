PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCE := api apps checkpoints graphs nodes state

.PHONY: demo test lint check format live bench

demo: $(VENV)/.installed
	$(BIN)/teamgraph demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(VENV) && bin/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache
	$(BIN)/lint-imports

check: lint test

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

live: $(VENV)/.installed-dev
	$(BIN)/pytest tests/test_live.py -s -rs

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/saver.py
	$(BIN)/python benchmarks/handoffs.py
	$(BIN)/python benchmarks/recall.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A strict editable install links each file, so a folder that gains or loses one needs a new install.
LAYOUT := pyproject.toml $(shell find $(SOURCE) -type d -not -name __pycache__)
INSTALL := $(BIN)/pip install --quiet --config-settings editable_mode=strict --editable

$(VENV)/.installed: $(LAYOUT) | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: $(LAYOUT) | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/.installed
