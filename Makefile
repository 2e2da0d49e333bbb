PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

# Only files that use the system's own interfaces can differ there. Alone, they take seconds.
SYSTEM_FILES = $(shell grep -rlE --include='*.py' \
    '^ *(import|from) (ctypes|errno|os|resource|select|signal|socket|subprocess|sys)\b' src)
MYPY_FOR_SYSTEM = $(BIN)/mypy --cache-dir .mypy_cache/$$system --follow-imports skip \
    --allow-subclassing-any --allow-untyped-decorators --no-warn-unused-ignores $(SYSTEM_FILES)

.PHONY: demo test test-all lint

demo: $(VENV)/.installed
	$(BIN)/regraft demo

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux & \
	    for system in darwin win32; do $(MYPY_FOR_SYSTEM) --platform $$system || exit; done; wait $$!
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
