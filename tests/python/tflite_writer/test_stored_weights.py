"""Weights that a source stores in 8 bits stay so, and the numbers stay those of float kernels."""

import numpy as np
import pytest

from support import Graph, evaluate
from support.litert import convert_to_tflite, invoke
from tflite_writer.layers import cases_of, onnx_layer

MICRO = ("--target", "tflite-micro")
# The stored type, the axis of the scales, and whether there are zero points.
STORAGE = {
    "int8": (np.int8, None, False),
    "uint8": (np.uint8, None, True),
    "first-axis": (np.int8, 0, False),
    "second-axis": (np.int8, 1, False),
    "zero-points": (np.uint8, 0, True),
}
# The weights' shape, the input's, and the layer.
LAYERS = {
    "dense": ((96, 200), (3, 96), lambda g, x, w: g.Relu(x @ w + g.random(200))),
    "gemm": ((200, 96), (3, 96), lambda g, x, w: g.Gemm(x, w, transB=1)),
    "convolution": ((48, 40, 3, 3), (1, 40, 5, 5), lambda g, x, w: g.Conv(x, w, g.random(48))),
    "table": ((100, 200), None, lambda g, x, w: g.Gather(w, x)),
}


def stored(storage, shape):
    """The floats, and the operands and attributes of their DequantizeLinear."""
    dtype, axis, has_zeros = STORAGE[storage]
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    count = () if axis is None else (shape[axis],)
    levels = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    scales = np.asarray(rng.uniform(0.001, 0.003, count), np.float32)
    zeros = np.asarray(rng.integers(100, 150, count) * has_zeros, dtype)
    along = [-1 if i == axis else 1 for i in range(len(shape))]
    floats = (levels.astype(np.float32) - zeros.reshape(along)) * scales.reshape(along)
    return floats, (levels, scales, zeros), {"axis": axis or 0}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("layer", LAYERS)
def test_dequantize_linear(layer, storage):
    shape, input_shape, build = LAYERS[layer]
    floats, operands, attributes = stored(storage, shape)
    rng = np.random.default_rng(1)
    x = rng.standard_normal(input_shape, np.float32) if input_shape else np.int32([[0, 99, 7]])

    def model(weights):
        g = Graph()
        g.output("y", build(g, g.input("x", x.shape, x.dtype.type), weights(g)), None)
        return g.model()

    # ONNX Runtime would round x for the source itself.
    case = ([x], evaluate(model(lambda g: floats), {"x": x}))
    source = model(lambda g: g.DequantizeLinear(*operands, **attributes))
    result, micro = convert_to_tflite(source), convert_to_tflite(source, *MICRO)
    assert max(len(result.content), len(micro.content)) < 0.33 * floats.nbytes
    result.check(case)
    result.check_compiled(case)
    micro.check_on_micro(case)
    assert len(convert_to_tflite(source, "--dequantize").content) > floats.nbytes


def test_micro_holds_a_part_of_a_matrix_at_a_time():
    from tflite_micro import runtime

    floats, operands, attributes = stored("second-axis", (256, 256))
    g = Graph()
    g.output("y", g.input("x", [1, 256]) @ g.DequantizeLinear(*operands, **attributes), None)
    content = convert_to_tflite(g.model(), *MICRO).content
    runtime.Interpreter.from_bytes(content, arena_size=floats.nbytes // 6).invoke()


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_tflite_source(kind):
    model = onnx_layer(kind, units=96, width=64, direction="bidirectional")
    source = convert_to_tflite(model, "--quantize", "int8")
    result = convert_to_tflite(source.content, "--reset-state")
    plain = convert_to_tflite(source.content, "--reset-state", "--dequantize")
    assert len(result.content) < 1.25 * len(source.content) < len(plain.content) / 2
    inputs = [given for given, _ in cases_of(model, [5, 2, 7])]
    result.check(*((given, invoke(plain.interpreter(), given)) for given in inputs))


def test_weights_that_are_off_the_grid_stay_floats():
    floats, operands, attributes = stored("int8", (96, 200))
    nearly = floats.copy()
    nearly[-1, -1] = np.nextafter(nearly[-1, -1], np.float32(9))
    g = Graph()
    x = g.input("x", [96, 96])
    g.output("y", x @ nearly, None)
    g.output("z", x @ g.DequantizeLinear(*operands, **attributes), None)
    result = convert_to_tflite(g.model())
    assert result.ops["DEQUANTIZE"] == 1
    result.check(([np.eye(96, dtype=np.float32)], [nearly, floats]), atol=0, rtol=0)
