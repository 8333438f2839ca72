PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint bench gpu-check

demo: $(VENV)/.core
	$(BIN)/surefoot train tag minutes=1 --out runs/demo --force
	$(BIN)/surefoot eval runs/demo --opponent random
	$(BIN)/surefoot render runs/demo -o runs/demo.gif
	$(BIN)/surefoot report runs/demo -o runs/demo.html

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test $(VENV)/rejax/.ready
	$(BIN)/python benchmarks/compare.py $(VENV)/rejax/bin/python
	$(BIN)/python benchmarks/speed.py

gpu-check: $(VENV)/.test
	$(INSTALL) ".[cuda]"
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA device'"
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python benchmarks/gpu.py

$(VENV)/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/rejax/.ready: benchmarks/peers/rejax.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

$(VENV)/.test: $(VENV)/.core
	$(INSTALL) ".[test,lint]"
	touch $@
