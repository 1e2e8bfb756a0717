# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
# A requirement such as jax==0.10.2; by default the newest JAX for this Python.
JAX ?= jax

BIN := $(VENV)/bin
NATIVE_SOURCES := $(shell find ffi -name '*.cc' -o -name '*.h' -o -name '*.cu')
NATIVE_TESTS := $(shell find tests -name '*.cc' -o -name '*.h')
BUILD_FILES := pyproject.toml CMakeLists.txt ffi/gpu/CMakeLists.txt $(wildcard ffi/gpu/*.cmake)
# The workers fill the cores, so OpenBLAS's threads would only wait for each other.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python $(MEASURE) -m pytest -q -n auto --dist worksteal

MAKEFLAGS += --no-print-directory
.PHONY: demo docs test test-all coverage lint format bench test-native test-races gpu-kit gpu-check gpu-rehearsal clean
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-examples
	$(BIN)/python examples/inverse_conductivity.py

test: $(VENV)/.has-test
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.has-test
	$(PYTEST) $(ARGS)

# The statements that the tests reach. The extension and the GPUs' doubles are built again, for gcov.
coverage: export CXXFLAGS := --coverage -fprofile-abs-path -O1
coverage: export SKBUILD_BUILD_DIR := build/coverage
coverage: export SKBUILD_CMAKE_BUILD_TYPE := None
coverage: export SKBUILD_CMAKE_DEFINE := JAX_SLA_WIDE_KERNELS=OFF
coverage:
	$(MAKE) .venv-coverage/.has-coverage VENV=.venv-coverage
	find build \( -name '*.gcda' -o -name 'python-coverage*' \) -delete
	$(MAKE) test VENV=.venv-coverage MEASURE="-m coverage run"
	.venv-coverage/bin/coverage combine --quiet
	.venv-coverage/bin/coverage report --show-missing --skip-covered
	.venv-coverage/bin/gcovr build/coverage build/doubles --filter ffi/core/ --merge-lines --exclude-noncode-lines \
	  --gcov-ignore-parse-errors all --gcov-ignore-errors all

# Settings that pin OpenBLAS to an old processor would slow the peers.
bench: $(VENV)/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES) $(NATIVE_TESTS)

format: $(VENV)/.has-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE_SOURCES) $(NATIVE_TESTS)

# The C++ tests need CMake and doctest. RUNNER starts them, as taskset or qemu would.
BUILD ?= build/native
CMAKE_OPTIONS ?= -DCMAKE_BUILD_TYPE=Release -DJAX_SLA_WIDE_KERNELS=ON
test-native:
	cmake -S . -B $(BUILD) -DJAX_SLA_NATIVE_TESTS=ON $(CMAKE_OPTIONS)
	cmake --build $(BUILD) --parallel $(shell getconf _NPROCESSORS_ONLN)
	$(RUNNER) $(BUILD)/tests/native/native_tests

# The GPUs' sparse kernels on the test doubles, with real threads that ThreadSanitizer watches.
test-races: $(VENV)/.has-test
	LD_PRELOAD=$$($(CXX) -print-file-name=libtsan.so) OPENBLAS_NUM_THREADS=1 \
	  TSAN_OPTIONS="ignore_noninstrumented_modules=1 halt_on_error=1" \
	  $(BIN)/python -m pytest -q -s --sparse-on rocm --real-threads $(ARGS)

# docs/platforms.md describes these three.
GPU ?= sm_90
CUDA ?= 13
LOGS ?= build/gpu-logs
gpu-kit:
	.ci/gpu-kit $(PYTHON) $(GPU) $(CUDA)

gpu-check:
	.ci/gpu-check $(PYTHON) "$(LOGS)" $(STAGE) $(ARGS)

# Its environment has only what gpu-check asks of a machine.
gpu-rehearsal:
	$(PYTHON) -m venv build/gpu-rehearsal
	build/gpu-rehearsal/bin/pip install --quiet jax==0.11.2 hypothesis pytest
	.ci/gpu-check build/gpu-rehearsal/bin/python "$(LOGS)" $(STAGE) --rehearse $(ARGS)

clean:
	rm -rf build .venv .venv-*

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The requirements in pyproject.toml. Asking pip for ".[extra]" would compile the extension again.
define install_requirements
	@echo "Installing packages into $(VENV)"
	@$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	  print(*project$(1), sep='\n')" > $@.txt
	@$(BIN)/python -m pip install --quiet "$(JAX)" --requirement $@.txt
endef

# Only a verbose pip shows the compiler's progress.
$(VENV)/.built: $(BUILD_FILES) $(NATIVE_SOURCES) | $(BIN)/python
	$(call install_requirements,['dependencies'])
	@echo "Compiling the extension, which takes up to 5 minutes of CPU time"
	$(BIN)/python -m pip install --verbose --no-deps --editable .
	@touch $@

$(VENV)/.has-%: $(VENV)/.built
	$(call install_requirements,['optional-dependencies']['$*'])
	@touch $@
