PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
INSTALLER := .cache/uv
UV := $(INSTALLER)/$(SCRIPTS)/uv

.PHONY: env lint test quickstart bench gpu gpu-kit

env: .venv/.installed

$(INSTALLER)/.ready:
	$(PYTHON) -m venv $(INSTALLER)
	$(INSTALLER)/$(SCRIPTS)/python -m pip install --quiet --disable-pip-version-check uv
	touch $@

# uv finds the Python of .python-version, or fetches it. An environment that it did not make is moved aside.
.venv/pyvenv.cfg: .python-version | $(INSTALLER)/.ready
	@if [ -e .venv ] && [ ! -e .venv/.installed ]; then mv -v .venv ".cache/venv-$$(date +%Y%m%d-%H%M%S)"; fi
	$(UV) venv --quiet --clear --seed .venv

# `make env TORCH=cpu` takes the much smaller PyTorch that has no CUDA.
.venv/.installed: .venv/pyvenv.cfg pyproject.toml requirements.txt $(wildcard third_party/detectron2/*.*) | $(INSTALLER)/.ready
	$(UV) pip install --quiet --python .venv --compile-bytecode $(if $(TORCH),--torch-backend $(TORCH)) \
		--reinstall-package detectron2 ./third_party/detectron2 --editable ".[dev]"
	touch $@

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

# An earlier run is moved aside, not lost. Without DATA the config generates scenes.
quickstart: export QUICKSTART_DATA = $(value DATA)
quickstart: env
	@if [ -e output/quickstart ]; then mv -v output/quickstart "output/quickstart-$$(date +%Y%m%d-%H%M%S)"; fi
	$(BIN)/python train_net.py --config-file configs/quickstart.py "data.root=$$QUICKSTART_DATA"
	$(BIN)/python scripts/draw_validation.py output/quickstart

include parity/parity.mk

bench: env .cache/mmdet/.ready
	$(BIN)/python benchmarks/speed/run.py $(if $(DATA),--data "$(DATA)")

# For a host that has Python, PyTorch and torchvision but no network: the last commit, and all other libraries.
HOST_PYTHON ?= 3.12
KIT := .cache/gpu-kit
gpu-kit: env
	rm -rf $(KIT) && mkdir -p dist && printf 'torch\ntorchvision\n' > .cache/on-the-host.txt
	$(UV) build --quiet --wheel --out-dir .cache/wheels third_party/detectron2
	$(UV) pip install --quiet --target $(KIT) --python-version $(HOST_PYTHON) --excludes .cache/on-the-host.txt \
		-r requirements.txt .cache/wheels/detectron2-*.whl pytest
	git archive --output dist/gpu-kit.tar HEAD
	tar --append --file dist/gpu-kit.tar $(KIT)
	gzip --force dist/gpu-kit.tar

# It installs and downloads nothing. Without .venv/, it takes PYTHON and the libraries of `make gpu-kit`.
GPU_PYTHON := $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu: export HF_HUB_OFFLINE = 1
gpu: export PYTHONPATH := $(CURDIR)/projects/MultiScaleDet:$(PYTHONPATH)$(if $(wildcard $(BIN)/python),,:$(CURDIR)/$(KIT))
gpu:
	$(GPU_PYTHON) -c "import torch; print(torch.cuda.get_device_name())"
	$(GPU_PYTHON) -m pytest -q tests/test_gpu.py
	$(GPU_PYTHON) benchmarks/speed/run.py --device cuda --rounds 10 --only-defaults
