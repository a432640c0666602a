PYTHON ?= python3
BIN := .venv/bin
ENVIRONMENT := .venv/.python-$(shell cat .python-version)
# The newest Python with wheels of cvxpy and dm-tree, which some benchmark peers require.
PEERS_PYTHON ?= 3.14
PINNED := --quiet --constraint constraints.txt
# A worker for each core leaves none for threads, which would only spin.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# The tests start many processes, and each would compile its imports afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install serve test test-long lint docs bench check-wheel

install: .venv/.installed

serve: .venv/.installed
	$(BIN)/regimes serve $(ARGS)

test: .venv/.installed-test
	$(PYTEST) -m "not long" $(ARGS)

test-long: .venv/.installed-test
	$(PYTEST) -m long $(ARGS)

lint: .venv/.installed-lint node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	.ci/check-javascript

docs: .venv/.installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/docs

bench: .venv/.installed-bench .venv/peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

check-wheel: .venv/.installed-test
	.ci/$@ $(ARGS)

node_modules: package.json package-lock.json
	npm ci --silent
	@touch $@

# `--clear` replaces an environment that an earlier Python version created.
$(ENVIRONMENT):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' \
		|| { echo "regimes requires Python 3.15, and $(PYTHON) is $$($(PYTHON) -V). Run make with PYTHON=python3.15." >&2; exit 1; }
	@command -v $(firstword $(CXX)) >/dev/null \
		|| { echo "No C++ compiler ($(CXX)) was found, and hmmlearn builds from source. Install one: 'apt-get install g++' on Debian or Ubuntu, 'xcode-select --install' on macOS." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/.installed: pyproject.toml constraints.txt $(ENVIRONMENT)
	$(BIN)/python -m pip install $(PINNED) --editable .
	@touch $@

# The extras are large, and uv installs them several times faster than pip.
.venv/.installed-%: pyproject.toml constraints.txt $(ENVIRONMENT)
	$(BIN)/python -m pip install $(PINNED) uv
	$(BIN)/uv pip install --python $(BIN)/python $(PINNED) --editable ".[$*]"
	@touch $@ .venv/.installed

.venv/peers/.installed: benchmarks/isolated/requirements.txt | .venv/.installed-bench
	$(BIN)/uv venv --quiet --clear --no-project --python $(PEERS_PYTHON) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $<
	@touch $@
