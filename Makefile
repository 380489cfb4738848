PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo brain quick test web web-build test-web test-windows test-amd test-metal test-fast-math test-opengl test-large test-dawn test-models test-nnunet test-published test-lowest test-everywhere fuzz docs lint lint-workflow shaders benchmark adapter

# make demo PHOTO=mine.jpg
demo: .venv/with-examples adapter
	$(BIN)/python examples/demo.py $(if $(PHOTO),"$(PHOTO)")

# A trained network on a real MRI. WGPU_OPS_BRAIN may name a folder that has both already.
brain: .venv/with-examples adapter
	$(BIN)/python examples/brain.py

# make web PORT=8080
web: web-build
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory out/web $(or $(PORT),8000)

web-build: .venv/with-examples
	@scripts/set-up command npm
	$(BIN)/python -m web.build out/web

test-web: .venv/with-dev adapter web-build
	npx --yes prettier@3.10.3 --print-width 100 --check "web/**/*.{js,mjs}"
	@scripts/set-up command chromium
	@scripts/set-up command firefox-esr
	@scripts/set-up command Xvfb xvfb libgl1 libegl1 libgl1-mesa-dri
	$(BIN)/pytest -q -n 2 --dist loadfile tests/web

# Under Wine: every shader through Direct3D's compiler, and the tests that touch files or processes.
ON_WINDOWS = tests/files/test_run_command.py tests/files/test_tiffs.py tests/files/test_writing.py \
    tests/nnunet/test_segment_command.py tests/totalsegmentator/test_shims.py \
    tests/operators/test_streaming.py tests/operators/test_out.py tests/conv/test_tuner.py
test-windows: .windows/ready adapter
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --no-compile --upgrade --target .windows/python/Lib/site-packages .
	$(BIN)/pytest -q tests/platforms/test_direct3d.py
	GALLIVM_PERF=$(GALLIVM_PERF) scripts/windows-python -m pytest -q $(ON_WINDOWS)

.windows/ready: scripts/set-up-windows .venv/with-dev
	scripts/set-up-windows .windows $(BIN)/python
	@touch $@

# AMD's compiler comes with Mesa's Vulkan drivers, and needs no card.
test-amd: .venv/with-dev
	@scripts/set-up command cc gcc
	@scripts/set-up file /usr/include/vulkan/vulkan.h libvulkan-dev
	@scripts/set-up file "/usr/share/vulkan/icd.d/radeon_icd*.json" mesa-vulkan-drivers
	$(BIN)/pytest -q tests/platforms/test_radeon.py

test-metal: .venv/with-dev
	@scripts/set-up command npm
	npm install --silent --no-save --ignore-scripts --prefix .naga naga-wasm@30.1.0
	$(BIN)/pytest -q tests/platforms/test_metal.py

test-fast-math: .venv/with-dev
	@scripts/set-up command clang++ --no-install-recommends clang
	$(BIN)/pytest -q tests/platforms/test_fast_math.py

# Without a Vulkan driver, wgpu is left with OpenGL. Mesa's needs no card.
test-opengl: .venv/with-dev
	@scripts/set-up file "/usr/lib/*/libEGL.so.1" libegl1
	@scripts/set-up file "/usr/lib/*/dri/swrast_dri.so" libgl1-mesa-dri
	VK_DRIVER_FILES=/none VK_ICD_FILENAMES=/none WGPU_OPS_ADAPTER=OpenGL \
	    GALLIVM_PERF=$(GALLIVM_PERF) $(BIN)/pytest -q -n 2 tests/fuzz

# No driver is found, so a test that is marked quick by mistake fails.
quick: .venv/with-dev
	VK_DRIVER_FILES=/none __EGL_VENDOR_LIBRARY_FILENAMES=/none $(BIN)/pytest -q -m quick

