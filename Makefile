PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-large fuzz lint shaders benchmark adapter

# make demo PHOTO=mine.jpg
demo: .venv/with-examples adapter
	$(BIN)/python examples/demo.py $(if $(PHOTO),"$(PHOTO)")

test: .venv/with-dev adapter
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-large: .venv/with-dev adapter
	$(BIN)/pytest -q -m large

# make fuzz MINUTES=60 SEED=7
fuzz: .venv/with-dev adapter
	$(BIN)/python -m tests.fuzz $(if $(MINUTES),--minutes $(MINUTES)) $(if $(SEED),--seed $(SEED))

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict ops wgpu_backend benchmarks examples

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
