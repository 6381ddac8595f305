PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := common protocol pubsub cluster workers coordinator cli

.PHONY: demo test lint types pytest bench notebooks

demo: $(VENV)/.has-demo
	$(BIN)/driftsync demo

# mypy runs in the moments when the tests leave a core idle.
test: lint
	$(MAKE) --no-print-directory --jobs 2 types pytest

pytest: $(VENV)/.has-dev
	$(BIN)/pytest -n 2 --dist loadfile -q

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy finds a namespace package only in a folder of its name.
types: $(VENV)/.has-dev
	root=$$(mktemp -d) && trap 'rm -r "$$root"' EXIT && ln -s "$(CURDIR)" "$$root/driftsync" && \
	cd "$$root" && nice -n 19 "$(abspath $(BIN))/mypy" --config-file driftsync/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" $(PACKAGES:%=-p driftsync.%)

# ONLY="a b" runs just those. The dev extra has the plots, the flights and torch.
bench: $(VENV)/.has-dev $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ONLY)

# Runs them in place. ONLY picks those with one of these words in their name.
notebooks: $(VENV)/.has-dev
	$(BIN)/python -m notebooks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra that is installed.
$(VENV)/.has-%: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
