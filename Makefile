PYTHON ?= python3
BIN := .venv/bin
export DAGSTER_DISABLE_TELEMETRY := 1
export RAY_USAGE_STATS_ENABLED := 0

.PHONY: install demo test test-quick lint lock

install: .venv/installed

demo: .venv/installed
	$(BIN)/curation demo

# The tests' models are tiny, so each process gets one thread. A third process uses the time in which the others wait.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile

test: lint
	$(PYTEST) --durations 10

test-quick: .venv/installed-for-tests
	$(PYTEST) -m 'not slow'

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Records the newest versions that pyproject.toml allows, from an environment that holds nothing else.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/python -m pip install --no-compile -e '.[dev,ray]'
	build/lock/bin/python -m pip list --format freeze --exclude-editable --exclude pip > requirements-lock.txt
	rm -r build/lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-for-tests: pyproject.toml requirements-lock.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint requirements-lock.txt -e '.[dev,ray]'
	sh .ci/install-browser
	touch $@ .venv/installed
