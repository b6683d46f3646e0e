PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of Python processes, and each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test-unit test test-slow test-containers simulate lint bench lock

setup: .venv/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Lockstep needs Python 3.11 or newer: make PYTHON=python3.11")'
	@command -v git >/dev/null || { echo "Lockstep needs git, which is not installed" >&2; exit 1; }
	$(PYTHON) -m venv --clear --without-pip .venv
	@# Debian and Ubuntu ship Python without ensurepip. A pip that is installed serves as well.
	@$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 \
		|| $(PYTHON) -m pip --python $(BIN)/python install --quiet pip 2>/dev/null \
		|| { echo "$(PYTHON) cannot put pip into .venv. On Debian or Ubuntu: sudo apt-get install python3-venv" >&2; exit 1; }

.venv/.installed: requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@

demo: setup
	$(BIN)/lockstep demo

test-unit: setup
	$(BIN)/pytest tests/unit -q

test: setup
	$(BIN)/pytest -n 3 --dist worksteal -ra -m 'not slow'

test-slow: setup
	$(BIN)/pytest -n 3 --dist worksteal -ra -m slow

# Needs Docker with compose, and kind.
test-containers: setup
	$(BIN)/pytest tests/containers -ra --durations 0

simulate: setup
	$(BIN)/python -m tests.simulation --seeds 100000

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy examples
	$(BIN)/lint-imports

bench: setup
	$(BIN)/lockstep loadtest

# Needs uv. The lock holds names and versions only, so it works with any index.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml
