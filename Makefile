PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo setup test soak lint format protos bench

demo: .venv/.product  ## train over HTTP and predict over gRPC
	$(BIN)/yoto demo

setup: .venv/.tools  ## build .venv, with the test tools

test: .venv/.tools
	$(BIN)/pytest

soak: .venv/.tools  ## the long fault and fuzz tests
	$(BIN)/pytest -m soak -s

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.tools
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch .venv/.product $@
