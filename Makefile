# Each target installs what it needs first; see scripts/setup.sh.
PYTHON := .venv/bin/python

.PHONY: all configure wheel demo test test-install bench bench-tflite lint format docs clean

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

# Installs with pip from the committed sources, which compiles libonnx again.
test-install: all
	scripts/setup.sh test
	$(PYTHON) -m pytest -q -m from_source tests/python/package

bench: all
	scripts/setup.sh test tf2onnx
	$(PYTHON) benchmarks/bench.py

bench-tflite: all
	scripts/setup.sh test
	$(PYTHON) benchmarks/tflite.py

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
