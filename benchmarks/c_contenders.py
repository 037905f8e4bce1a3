"""Each way to run a model, as a function that makes a number of calls and returns the output."""

import contextlib
import ctypes
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

Array = NDArray[Any]
Runner = Callable[[int], Array]

COMPILER = shlex.split(
    f"{os.environ.get('CC', 'cc')} {os.environ.get('CFLAGS', '-O2 -march=native')}"
)


def compiled(library: Path, *sources: str | Path) -> ctypes.CDLL:
    command = [*COMPILER, "-shared", "-fPIC", *map(str, sources), "-o", str(library), "-lm"]
    subprocess.run(command, check=True, capture_output=True)
    return ctypes.CDLL(str(library.absolute()))


def from_library(library: ctypes.CDLL, x: Array, like: Array) -> Runner:
    """It has `bench(count, x, y)`, so the calls are made from C."""
    y = np.empty_like(like)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, y)]

    def run(count: int) -> Array:
        library.bench(ctypes.c_long(count), *pointers)
        return y

    return run


def _looping(source: Path, start: str, call: str, x: Array, like: Array, *more: Path) -> Runner:
    loop = source.with_suffix(".loop.c")
    loop.write_text(
        f"{start}\nvoid bench(long count, void *x, void *y) {{ while (count--) {call}; }}\n"
    )
    return from_library(compiled(source.with_suffix(".so"), loop, source, *more), x, like)


def in_c(source: Path, x: Array, like: Array) -> Runner:
    start = (
        '#include "model.h"\n'
        "static _Alignas(64) char memory[MODEL_MEMORY_SIZE];\n"
        "__attribute__((constructor)) static void start(void) { model_init(memory); }"
    )
    return _looping(source, start, "model_run(memory, x, y)", x, like)


def in_onnxruntime(model: Path, x: Array) -> Runner:
    """All ports are bound to arrays. A stream's states stay zeros, which saves it their copy."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    first, *states = session.get_inputs()
    feeds = {first.name: x} | {port.name: np.zeros(port.shape, np.float32) for port in states}
    outputs = session.run(None, feeds)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for port, y in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def run(count: int, feeds: object = feeds) -> Array:
        for _ in range(count):
            session.run_with_iobinding(binding)
        result: Array = outputs[0]
        return result

    return run


def in_litert(model: Path, x: Array) -> Runner:
    interpreter = Interpreter(model_path=str(model), num_threads=1)
    interpreter.allocate_tensors()
    for index, port in enumerate(interpreter.get_input_details()):
        interpreter.set_tensor(port["index"], np.zeros(port["shape"], "f") if index else x)
    output = interpreter.get_output_details()[0]["index"]

    def run(count: int) -> Array:
        for _ in range(count):
            interpreter.invoke()
        result: Array = interpreter.get_tensor(output)
        return result

    return run


def by_emx(model: Path, x: Array, like: Array) -> Runner:
    """emx-onnx-cgen, on cellfuse's fused ONNX."""
    source = model.with_name("emx.c")
    options = ["--large-weight-threshold", "0", "--large-temp-threshold", "0", "--model-name=emx"]
    command = [sys.executable, "-m", "emx_onnx_cgen", "compile", str(model), str(source), *options]
    subprocess.run(command, check=True, capture_output=True)
    graph = onnx.load(model).graph
    inputs, outputs = (
        [first, *(f"{name}[{i}]" for i in range(len(ports) - 1))]
        for first, name, ports in (("x", "before", graph.input), ("y", "after", graph.output))
    )
    ports = [*inputs, *outputs]
    start = f"void emx({', '.join(['void *'] * len(ports))});\nfloat before[8][512], after[8][512];"
    return _looping(source, start, f"emx({', '.join(ports)})", x, like)


def by_keras2c(model: Any, checkout: Path, folder: Path, x: Array, like: Array) -> Runner:
    """It takes one row at a call. Its layers are not stateful here, which saves it nothing."""
    import keras

    sys.path.insert(0, str(checkout.absolute() / "src"))
    from keras2c.keras2c_main import model2c

    if x.dtype != np.float32:
        raise ValueError("keras2c has no masks")
    fixed = keras.models.clone_model(model, keras.Input(x.shape[1:], name="x"))
    fixed.set_weights(model.get_weights())
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        model2c(fixed, "k2c", verbose=False)
        text = Path("k2c.c").read_text().replace("./include", str(checkout.absolute() / "include"))
    # As it is written, it would copy all its weights to the stack at each call.
    text = re.sub(
        r"^float (\w+_(kernel|bias|gamma|beta)_array)", r"static float \1", text, flags=re.M
    )
    (folder / "k2c.c").write_text(text)

    def tensor(name: str, array: Array) -> str:
        shape = [*array.shape[1:], 1, 1, 1, 1][:5]
        size = array[0].size
        fields = f"(float *){name} + row * {size}, {array.ndim - 1}, {size}, {{{str(shape)[1:-1]}}}"
        return f"&(k2c_tensor){{{fields}}}"

    start = f'#include "{checkout.absolute()}/include/k2c_tensor_include.h"\n'
    start += "void k2c(k2c_tensor *, k2c_tensor *);"
    call = f"for (int row = 0; row < {len(x)}; ++row) k2c({tensor('x', x)}, {tensor('y', like)})"
    return _looping(folder / "k2c.c", start, call, x, like, *(checkout / "include").glob("*.c"))
