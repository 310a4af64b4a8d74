PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo setup test soak bench lint format protos constraints

demo: .venv/.product  ## train over HTTP and predict over gRPC
	$(BIN)/yoto demo

setup: .venv/.tools  ## build .venv, with the test tools

test: .venv/.tools
	$(BIN)/pytest

soak: .venv/.tools  ## the long fault and fuzz tests
	$(BIN)/pytest -m soak -s

bench: .venv/.tools  ## speed beside the alternatives; DATA is the folder of public data sets
	$(BIN)/python -m benchmarks $(or $(DATA),$(YOTO_TEST_DATA))

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.tools
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

protos: export PATH := $(abspath $(BIN)):$(PATH)
protos: .venv/.tools  ## regenerate the stubs after changing a .proto file
	buf lint proto
	python -m grpc_tools.protoc -Iproto --python_out=proto --grpc_python_out=proto \
		--mypy_out=proto --mypy_grpc_out=proto proto/yoto/v1/inference.proto
	python -m grpc_tools.protoc -Iservice --descriptor_set_out=service/yoto_service/oip/protocol.binpb \
		service/yoto_service/oip/protocol.proto

constraints:  ## pin what .venv holds now
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch .venv/.product $@
