"""--quantize int8 for ONNX, against the float source in ONNX Runtime."""

import numpy as np
import pytest

from support import Graph, assert_close, convert, evaluate, random_feeds, run


def quantized(g, *options, **sizes):
    """The result, and its largest error as a share of the largest output."""
    model = g.model()
    result = convert(model, "--quantize", "int8", *options)
    feeds = random_feeds(model, **sizes)
    for name, value in feeds.items():
        feeds[name] = np.tanh(value) if value.dtype == np.float32 else value + 3
    pairs = list(zip(result.run(feeds), evaluate(model, feeds), strict=True))
    assert all(got.shape == want.shape for got, want in pairs)
    return result, max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs)


def assert_as_reported(result, error):
    """The report's figure comes from other inputs, so it can agree only in its size."""
    (layer,) = result.report["quantized"]
    assert 0 < error < 0.04
    assert layer["error"] / 3 < error < layer["error"] * 3
    assert result.report["quantization_error"] / 4 < error < result.report["quantization_error"] * 4
    assert layer["bytes"] < 0.35 * layer["float_bytes"]
    assert f"{layer['float_bytes']} -> {layer['bytes']} bytes" in result.stdout


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("extras", [False, True])
def test_lstm(direction, extras):
    g = Graph()
    count, units = 1 + (direction == "bidirectional"), 24
    weights = [g.random(count, 4 * units, width, scale=0.2) for width in (20, units)]
    operands = [g.input("x", ["T", "B", 20]), *weights, g.random(count, 8 * units)]
    attributes = {"hidden_size": units, "direction": direction}
    if extras:
        operands.append(g.input("lengths", ["B"], np.int32))
        operands += [g.input(name, [count, "B", units]) for name in "hc"]
        operands.append(g.random(count, 3 * units))
        attributes |= {"clip": 2.0, "activations": ["Sigmoid", "Softsign", "Tanh"] * count}
    y, _, c = g.LSTM(*operands, outputs=3, **attributes)
    g.output("y", y, ["T", count, "B", units])
    g.output("last_c", c, [count, "B", units])
    result, error = quantized(g, T=7, B=3)
    assert (result.ops["DynamicQuantizeLSTM"], result.ops["LSTM"]) == (1, 0)
    assert_as_reported(result, error)


@pytest.mark.parametrize(
    "product",
    [
        lambda g, x: x @ g.random(48, 40),
        lambda g, x: g.Gemm(x, g.random(40, 48), g.random(40), transB=1, alpha=0.5, beta=2.0),
        lambda g, x: g.Gemm(g.Tanh(g.Transpose(x)), g.random(48, 40), transA=1),
    ],
)
def test_products(product):
    g = Graph()
    g.output("y", product(g, g.input("x", ["B", 48])), ["B", 40])
    result, error = quantized(g, B=9)
    assert result.ops["MatMulInteger"] == 1
    assert_as_reported(result, error)


def lstm_error(prepare, x, lengths=None):
    g = Graph()
    weights = g.random(1, 64, 4), g.random(1, 64, 16)
    counts = None if lengths is None else g.input("lengths", [2], np.int32)
    y = g.LSTM(prepare(g, g.input("x", [9, 2, 4])), *weights, None, counts, hidden_size=16)
    g.output("y", y, [9, 1, 2, 16])
    feeds = {"x": np.float32(x)} | ({} if lengths is None else {"lengths": np.int32(lengths)})
    (got,), (want,) = (
        convert(g.model(), "--quantize", "int8").run(feeds),
        evaluate(g.model(), feeds),
    )
    return np.abs(got - want).max() / np.abs(want).max()


def test_features_are_normalised_before_they_are_rounded():
    spread = np.float32([500, 5, 1, 0.01])
    x = np.random.default_rng(0).uniform(-1, 1, (9, 2, 4)) * spread
    assert lstm_error(lambda g, x: x / spread, x) < 0.04


def test_padding_does_not_widen_the_range():
    x = np.random.default_rng(0).uniform(-1, 1, (9, 2, 4))
    x[5:, 1] = -999
    assert lstm_error(lambda g, x: x, x, lengths=[9, 5]) < 0.04


def test_equal_weights_do_not_saturate_the_kernel():
    g = Graph()
    g.output("y", g.input("x", ["B", 64]) @ np.ones((64, 32), np.float32), ["B", 32])
    result = convert(g.model(), "--quantize", "int8")
    for rows in (1, 5):
        (y,) = result.run({"x": np.ones((rows, 64), np.float32)})
        assert_close(y, np.full((rows, 32), 64, np.float32), rtol=0.01)


def test_embedding():
    g = Graph()
    g.output("y", g.Gather(g.random(50, 64), g.input("x", ["B", 5], np.int64)), ["B", 5, 64])
    assert_as_reported(*quantized(g, B=2))


def test_a_shared_product_in_a_loop():
    g = Graph()
    w = g.random(40, 40, scale=0.1)
    h, x = g.input("h", ["B", 40]), g.input("x", ["T", "B", 40])
    (last,) = g.scan(lambda h, step: [g.Sin(g.Sin(h @ w + step) @ w + step)], [h], [x])
    g.output("y", last, ["B", 40])
    result, error = quantized(g, T=5, B=2)
    assert (result.ops["MatMulInteger"], len(result.report["quantized"])) == (2, 1)
    assert 0 < error < 0.04


def test_what_stays_in_float():
    g = Graph()
    x = g.input("x", ["T", "B", 20])
    y = g.GRU(x, g.random(1, 72, 20), g.random(1, 72, 24), hidden_size=24, name="memory")
    g.output("y", y @ g.random(24, 2), ["T", 1, "B", 2])
    result, error = quantized(g, T=5, B=2)
    assert error < 1e-5
    assert result.report["quantized"] == []
    assert [(w["code"], w["node"]) for w in result.report["warnings"]] == [
        ("not-quantized", "memory")
    ]
    assert "GRU" in result.stderr


@pytest.mark.parametrize(
    ("kind", "gates", "steps", "width", "gains"),
    [
        ("GRU", 3, 1, 1280, True),
        ("RNN", 1, 1, 3840, True),
        ("GRU", 3, "T", 1280, False),
        ("GRU", 3, 1, 640, False),
    ],
)
def test_wide_input_product_of_one_step(kind, gates, steps, width, gains):
    g = Graph()
    weights = [g.random(1, gates * 140, size, scale=0.02) for size in (width, 140)]
    x = g.input("x", [steps, "B", width])
    y = g.op(kind, x, *weights, g.random(1, gates * 280), hidden_size=140)
    g.output("y", y, [steps, 1, "B", 140])
    result, error = quantized(g, T=3, B=2)
    assert (result.ops[kind], result.ops["MatMulInteger"]) == (1, gains)
    assert ("but for the product of its input" in result.stderr) == gains
    assert 0 < error < 0.04 if gains else error < 1e-5


def test_the_ir_version_is_that_of_the_float_result():
    g = Graph()
    y = g.LSTM(g.input("x", [5, 1, 4]), g.random(1, 64, 4), g.random(1, 64, 16), hidden_size=16)
    g.output("y", y, [5, 1, 1, 16])
    model = g.model()
    model.ir_version = 10
    result = convert(model, "--quantize", "int8")
    assert result.ops["DynamicQuantizeLSTM"] == 1
    assert result.model.ir_version == convert(model).model.ir_version == 8


def test_float16_is_for_tflite(tmp_path):
    done = run("convert", "model.onnx", "-o", tmp_path / "out.onnx", "--quantize", "float16")
    assert done.returncode == 2
    assert "float16" in done.stderr
