PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Idle threads must sleep, or the two test processes slow each other down.
TEST_THREADS := OMP_WAIT_POLICY=passive

.PHONY: install demo test test-oldest check-gpu-build lint bench

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/deepergnn demo

test: $(INSTALLED)
	$(TEST_THREADS) $(BIN)/pytest -n 2 --dist loadfile -m "not gpu_build"

# Compiles every Triton kernel for two NVIDIA architectures. It needs no GPU.
check-gpu-build: $(INSTALLED)
	$(BIN)/pytest -m gpu_build tests/kernels/gpu

# Both of those, with each dependency at its lower bound in pyproject.toml.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -n 's/.*"\([a-z][a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet -r .venv-oldest/bounds.txt --editable '.[dev]'
	$(TEST_THREADS) .venv-oldest/bin/pytest -n 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make bench ARGS="--quick layer step"
bench: export DEEPERGNN_TEST_DATA ?= $(wildcard ../shared/data)
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)
