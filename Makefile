PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest

.PHONY: demo test test-lowest calibrate lint

demo: .venv/.installed
	$(BIN)/python examples/eight_schools.py
	$(BIN)/credo fit examples/made_up_plants.csv 'height ~ light + fed + (1 | tray)' --seed 1 --report report.html

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q -n 2

# The oldest version of each dependency that pyproject.toml allows. TESTS selects some tests.
test-lowest: .venv/.installed
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv venv -q --clear --python $(PYTHON) $(LOWEST)
	$(BIN)/uv pip install -q --python $(LOWEST) --resolution lowest-direct -e ".[arviz,dask,jax]"
	$(BIN)/uv pip freeze -q --python $(LOWEST) --exclude-editable > $(LOWEST)/versions.txt
	$(BIN)/uv pip install -q --python $(LOWEST) --constraint $(LOWEST)/versions.txt --group dev
	$(LOWEST)/bin/python -m pytest -q -n 2 $(TESTS)

calibrate: .venv/.installed-dev
	SIMULATIONS=2000 $(BIN)/python -m pytest -q -n 2 -k calibrated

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
