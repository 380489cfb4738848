PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test web web-build test-web test-large test-dawn test-models fuzz lint shaders benchmark adapter

# make demo PHOTO=mine.jpg
demo: .venv/with-examples adapter
	$(BIN)/python examples/demo.py $(if $(PHOTO),"$(PHOTO)")

# make web PORT=8080
web: web-build
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory out/web $(or $(PORT),8000)

web-build: .venv/with-examples
	@scripts/set-up command npm
	$(BIN)/python -m web.build out/web

test-web: .venv/with-dev adapter web-build
	@scripts/set-up command chromium
	$(BIN)/pytest -q tests/web

# The suite's time goes into compiling, which lavapipe does faster without LLVM's optimiser.
GALLIVM_PERF ?= nopt
test: .venv/with-dev adapter
	GALLIVM_PERF=$(GALLIVM_PERF) $(BIN)/pytest -q -n auto --maxprocesses 4

# make test-large TESTS=tests/test_pad.py
test-large: .venv/with-dev adapter
	$(BIN)/pytest -q -m large $(TESTS)

test-dawn: .venv/with-dev adapter
	WGPU_OPS_RUNTIME=dawn $(BIN)/pytest -q -n auto --maxprocesses 4

test-models: .venv/with-test-models adapter
	$(BIN)/pytest -q tests/models

# make fuzz MINUTES=60 SEED=7
fuzz: .venv/with-dev adapter
	$(BIN)/python -m tests.fuzz $(if $(MINUTES),--minutes $(MINUTES)) $(if $(SEED),--seed $(SEED))

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict ops wgpu_backend benchmarks examples web

shaders: .venv/with-dev adapter
	$(BIN)/python -m tests.shader_variants out/shaders

benchmark: adapter
	$(BIN)/python -m benchmarks

adapter: .venv/with-examples
	@scripts/set-up adapter $(BIN)/python

$(BIN)/pip:
	@scripts/set-up venv $(PYTHON)

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@

.NOTPARALLEL:
