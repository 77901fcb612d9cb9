# Each target sets up what it needs. Only Python 3.11 or later must be there first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv trusts the system's certificates with this, as behind a company's proxy it must.
export UV_SYSTEM_CERTS := 1
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --editable
# Gives the rest of a recipe's line the folder $scratch, and removes it afterwards.
SCRATCH := scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT
# What `make quick` tests unless it is given other paths: about a minute's worth.
QUICK ?= tests/core tests/online_models tests/serving/lists tests/serving/rules tests/recall/test_channels.py \
	tests/recall/test_search.py tests/importing/test_replay.py tests/test_known_faults.py

.PHONY: demo test quick bounds lowest lint browser services services-stop

demo: $(VENV)/.installed
	$(BIN)/freshrec demo $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/pytest $(ARGS)

quick: $(VENV)/.installed-test
	$(BIN)/pytest -m "not slow" --one-process -rfE $(QUICK) $(ARGS)

# Numba's cache does not know whether a kernel was compiled with bounds checks, so these get a cache of their own.
bounds: $(VENV)/.installed-test
	$(SCRATCH) && NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$scratch" \
		$(BIN)/pytest -m "not slow" --one-process -rfE $(ARGS)

# The oldest torch takes 5 GB, so uv's cache goes in the scratch folder too.
lowest: | $(BIN)/uv
	$(SCRATCH) && export UV_CACHE_DIR="$$scratch/cache" VIRTUAL_ENV="$$scratch/venv" \
		&& $(BIN)/uv venv --quiet --python $(BIN)/python "$$VIRTUAL_ENV" \
		&& $(BIN)/uv pip install --quiet --resolution lowest-direct '.[registry]' \
		&& $(BIN)/uv pip install --quiet hypothesis pytest pytest-timeout \
		&& "$$VIRTUAL_ENV/bin/pytest" tests/test_smoke.py $(ARGS)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

browser: $(VENV)/.installed-test
	$(BIN)/playwright install --with-deps --no-shell chromium

services:
	$(PYTHON) tools/services.py start

services-stop:
	$(PYTHON) tools/services.py stop

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("freshrec needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# torch's CPU build is gigabytes smaller than its default one, but has an index of its own, which some networks block.
$(VENV)/.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) . --torch-backend cpu || { echo "Trying again with torch from the default index."; $(INSTALL) .; }
	@touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[test]'
	@touch $@ $(VENV)/.installed
