PYTHON ?= python3
BIN := .venv/bin
INSTALLER := .cache/installer

.PHONY: env lint test quickstart bench gpu

env: .venv/.ready

$(INSTALLER)/.ready:
	$(PYTHON) -m venv $(INSTALLER)
	$(INSTALLER)/bin/python -m pip install --quiet --disable-pip-version-check py-rattler pyyaml
	touch $@

.venv/.conda-ready: environment.yml | $(INSTALLER)/.ready
	$(INSTALLER)/bin/python scripts/create_env.py environment.yml .venv
	touch $@

.venv/.ready: .venv/.conda-ready pyproject.toml requirements.txt
	$(BIN)/python -m pip install --quiet --root-user-action=ignore --editable ".[dev]"
	touch $@

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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

# `make gpu BIN=folder` uses the Python in that folder, and installs nothing.
gpu: $(if $(filter .venv/bin,$(BIN)),env)
	$(BIN)/python -m pytest -q tests/test_gpu.py
	$(BIN)/python benchmarks/speed/run.py --device cuda --rounds 10 --only-defaults
