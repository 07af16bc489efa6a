PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test calibrate lint

demo: .venv/.installed
	$(BIN)/python examples/eight_schools.py
	$(BIN)/credo fit examples/made_up_plants.csv 'height ~ light + fed + (1 | tray)' --seed 1 --report report.html

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q -n 2

calibrate: .venv/.installed-dev
	SIMULATIONS=2000 $(BIN)/python -m pytest -q -n 2 tests/inference/test_calibration.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/python -m pip install -q -e ".[arviz,dask,jax]" --group dev
	touch $@
