PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo demo-srl test lint bench gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: install
	mkdir -p demo
	cd demo && $(BIN)/prvr-prep demo
	cd demo && $(BIN)/prvr-train --shards shards/demo
	cd demo && $(BIN)/prvr-eval report --run runs/demo --overwrite

demo-srl: install
	mkdir -p demo
	cd demo && $(BIN)/prvr-prep demo-srl
	cd demo && $(BIN)/prvr-train --shards shards/demo-srl

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# The peers of packing and indexing have no wheels for some machines, so they are installed only for those.
bench: install
	$(if $(filter packing indexing,$(or $(STAGES),packing)),$(BIN)/pip install --quiet --editable ".[bench]")
	$(BIN)/python -m benchmarks $(STAGES) $(if $(DATA),--data $(DATA))

# Offline, on random weights.
gpu-check: install
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA device here.')"
	$(BIN)/pytest -q -m "gpu and not weights"
	$(BIN)/python -m benchmarks ita_step srl_step ms_sl scoring
