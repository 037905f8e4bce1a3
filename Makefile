# Each target installs what it needs first; see scripts/setup.sh.
PYTHON := .venv/bin/python

.PHONY: all configure wheel demo test test-rules test-tf2onnx test-stream test-c test-c-arm test-old-runtimes test-install sanitize test-sanitized fuzz bench bench-tflite bench-integer bench-stream bench-c lint format docs clean

all: configure
	cmake --build build --target cellfuse

configure:
	scripts/setup.sh build
	cmake --preset default

wheel:
	scripts/setup.sh build wheel
	$(PYTHON) scripts/make_wheel.py

demo: all
	scripts/setup.sh demo
	$(PYTHON) examples/make_model.py build/demo/tagger.onnx
	build/bin/cellfuse convert build/demo/tagger.onnx -o build/demo/tagger.fused.onnx

test: configure
	scripts/setup.sh test wheel
	cmake --build build
	ctest --test-dir build --output-on-failure --no-tests=error
	$(PYTHON) -m pytest -q -n auto

test-rules: all
	scripts/setup.sh test
	$(PYTHON) -m pytest -q -n auto tests/python/rules --seeds 50

# Converts what tf2onnx and Keras's ONNX export make of random models.
test-tf2onnx: all
	scripts/setup.sh test tf2onnx
	$(PYTHON) -m pytest -q -n auto -m tf2onnx tests/python/exported

test-stream: all
	scripts/setup.sh test
	$(PYTHON) -m pytest -q -n auto tests/python/streaming/test_stacks.py::test_random_stacks --seeds 1000

# Runs the TFLite results of the tests in TensorFlow Lite 2.14 and the Micro of March 2025 as well.
test-old-runtimes: all
	scripts/setup.sh test old-runtimes
	CELLFUSE_OLD_RUNTIMES=$(CURDIR)/.deps/old-runtimes/bin/python \
	  $(PYTHON) -m pytest -q -n auto tests/python/tflite_writer tests/python/integer

# More models for the C target, and more compilers and options.
test-c: configure
	scripts/setup.sh test sanitize
	cmake --build build
	$(PYTHON) -m pytest -q -n auto -m "not qemu" tests/python/c_writer --seeds 60

# Runs C results on 64-bit Arm and a Cortex-M4, and prints the flash and RAM of a small GRU.
test-c-arm: configure
	scripts/setup.sh test arm
	cmake --build build
	$(PYTHON) -m pytest -q -n auto -m qemu tests/python/c_writer
	$(PYTHON) benchmarks/c_footprint.py

# Installs with pip from the committed sources, which compiles libonnx again.
test-install: all
	scripts/setup.sh test
	$(PYTHON) -m pytest -q -m from_source tests/python/package

sanitize:
	scripts/setup.sh build test sanitize
	cmake --preset sanitize
	cmake --build build/sanitize

# ASan's frames are several times as large, so it gets a larger stack than `make test` allows.
test-sanitized: sanitize
	ctest --test-dir build/sanitize --output-on-failure --no-tests=error
	CELLFUSE=build/sanitize/bin/cellfuse CELLFUSE_STACK_KIB=2048 \
	  $(PYTHON) -m pytest -q -n auto tests/python/limits

fuzz: sanitize
	test -d build/fuzz/seeds || $(PYTHON) tests/fuzz/seeds.py build/fuzz/seeds
	$(PYTHON) tests/fuzz/run.py $(FUZZ)

bench: all
	scripts/setup.sh test tf2onnx
	$(PYTHON) benchmarks/bench.py

bench-tflite: all
	scripts/setup.sh test
	$(PYTHON) benchmarks/tflite.py

# MODELS names a folder with the three public models that docs/integer.md lists.
bench-integer: all
	scripts/setup.sh test
	$(PYTHON) benchmarks/integer.py $(MODELS)

bench-stream: all
	scripts/setup.sh test
	$(PYTHON) benchmarks/streaming.py

# KERAS2C may name a checkout of keras2c, whose package lacks its C library.
bench-c: all
	scripts/setup.sh test generators
	PYTHONPATH=.deps/generators $(PYTHON) benchmarks/c.py --emx $(if $(KERAS2C),--keras2c $(KERAS2C))

lint: all
	scripts/setup.sh test lint
	scripts/lint.sh

format:
	scripts/setup.sh lint
	scripts/lint.sh --format

docs: all
	build/bin/cellfuse ops --markdown > docs/operators.md

clean:
	rm -rf build build-wheel dist
