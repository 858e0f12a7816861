PYTHON ?= python3
PEERS_PYTHON ?= python3.12
BIN := .venv/bin
# A file's tests share their fixtures, so they stay in one process. Many wait for a broker, so three
# processes suit two cores.
PYTEST := $(BIN)/python -m pytest --numprocesses=3 --dist=loadfile

.PHONY: demo test test-long lint kafka bench

demo: .venv/installed
	$(BIN)/streamfit demo $(ARGS)

test: .venv/installed-tools
	$(PYTEST) -m 'not long' $(ARGS)

test-long: .venv/installed-tools
	$(PYTEST) -m long $(ARGS)

lint: .venv/installed-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: .venv/installed-tools
	$(BIN)/python -m tests.support.kafka

bench: .venv/installed-tools .venv-peers/installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-tools: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test,lint]'
	touch $@

# polars-online needs Python 3.12, so the peers have an environment of their own.
# pyenv hides a version that is not the chosen one, unless it is named.
.venv-peers/installed: benchmarks/peers/requirements.txt
	PYENV_VERSION=3.12 $(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
