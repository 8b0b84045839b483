PYTHON ?= python3
FLAVOUR ?= cpu
BIN := .venv/bin
STUDIES := susie-two-variable susie-five-variable halfsib-weights

.PHONY: studies install test end-to-end test-all lowest lint benchmark gpu locks docker-studies

studies: install
	@for study in $(STUDIES); do $(BIN)/jaxstats study run $$study || exit; echo; done

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "jaxstats needs Python 3.14 or newer: run make PYTHON=python3.14, say.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@

PARALLEL = --quiet --numprocesses auto --maxprocesses 4 --dist loadfile
TEST = $(BIN)/pytest $(PARALLEL)

test: .venv/dev
	$(TEST) -m "not end_to_end"

end-to-end: .venv/dev
	$(TEST) -m end_to_end

# Also the further pairings of models and transformations, each of which compiles for long.
test-all: .venv/dev
	$(TEST) --slow

# The tests again, on the lowest versions that pyproject.toml allows.
lowest: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable . \
		--requirements pyproject.toml $(EXTRAS)
	$(BIN)/uv pip install --quiet --python .venv/lowest --editable ".[dev]"
	.venv/lowest/bin/pytest $(PARALLEL)

# On a machine with a GPU: compare its results with the CPU's, and time it.
gpu: .venv/dev
	$(BIN)/python -m pip install --quiet --editable ".[cuda]"
	$(BIN)/pytest --quiet -m gpu --numprocesses auto --maxprocesses 8
	$(BIN)/python -m benchmarks devices

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.peers/bin/Rscript:
	micromamba create --yes --quiet --prefix ./.peers --channel conda-forge r-susier r-glmnet r-data.table r-coloc

# FLAVOUR=cuda runs them on the GPUs.
docker-studies:
	mkdir -p results
	HOST_USER=$$(id -u):$$(id -g) docker compose --file docker/compose.yaml run --build --rm $(FLAVOUR)

LOCK = $(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.14 \
	--generate-hashes --no-header --no-annotate
EXTRAS = --extra astro --extra cluster --extra genomics

# Refresh the versions and hashes that the images install.
locks: install
	$(BIN)/python -m pip install --quiet uv
	echo hatchling | $(LOCK) - --output-file docker/requirements-build.txt
	$(LOCK) pyproject.toml $(EXTRAS) --output-file docker/requirements-cpu.txt
	$(LOCK) pyproject.toml $(EXTRAS) --extra cuda --output-file docker/requirements-cuda.txt

# lightkurve holds pandas back, so it gets an environment of its own.
.peers/lightkurve/installed: | .peers/bin/Rscript
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet lightkurve
	@touch $@

# So does SuShiE, whose libraries don't build on the current Python.
.peers/sushie/installed: | .peers/bin/Rscript
	micromamba create --yes --quiet --prefix ./$(@D) --channel conda-forge python=3.11 pip
	$(@D)/bin/python -m pip install --quiet sushie==0.20
	@touch $@

# ONLY picks suites, as in `make benchmark ONLY=studies`.
benchmark: .venv/dev .peers/bin/Rscript .peers/lightkurve/installed .peers/sushie/installed
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)
