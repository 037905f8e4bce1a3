"""Full-integer models, on inputs that are far louder than their ranges allow for."""

import numpy as np
import pytest

from support import assert_close, convert, expect_refusal
from support.litert import convert_to_tflite
from support.tflite_model import Model, run_litert, table
from tflite_reader.harness import check, floats, run_converted, warnings_of

T, B, I, H, P = 12, 2, 4, 8, 5  # noqa: E741
RELU, TANH = 1, 4
rng = np.random.default_rng(0)


def levels(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min + 1, limits.max, shape, dtype, endpoint=True)


def two_dense_layers(dtype=np.int8, zero=0):
    """Floats in and out, and the weights. Between the layers the range is about ±1.3."""
    m = Model()
    unit = 127 / np.iinfo(dtype).max
    x = m.op("QUANTIZE", [m.input("x", [40, I])], dtype=dtype, scale=0.03 * unit)
    weights = [levels(H, I), levels(P, H)]
    for matrix, scale, point in zip(weights, (0.01, 0.04), (zero, 0), strict=True):
        inputs = [x, m.constant(matrix, scale=0.008), None]
        options = table("FullyConnectedOptions")
        x = m.op("FULLY_CONNECTED", inputs, (), options, dtype, scale=scale * unit, zero=point)
    m.output(m.op("DEQUANTIZE", [x]))
    return m.bytes(), [np.float32(0.008 * matrix.T) for matrix in weights]


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_every_tensor_saturates(dtype):
    model, _ = two_dense_layers(dtype)
    result = check(model, [floats(40, I) * 4], atol=0.041)
    assert result.ops["QuantizeLinear"] == 3 * (dtype == np.int8)
    assert warnings_of(result) == {"dequantized"}
    expect_refusal(model, "dequantized", "--strict", mentions="--dequantize")


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"])
def test_each_channel_keeps_its_scale(name):
    """ONNX Runtime would give float weights one scale, which loses the small channels."""
    m, channels = Model(), 32
    is_dense, is_depthwise = name == "FULLY_CONNECTED", name == "DEPTHWISE_CONV_2D"
    shape = [9, channels] if is_dense else [1, 3, 9, channels]
    sizes = [channels] * 2 if is_dense else [1 if is_depthwise else channels, 3, 3, channels]
    scales = np.r_[1, np.full(channels - 1, 0.002)]
    inputs = [
        m.input("x", shape, np.int8, scale=0.01),
        m.constant(levels(*sizes), scale=scales, axis=3 * is_depthwise),
        m.constant(np.arange(channels), np.int32, scale=scales * 0.01),
    ]
    kind = "DepthwiseConv2DOptions" if is_depthwise else "Conv2DOptions"
    options = table("FullyConnectedOptions") if is_dense else table(kind, strideW=1, strideH=1)
    m.output(m.op(name, inputs, (), options, np.int8, scale=0.03))
    check(m, [levels(*shape)], atol=1)


def test_rounding_decides_ties():
    m = Model()
    x = m.op("QUANTIZE", [m.input("x", [50, 6])], dtype=np.int8, scale=1.0)
    options = table("ArgMaxOptions", outputType=2)
    m.output(m.op("ARG_MAX", [x, m.ints(1)], (), options, np.int32))
    check(m, [floats(50, 6)])


@pytest.mark.parametrize("zero", [0, -128], ids=["linear", "implied relu"])
def test_plain_float_model(zero):
    model, (first, second) = two_dense_layers(zero=zero)
    x = floats(40, I) * 4
    want = (np.maximum(x @ first, 0) if zero else x @ first) @ second
    result = convert(model, "--dequantize", "--strict")
    assert_close(run_converted(result, [x]), [want])
    assert warnings_of(result) == set()
    convert_to_tflite(model, "--dequantize").check(([x], [want]))


def test_moving_integers_is_exact():
    m = Model()
    grid = {"dtype": np.int8, "scale": 0.1, "zero": 3}
    x = m.input("x", [2, 6], **grid)
    joined = m.op("CONCATENATION", [x, x], (), table("ConcatenationOptions"), **grid)
    # The integers stay as they are, and so stand for other numbers.
    flat = m.op("RESHAPE", [joined, m.ints([-1])], dtype=np.int8, scale=0.3, zero=-9)
    m.output(m.op("DEQUANTIZE", [flat]))
    assert warnings_of(check(m, [levels(2, 6)], options=["--strict"])) == set()


