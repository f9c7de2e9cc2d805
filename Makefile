PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest
# The tests start hundreds of processes, and each would compile our modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint lock bench

demo: .venv/installed
	$(BIN)/hca demo

test: .venv/installed-dev
	$(PYTEST) -m "not slow" --numprocesses 2 --dist worksteal

# Clusters, queues, schedules and the manual. They wait a lot, and a file's tests share servers.
test-slow: .venv/installed-dev
	$(PYTEST) -m slow --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to a stage: see docs/architecture.md.
lock: .venv/installed-dev
	$(BIN)/python tests/released_stages.py

# DATA is a folder that holds ECSSD; see docs/speed.md.
bench: .venv/installed-dev
	$(BIN)/python benchmarks/speed.py $(DATA)

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/installed