# The suite's time goes into compiling, which lavapipe does faster without LLVM's optimiser.
GALLIVM_PERF ?= nopt
# make test TESTS=tests/operators/test_pad.py MARKS=driver
PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 -m "not large$(if $(MARKS), and ($(MARKS)))" $(TESTS)
test: .venv/with-dev adapter
	GALLIVM_PERF=$(GALLIVM_PERF) $(PYTEST)

test-dawn: .venv/with-dev adapter
	GALLIVM_PERF=$(GALLIVM_PERF) WGPU_OPS_RUNTIME=dawn $(PYTEST)

# Each of the WORKERS needs 10 GB of memory.
WORKERS ?= 0
test-large: .venv/with-dev adapter
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal -m large $(TESTS)

# The lowest versions that pyproject.toml allows: first alone, since the extras need a later NumPy.
LOWEST = $(BIN)/uv pip install --quiet --python .lowest
test-lowest: .venv/with-dev adapter
	rm -rf .lowest
	$(BIN)/python -m venv --without-pip .lowest
	$(LOWEST) --resolution lowest-direct --editable .
	GALLIVM_PERF=$(GALLIVM_PERF) .lowest/bin/wgpu-ops check
	$(LOWEST) --resolution lowest-direct --editable ".[dask,examples,itk]"
	$(LOWEST) hypothesis onnxruntime pydicom pytest pytest-xdist xarray zarr
	GALLIVM_PERF=$(GALLIVM_PERF) .lowest/bin/pytest -q -n 2 -W default $(or $(TESTS),$(ON_LOWEST))
ON_LOWEST = tests/files tests/nnunet tests/graphs/test_loading.py tests/graphs/test_model.py

test-everywhere:
	.ci/run --everything

# It runs by itself, since importing TotalSegmentator patches nnU-Net.
TOTALSEGMENTATOR = tests/models/test_totalsegmentator.py

# With the MRI at hand, nnU-Net first trains a model on it.
test-models: .venv/with-test-models .venv/oracles adapter $(if $(WGPU_OPS_BRAIN),out/nnunet/trained)
	WGPU_OPS_NNUNET=out/nnunet $(BIN)/pytest -q tests/models --ignore $(TOTALSEGMENTATOR)
	$(BIN)/pytest -q $(TOTALSEGMENTATOR)

# The part of that which CI runs.
test-nnunet: .venv/with-test-nnunet .venv/oracles adapter
	GALLIVM_PERF=$(GALLIVM_PERF) $(BIN)/pytest -q -n 2 -m "not trained" tests/models/test_nnunet*.py \
	    tests/models/test_torch_backend.py
	GALLIVM_PERF=$(GALLIVM_PERF) $(BIN)/pytest -q -n 2 -m "not slow" $(TOTALSEGMENTATOR)

# Without the packages for its 3D previews and reports, which no test uses.
.venv/oracles: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps TotalSegmentator==2.18.0
	@touch $@

# Fetches TotalSegmentator's real --fast model from GitHub, into its own folder of weights.
test-published: .venv/with-dev adapter
	$(BIN)/pytest -q -s tests/published/test_fast_model.py

out/nnunet/trained: tests/models/train_nnunet.py | .venv/with-test-models
	rm -rf $(@D)
	$(BIN)/python -m tests.models.train_nnunet "$(WGPU_OPS_BRAIN)" $(@D)
	@touch $@

# make fuzz MINUTES=60 SEED=7
fuzz: .venv/with-dev adapter
	$(BIN)/python -m tests.fuzz $(if $(MINUTES),--minutes $(MINUTES)) $(if $(SEED),--seed $(SEED))

# The manual, in out/docs. A broken link or anchor fails.
docs: .venv/with-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict ops wgpu_backend benchmarks examples web

lint-workflow: .actionlint/bin/actionlint
	$< -shellcheck= -pyflakes=

.actionlint/bin/actionlint:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.actionlint" --channel conda-forge actionlint

shaders: .venv/with-dev adapter
	GALLIVM_PERF=$(GALLIVM_PERF) $(BIN)/python -m tests.shader_variants out/shaders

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