def integer_lstm(projection=False, norm=False, activation=TANH):
    """The gates' sums pass 8, c saturates at 1, and h at about 0.5."""
    m = Model()
    x_scale, w_scale, r_scale, h_scale = 0.04, 0.02, 0.05, 0.004
    width = P if projection else H

    def biases(count, scale):
        return m.constant(rng.uniform(-1, 1, count) / scale, np.int32, scale=scale)

    h = {"dtype": np.int8, "scale": h_scale, "zero": 5}
    inputs = [m.input("x", [B, T, I], np.int8, scale=x_scale, zero=-3)]
    inputs += [m.constant(levels(H, I), scale=w_scale) for _ in range(4)]
    inputs += [m.constant(levels(H, width), scale=r_scale) for _ in range(4)]
    inputs += [None] * 3
    inputs += [biases(H, 2**-24 if norm else x_scale * w_scale) for _ in range(4)]
    inputs += [m.constant(levels(P, H), scale=0.005) if projection else None, None]
    inputs += [m.tensor([B, width], isVariable=True, **h)]
    inputs += [m.tensor([B, H], np.int16, scale=2**-15, isVariable=True)]
    inputs += [
        m.constant(levels(H, dtype=np.int16), scale=2**-14) if norm else None for _ in "ifgo"
    ]
    sums = [{"dtype": np.int16, "scale": (6 + gate) / 2**15} if norm else {} for gate in range(4)]
    hidden = {"dtype": np.int8, "scale": 0.003} if projection else h
    m.output(m.tensor([B, T, width], **h))
    m.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        m.graph.outputs,
        table("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=activation),
        intermediates=[m.tensor([0], **fields) for fields in (*sums, hidden)],
    )
    return m.bytes()


@pytest.mark.parametrize(
    "form", [{}, {"projection": True}, {"norm": True}, {"activation": RELU}], ids=str
)
def test_lstm_saturates_in_each_step(form):
    model, x = integer_lstm(**form), levels(B, T, I)
    (want,) = run_litert(model, [x])

    def error(*options):
        result = convert(model, "--reset-state", *options)
        return np.abs(np.int32(run_converted(result, [x])[0]) - want).mean()

    assert error() < 1 < 5 < error("--dequantize")


def test_dequantised_lstm_is_fused():
    assert convert(integer_lstm(), "--reset-state", "--dequantize").fused == {"LSTM": 1}


def test_svdf_saturates_its_memory():
    m = Model()
    inputs = [
        m.input("x", [B, I], np.int8, scale=0.04),
        m.constant(levels(H, I), scale=0.01),
        m.constant(levels(H, 3, dtype=np.int16), scale=2**-15),
        m.constant(np.zeros(H), np.int32, scale=2**-29),
        m.tensor([B, H * 3], np.int16, scale=2**-14, isVariable=True),
    ]
    options = table("SVDFOptions", rank=1, fusedActivationFunction=RELU)
    m.output(m.op("SVDF", inputs, (), options, np.int8, scale=0.05))
    check(m, [levels(B, I)], options=["--reset-state"], atol=1)


@pytest.mark.parametrize(
    ("given", "wanted", "ratio"),
    [
        (np.int16, np.int32, 8),
        (np.int16, np.int32, 0.37),
        (np.int16, np.int32, 3 * 2**13),
        (np.int32, np.int16, 0.7),
        (np.int32, np.int8, 0.003),
    ],
)
def test_requantizing_to_and_from_int32(given, wanted, ratio):
    m = Model()
    x = m.input("x", [64], given, scale=2**-10 * ratio)
    m.output(m.op("QUANTIZE", [x], dtype=wanted, scale=2**-10, zero=5 * (wanted != np.int16)))
    inputs = [levels(64, dtype=np.int16).astype(given)]
    [got], [want] = run_converted(convert(m.bytes()), inputs), run_litert(m.bytes(), inputs)
    assert got.dtype == want.dtype
    assert np.abs(got.astype(np.int64) - want).max() <= (ratio < 1)
