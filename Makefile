PYTHON ?= python3
BIN := .venv/bin
# Where a machine without a GPU gets torch's CPU build. Empty leaves torch to pip's own settings.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
PIP := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
PROTOC := $(BIN)/python -m grpc_tools.protoc
OIP := service/yoto_service/oip
FRESH := .venv/generated

.PHONY: demo setup test test-packaging soak bench lint format protos check-protos constraints

# Writes the stubs under the folder $(1).
define generate
$(PROTOC) -Iproto $(foreach kind,python grpc_python mypy mypy_grpc,--$(kind)_out=$(1)/proto) \
	$(foreach kind,mypy mypy_grpc,--plugin=$(BIN)/protoc-gen-$(kind)) proto/yoto/v1/inference.proto
$(PROTOC) -Iservice --descriptor_set_out=$(1)/$(OIP)/protocol.binpb $(OIP)/protocol.proto
endef

demo: .venv/.product  ## train over HTTP and predict over gRPC
	$(BIN)/yoto demo

setup: .venv/.tools  ## build .venv, with the test tools

test: .venv/.tools  ## in two processes; a file's tests stay together, because they share servers
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-packaging: .venv/.tools  ## real installs, and the images; as root, with buildah and mmdebstrap
	$(BIN)/pytest -m packaging --numprocesses 2 --dist loadfile

soak: .venv/.tools  ## the long fault and fuzz tests
	$(BIN)/pytest -m soak -s

bench: .venv/.tools  ## speed beside the alternatives; DATA is the folder of public data sets
	$(BIN)/python -m benchmarks $(or $(DATA),$(YOTO_TEST_DATA))

lint: .venv/.tools check-protos
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.tools
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/buf format --write proto

protos: .venv/.tools  ## regenerate the stubs after changing a .proto file
	$(call generate,.)

check-protos: .venv/.tools  ## buf's checks, and that the stubs are what `make protos` would write
	$(BIN)/buf lint proto
	$(BIN)/buf format --diff --exit-code proto
	rm -rf $(FRESH) && mkdir -p $(FRESH)/proto $(FRESH)/$(OIP)
	$(call generate,$(FRESH))
	@cd $(FRESH) && for file in $$(find * -type f); do \
		cmp --silent $$file "$(CURDIR)/$$file" || { echo "$$file is stale; run make protos"; exit 1; }; \
	done

constraints:  ## pin what pyproject.toml needs, at the versions that .venv holds, and nothing else in .venv
	$(BIN)/pip freeze --all --exclude-editable > .venv/held.txt
	$(BIN)/pip install --quiet --dry-run --ignore-installed --constraint .venv/held.txt --report .venv/needed.json '.[dev]'
	$(BIN)/python -c 'import json, sys; \
		needed = [each["metadata"] for each in json.load(sys.stdin)["install"] if not each["is_direct"]]; \
		print(*("{name}=={version}".format(**each).partition("+")[0] for each in needed), sep="\n")' \
		< .venv/needed.json | LC_ALL=C sort --ignore-case --field-separator== --key=1,1 > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# PyPI's torch is the CUDA build, which brings 3 GB of libraries that only a GPU can use.
.venv/.torch: | $(BIN)/pip
	@if [ -n "$(TORCH_INDEX)" ] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then \
		$(PIP) --no-deps --retries 1 --index-url $(TORCH_INDEX) torch \
		|| echo "The CPU build of torch is not to be had, so the larger one from PyPI is installed."; \
	fi
	touch $@

.venv/.product: pyproject.toml constraints.txt | .venv/.torch
	$(PIP) --editable .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | .venv/.torch
	$(PIP) --editable '.[dev]'
	touch .venv/.product $@
