PYTHON ?= python3
BIN := .venv/bin
STUDIES := susie-two-variable susie-five-variable halfsib-weights

.PHONY: studies install test lint benchmark gpu

studies: install
	@for study in $(STUDIES); do $(BIN)/jaxstats study run $$study || exit; echo; done

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxstats needs Python 3.11 or newer: run make PYTHON=python3.12, say.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@

test: install
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

# On a machine with a GPU: compare its results with the CPU's, and time it.
gpu: install
	$(BIN)/python -m pip install --quiet --editable ".[cuda]"
	$(BIN)/pytest --quiet -m gpu
	$(BIN)/python -m benchmarks devices

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.peers/bin/Rscript:
	micromamba create --yes --quiet --prefix ./.peers --channel conda-forge r-susier r-glmnet r-data.table

# lightkurve holds pandas back, so it gets an environment of its own.
.peers/lightkurve/installed: | .peers/bin/Rscript
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet lightkurve
	@touch $@

# ONLY picks suites, as in `make benchmark ONLY=studies`.
benchmark: install .peers/bin/Rscript .peers/lightkurve/installed
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)
