PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
SCANPY := build/scanpy
TESTS ?= --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests start many processes, and without bytecode each would compile everyk's modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-integration test-slow test-cluster test-lowest test-scanpy test-processors lint bench bench-gpu

run: .venv/installed
	$(BIN)/everyk run jobs/quickstart.toml

test: .venv/installed-test
	$(BIN)/pytest -m "not slow and not integration" $(TESTS)

# Runs with worker processes, an object store, signals or a browser, and the manual's examples.
test-integration: .venv/installed-test
	$(BIN)/pytest -m "not slow and integration" $(TESTS)

# The further cases of costly tests, and all random examples, of which `make test` tries two in five.
test-slow: .venv/installed-test
	$(BIN)/pytest -m "slow or hypothesis" $(TESTS)

# Every study across six hosts in network namespaces. It needs Linux, root, and these Debian packages:
# apt-get install iproute2 nftables vde-switch vde-wirefilter bubblewrap
test-cluster: .venv/installed-test
	$(BIN)/pytest -v tests/cluster

# The tests, with every dependency at the lowest version that pyproject.toml allows. These override what the test
# tools ask for, since gplearn alone would raise scikit-learn.
test-lowest: .venv/installed-lowest
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps pyproject.toml \
		--extra genetic --extra dashboard --extra s3 --extra anndata --extra datasets --extra excel --extra safetensors \
		> $(LOWEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --override $(LOWEST)/versions.txt --editable ".[test]"
	$(LOWEST)/bin/pytest -m "not slow" $(TESTS)

# The single-cell guide, scanpy, UMAP and the newest AnnData. They have an environment of their own, since they may
# need an older pandas, and compile for minutes.
test-scanpy: .venv/installed-lowest
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(SCANPY)
	$(BIN)/uv pip install --quiet --python $(SCANPY) anndata scanpy hypothesis pytest --editable .
	$(SCANPY)/bin/pytest tests/data/readers/test_annotated.py tests/api/test_scanpy.py tests/test_docs.py \
		-k "annotated or scanpy or single-cell"

# The back ends as other processors get them.
test-processors: .venv/installed-test
	$(BIN)/python benchmarks/processors.py

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python benchmarks/speed.py

bench-gpu: .venv/installed-gpu .venv/installed-bench
	$(BIN)/python benchmarks/gpu.py

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# The stem names an extra of pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "everyk needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
