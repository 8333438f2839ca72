PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# Python compiles only what it imports, which saves minutes. Without bytecode, each process would start three times slower.
PIP = -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
INSTALL = $(BIN)/python $(PIP) --constraint constraints.txt --editable
PACKAGES = $(VENV)/packages
FLOORS = $(VENV)/floors
FLOORS_BIN = $(FLOORS)/$(notdir $(BIN))
# Dependencies that `make test-floors` takes at their version of constraints.txt, not at their lower bound.
FLOORS_KEEP ?=
FLOORS_TESTS = tests/floors tests/config tests/runs tests/tasks/pointnav/test_maps.py \
	tests/tasks/pointnav3d/test_meshes.py::test_the_same_house_comes_of_each_export \
	tests/sweeps/test_sweep.py::test_a_search_prunes_and_a_trial_that_survives_is_the_unbroken_run \
	tests/training/test_callbacks.py::test_the_real_library_logs_offline_and_a_resumed_run_keeps_its_id \
	tests/methods/alphazero/test_actor_pool.py::test_a_dead_actor_is_replaced_and_ctrl_c_leaves_no_process \
	tests/envs/test_pettingzoo.py::test_a_mask_in_the_observation_is_used_and_players_may_take_turns
PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-packages test-floors venvs lint bench gpu-check

demo: $(VENV)/.core
	$(BIN)/surefoot train tag minutes=1 --out runs/demo --force
	$(BIN)/surefoot eval runs/demo --opponent random
	$(BIN)/surefoot render runs/demo -o runs/demo.gif
	$(BIN)/surefoot report runs/demo -o runs/demo.html

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow

test-packages: $(VENV)/.test $(PACKAGES)/.ready
	PYTHONPATH="$(abspath $(PACKAGES))" $(PYTEST) -m packages

test-floors: $(FLOORS)/.ready
	SUREFOOT_FLOORS_KEEP="$(FLOORS_KEEP)" NUMBA_CACHE_DIR="$(abspath $(FLOORS))/kernels" $(FLOORS_BIN)/python -m pytest $(FLOORS_TESTS)

venvs: $(VENV)/.test $(FLOORS)/.ready

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test $(VENV)/rejax/.ready $(VENV)/sbx/.ready
	$(BIN)/python benchmarks/compare.py $(VENV)/rejax/bin/python
	$(BIN)/python benchmarks/off_policy_speed.py $(VENV)/sbx/bin/python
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

$(FLOORS)/.ready: pyproject.toml constraints.txt tests/floors/pins.py
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) tests/floors/pins.py $(FLOORS_KEEP) > $(FLOORS)/pins.txt
	$(FLOORS_BIN)/python $(PIP) --prefer-binary --constraint $(FLOORS)/pins.txt --editable ".[go,gym,meshes,onnx,optuna,pettingzoo,ray,text,wandb]" pytest
	touch $@

# In a folder of their own: Stable-Baselines3 behaves differently wherever the old package gym can be imported.
$(PACKAGES)/.ready: tests/envs/packages.txt | $(VENV)/.test
	$(BIN)/python $(PIP) --upgrade --no-deps --target $(PACKAGES) --requirement $<
	touch $@

$(VENV)/rejax/.ready: benchmarks/peers/rejax.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

$(VENV)/sbx/.ready: benchmarks/peers/sbx.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

$(VENV)/.test: $(VENV)/.core
	$(INSTALL) ".[test,lint]"
	touch $@
