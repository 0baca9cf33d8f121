PYTHON ?= python$(shell cat .python-version)
BIN := $(CURDIR)/.venv/bin
# On Linux, PyPI's torch brings 5 GB of CUDA libraries. The demos leave them out where there is no NVIDIA driver.
TORCH_INDEX ?= $(if $(shell [ `uname` = Linux ] && ! hash nvidia-smi 2>/dev/null && echo yes),https://download.pytorch.org/whl/cpu)
# Where pip is set to use further indexes, it can take the two from different builds, and torchvision then does not import.
CPU_TORCH = $(BIN)/pip install --retries 1 --index-url $(TORCH_INDEX) torch torchvision && $(BIN)/python -c "import torchvision" 2>/dev/null
# OpenTimelineIO is compiled, as it has no wheel for this Python. These make it find the right Python, and skip optimising.
TIMELINE_BUILD = -DPYBIND11_FINDPYTHON=ON -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=OFF

.PHONY: install demo demo-srl test lint check-installs bench gpu-check

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	CMAKE_ARGS="$(TIMELINE_BUILD)" $(BIN)/pip install --editable ".[dev]"
	touch .venv/.light $@

.venv/.light: pyproject.toml
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(CPU_TORCH) || { $(BIN)/pip uninstall -qqy torch torchvision; echo "Taking torch from PyPI."; })
	$(BIN)/pip install --editable ".[search]"
	touch $@

demo: .venv/.light
	mkdir -p demo
	cd demo && $(BIN)/prvr-prep demo
	cd demo && $(BIN)/prvr-train --shards shards/demo
	cd demo && $(BIN)/prvr-eval report --run runs/demo --overwrite
	@echo "To search these videos in a browser, with the model that you have just trained:"
	@echo "  cd demo"
	@echo "  ../.venv/bin/prvr-search index data/demo/videos --run runs/demo --exclude 'train*'"
	@echo "  ../.venv/bin/prvr-search serve"

demo-srl: .venv/.light
	mkdir -p demo
	cd demo && $(BIN)/prvr-prep demo-srl
	cd demo && $(BIN)/prvr-train --shards shards/demo-srl

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

check-installs:
	.ci/installs

# The peers of packing and indexing have no wheels for some machines, so they are installed only for those.
bench: install
	$(if $(filter packing indexing,$(or $(STAGES),packing)),$(BIN)/pip install --quiet --editable ".[bench]")
	$(BIN)/python -m benchmarks $(STAGES) $(if $(DATA),--data $(DATA))

# Offline, on random weights.
gpu-check: install
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA device here.')"
	HF_HUB_OFFLINE=1 $(BIN)/pytest -q -m "gpu and not weights"
	$(BIN)/python -m benchmarks ita_step srl_step ms_sl scoring
