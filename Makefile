PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCE := api apps checkpoints graphs nodes state

# uv compiles nothing as it installs, so without this every process would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bytecode check format live bench

demo: $(VENV)/.installed
	$(BIN)/teamgraph demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(VENV) && bin/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache
	$(BIN)/lint-imports

# Compiles what the tests import, once and not in each worker. CI does it while mypy has the other core.
bytecode: $(VENV)/.installed-dev
	$(BIN)/pytest --collect-only >/dev/null || true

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
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/fleet.py
	$(BIN)/python benchmarks/peers --chart docs/images/performance.svg

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet uv

# A strict editable install links each file, so a folder that gains or loses one needs a new install.
LAYOUT := pyproject.toml $(shell find $(SOURCE) -type d -not -name __pycache__)
EDITABLE := --quiet --config-settings editable_mode=strict --editable

# uv is many times quicker than pip, and is given pip's index. Where it needs more of pip's settings, pip takes over.
PIP_INDEX = $(BIN)/pip config list | sed -n "s/^[^=]*\.index-url='\(.*\)'$$/\1/p" | head -1
install = index=$$($(PIP_INDEX)); \
	env $${index:+"UV_DEFAULT_INDEX=$$index"} $(BIN)/uv pip install --python $(BIN)/python $(EDITABLE) $(1) \
	|| $(BIN)/pip install $(EDITABLE) $(1)

$(VENV)/.installed: $(LAYOUT) | $(BIN)/uv
	$(call install,.)
	touch $@

$(VENV)/.installed-dev: $(LAYOUT) | $(BIN)/uv
	$(call install,'.[dev]')
	touch $@ $(VENV)/.installed
