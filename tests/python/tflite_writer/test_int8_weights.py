"""--quantize int8 without calibration: what is reported, against what LiteRT computes."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support import Graph, evaluate
from support.litert import RESOLVERS, convert_to_tflite, invoke
from tflite_writer.layers import layer_with_outliers, onnx_layer

INT8 = ("--quantize", "int8")
RNG = np.random.default_rng(0)


def error_of(result, model, x):
    """The largest in LiteRT, as a share of the largest output."""
    wanted = evaluate(model, {"x": x})
    return max(
        np.abs(got - want).max() / np.abs(want).max()
        for resolver in RESOLVERS
        for got, want in zip(invoke(result.interpreter(resolver), [x]), wanted, strict=True)
    )


def uniform(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def of_x(build, shape, dtype=np.float32):
    g = Graph()
    g.output("y", build(g, g.input("x", shape, dtype)), None)
    return g.model()


def layer(kind, **attributes):
    return onnx_layer(kind, steps=16, units=32, width=32, **attributes)


CASES = {
    "lstm": (layer("LSTM"), uniform(16, 2, 32), ["LSTM"]),
    "two-ways": (layer("LSTM", direction="bidirectional"), uniform(16, 2, 32), ["LSTM"]),
    "rnn": (layer("RNN"), uniform(16, 2, 32), ["RNN"]),
    "gru": (layer("GRU", linear_before_reset=1), uniform(16, 2, 32), ["product"] * 2),
    "dense": (
        of_x(lambda g, x: g.Relu(x @ g.random(48, 40) + g.random(40)), [9, 48]),
        uniform(9, 48),
        ["product"],
    ),
    "five-axes": (
        of_x(lambda g, x: x @ g.random(48, 40), [2, 2, 2, 2, 48]),
        uniform(2, 2, 2, 2, 48),
        ["product"],
    ),
    "convolution": (
        of_x(lambda g, x: g.Conv(x, g.random(24, 16, 3)), [2, 16, 9]),
        uniform(2, 16, 9),
        ["convolution"],
    ),
    "table": (
        of_x(lambda g, x: g.Gather(g.random(50, 64), x), [2, 25], np.int32),
        np.arange(50, dtype=np.int32).reshape(2, 25),
        ["embedding"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_errors_are_as_reported(name):
    """The report's figures come from other inputs, so they can agree only in their size."""
    model, x, kinds = CASES[name]
    result = convert_to_tflite(model, *INT8)
    error, said = error_of(result, model, x), result.report["quantization_error"]
    assert 0 < error < 0.04 and said / 2.5 < error < said * 2.5
    assert f"the whole model: error {said:.1e}" in result.stdout and not result.warnings
    assert [entry["kind"] for entry in result.report["quantized"]] == kinds
    for entry in result.report["quantized"]:
        assert entry["error"] / 4 < error < entry["error"] * 4
        assert entry["bytes"] < 0.3 * entry["float_bytes"]


@pytest.mark.parametrize("name", ["gru", "dense", "five-axes"])
def test_products_are_those_of_tf_lite_2_14(name):
    result = convert_to_tflite(CASES[name][0], *INT8)
    codes = result.model.operatorCodes
    product = schema.BuiltinOperator.FULLY_CONNECTED
    assert [code.version for code in codes if code.builtinCode == product] == [9]
    tensors = [tensor for graph in result.model.subgraphs for tensor in graph.tensors]
    assert {len(t.quantization.scale) for t in tensors if t.quantization} == {1}


def test_each_row_has_its_own_scale():
    rows = (RNG.standard_normal((40, 48)) * np.logspace(-3, 3, 40)[:, None]).astype(np.float32)
    ids = np.arange(40, dtype=np.int32)
    table = convert_to_tflite(of_x(lambda g, x: g.Gather(rows, x), [40], np.int32), *INT8)
    dense = convert_to_tflite(of_x(lambda g, x: x @ rows.T, [48, 48]), *INT8)
    for resolver in RESOLVERS:
        [picked] = invoke(table.interpreter(resolver), [ids])
        [columns] = invoke(dense.interpreter(resolver), [np.eye(48, dtype=np.float32)])
        for got in (picked, columns.T):
            assert (np.abs(got - rows).max(1) < 0.005 * np.abs(rows).max(1)).all()


def test_rows_that_one_scale_would_spoil_get_a_loop():
    model, x = layer_with_outliers(), uniform(32, 1, 16)
    fused = convert_to_tflite(model, *INT8, "--require-fused")
    assert fused.warnings == ["precision"] and error_of(fused, model, x) > 0.3
    result = convert_to_tflite(model, *INT8)
    assert result.reasons == ["precision"]
    [wanted], [got] = evaluate(model, {"x": x}), invoke(result.interpreter(), [x])
    [rough] = invoke(fused.interpreter(), [x])
    assert np.abs(got - wanted).mean() < np.abs(rough - wanted).mean() / 3


def test_tokens_come_from_the_whole_table():
    table = RNG.standard_normal((64, 32)).astype(np.float32)
    table[10:, 0] = 1000
    model = of_x(lambda g, x: g.Slice(g.Gather(table, x), [1], [32], [1]), [20], np.int32)
    result = convert_to_tflite(model, *INT8)
    assert result.warnings == ["precision"]
    assert error_of(result, model, np.arange(20, dtype=np.int32)) > 0.5


def test_a_random_model_has_no_error_of_the_whole():
    model = of_x(lambda g, x: (x + g.RandomNormalLike(x)) @ g.random(48, 40), [9, 48])
    result = convert_to_tflite(model, *INT8)
    assert result.report["quantized"] and result.report["quantization_error"] is None
    assert not result.warnings
