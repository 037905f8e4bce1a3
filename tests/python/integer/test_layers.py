"""What each kind of layer becomes, and how near that is to the framework's own numbers."""

import keras
import numpy as np
import pytest

from integer.harness import (
    MICRO,
    assert_as_reported,
    both_runtimes,
    both_widths,
    calibrated,
    calls_of,
    check,
    checked,
    error_of,
    float_operators,
    in_chunks,
    in_onnx_runtime,
    normal,
    runtimes_of,
)
from integer.models import convolution, dense, of_x, recurrent, small_lstm
from support import Graph
from support.litert import schema

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def saved(model, folder):
    model.save(path := folder / "model.keras")
    return path


@both_widths
@both_runtimes
def test_an_lstm_is_fused_where_there_is_a_kernel(bits, target):
    result = checked(*small_lstm(), *target, bits=bits, most=0.02)
    assert not float_operators(result)
    if bits == 16 and not target:
        assert (result.ops["WHILE"], result.reasons) == (1, ["precision"])
        return
    (op,) = (op for op in result.operators if result.name_of(op) == LSTM)
    tensors = [result.model.subgraphs[0].tensors[at] for at in op.inputs]
    # What CMSIS-NN, or any kernel, would get wrong without a word.
    assert op.builtinOptions.cellClip > 1
    assert all(len(matrix.quantization.scale) == 1 for matrix in tensors[1:9])
    assert tensors[12].type == (schema.TensorType.INT32 if bits == 8 else schema.TensorType.INT64)
    assert np.log2(tensors[19].quantization.scale[0]) in range(-15, -8)


def test_an_lstm_with_states_is_a_loop():
    g = Graph()
    x, h, c = g.input("x", [5, 1, 4]), g.input("h", [1, 1, 6]), g.input("c", [1, 1, 6])
    results = g.LSTM(
        x, g.random(1, 24, 4), g.random(1, 24, 6), None, None, h, c, hidden_size=6, outputs=3
    )
    for name, value in zip(("y", "last_h", "last_c"), results, strict=True):
        g.output(name, value, None)
    samples = {"x": normal(20, 5, 1, 4), "h": normal(20, 1, 1, 6) / 3, "c": normal(20, 1, 1, 6)}
    result = checked(g.model(), samples, *MICRO)
    assert (result.fused, result.ops["WHILE"]) == ({}, 1)
    assert "CMSIS-NN" in result.stdout


def test_an_lstm_whose_products_pass_8_is_a_loop():
    """Its input's share of each gate is near 20, and the state's cancels that."""
    g = Graph()
    x = g.input("x", [12, 1, 2])
    w = np.float32([[0, 0], [0, 0], [0, 0], [10, 0]])[None]
    r = np.float32([[0], [0], [0], [-30]])[None]
    bias = np.float32([[4, 4, -4, 0, 0, 0, 0, 0]])
    g.output("y", g.LSTM(x, w, r / 3, bias, hidden_size=1), None)
    samples = {"x": normal(20, 12, 1, 2) / 8 + 0.9}
    model = g.model()
    fused = checked(model, samples, "--require-fused", *MICRO, bits=16, most=2)
    looped = checked(model, samples, *MICRO, bits=16, most=0.05)
    assert fused.fused and fused.report["integer"]["error"] > 0.05
    assert (looped.fused, looped.reasons) == ({}, ["precision"])


@both_runtimes
def test_a_gru_is_one_loop_of_16_bits(target):
    model = of_x(lambda g, x: recurrent(g, x, "GRU", 4, 8, name="gru"), [30, 1, 4])
    result = checked(model, {"x": normal(10, 30, 1, 4)}, *target, most=0.015)
    assert result.ops["WHILE"] == 1 and not float_operators(result)
    assert [(x["kind"], x["bits"]) for x in result.report["integer"]["layers"]] == [("GRU", 16)]


def test_a_cell_has_8_bits_where_16_gain_nothing():
    def build(g, x):
        y = recurrent(g, x, "RNN", 4, 8, name="rnn")
        return g.Softmax(dense(g, y, 8, 200, scale=0.05))

    result = checked(of_x(build, [4, 1, 4]), {"x": normal(10, 4, 1, 4)}, most=0.3)
    assert result.report["integer"]["layers"][0]["bits"] == 8


@pytest.mark.parametrize("option", ["--no-fuse", "--unroll"])
def test_options_for_plain_operators(option):
    result = checked(*small_lstm(), "--no-fuse", option, most=0.02)
    assert not result.fused and not float_operators(result)
    assert result.ops["WHILE"] == (option == "--no-fuse")
    assert not any(t.isVariable for graph in result.model.subgraphs for t in graph.tensors)


@both_widths
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_an_open_length(kind, bits):
    def build(g, x):
        y = recurrent(g, x, kind, 4, 8)
        return g.Concat(g.Gather(y, -1), g.reduce("ReduceMean", y, 0), axis=1)

    model = of_x(build, ["T", 1, 4])
    parts = {"x/0": normal(10, 5, 1, 4), "x/1": normal(10, 9, 1, 4, seed=1)}
    result = calibrated(model, parts, bits=bits)
    samples = {"x": [*parts["x/0"], *parts["x/1"]]}
    check(result, calls_of(samples), in_onnx_runtime(model, samples), 0.03)
    assert not float_operators(result)


@both_runtimes
@pytest.mark.parametrize("value", [0, -1])
def test_a_mask_keeps_steps_that_are_only_near_its_value(value, target, tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input((8, 1), batch_size=1, name="x")
    layer = keras.layers.Bidirectional(keras.layers.LSTM(6, bias_initializer="ones"))
    model = keras.Model(x, layer(keras.layers.Masking(value)(x)))
    samples = normal(20, 8, 1)
    samples[:, 2], samples[::2, 5:] = value + 1e-3, value
    result = calibrated(saved(model, tmp_path), {"x": samples}, *target)
    wanted = [[row[None]] for row in np.asarray(model(samples))]
    check(result, [[row[None]] for row in samples], wanted, 0.02)
    assert not float_operators(result)


@both_runtimes
def test_float_indices_are_never_rounded(target, tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input((6,), batch_size=1, name="x")
    words = keras.layers.Embedding(1000, 8, mask_zero=True)(x)
    model = keras.Model(x, keras.layers.GRU(6)(words))
    ids = np.random.default_rng(0).integers(0, 1000, (20, 6)).astype(np.float32)
    ids[::3, 4:] = 0
    result = calibrated(saved(model, tmp_path), {"x": ids}, "--integer-io", *target)
    assert "x: warning" in result.stderr and "this port stays float" in result.stderr
    (port,) = result.report["integer"]["ports"]
    for run in runtimes_of(result):
        got = [[(run([row[None]])[0] - float(port["zero_point"])) * port["scale"]] for row in ids]
        assert_as_reported(result, got, [[row] for row in np.asarray(model(ids))], 0.03, run.name)


@both_widths
@both_runtimes
def test_kept_state_lasts_until_a_reset(bits, target, tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input((2, 3), batch_size=1, name="x")
    hidden = keras.layers.LSTM(6, stateful=True, return_sequences=True)(x)
    model = keras.Model(x, keras.layers.GRU(4, stateful=True)(hidden))
    samples = normal(30, 1, 2, 3)
    result = calibrated(saved(model, tmp_path), {"x": samples}, *target, bits=bits)
    wanted = [[np.asarray(model(call))] for call in samples]
    assert not float_operators(result)
    for run in runtimes_of(result):
        got = [run([call]) for call in samples]
        assert_as_reported(result, got, wanted, 0.03, run.name)
        run.reset()
        assert error_of([run([call]) for call in samples[:3]], got[:3]) == 0


def causal(g, x):
    x = g.Relu(convolution(g, x, 4, 8, pads=[2, 0]))
    return dense(g, recurrent(g, recurrent(g, x, "LSTM", 8, 8), "GRU", 8, 8), 8, 3)


@both_widths
@both_runtimes
@pytest.mark.parametrize("steps", [1, 4])
def test_a_stream(steps, bits, target):
    model, samples = of_x(causal, ["T", 1, 4]), {"x": normal(8, 24, 1, 4)}
    result = calibrated(model, samples, "--stream", "--shape", f"x={steps},1,4", *target, bits=bits)
    assert not result.fused and not float_operators(result)
    assert steps > 1 or not result.ops["WHILE"]
    for run in runtimes_of(result):
        got = [[in_chunks(run, result, x, 0, steps)] for x in samples["x"]]
        assert_as_reported(result, got, in_onnx_runtime(model, samples), 0.03, run.name)


@both_widths
@both_runtimes
def test_integer_ports_of_a_stream(bits, target):
    model, samples = of_x(causal, ["T", 1, 4]), {"x": normal(8, 24, 1, 4) + 1}
    options = ["--stream", "--shape", "x=1,1,4", "--integer-io", *target]
    result = calibrated(model, samples, *options, bits=bits)
    ports = {port.pop("name"): port for port in result.report["integer"]["ports"]}
    assert not result.ops["DEQUANTIZE"] and not float_operators(result)
    assert result.report["inputs"][0]["dtype"] == ports["x"]["dtype"] == f"i{bits}"
    assert (
        f"port x: i{bits}, scale {np.float32(ports['x']['scale'])!s}, zero point" in result.stdout
    )
    for state in result.report["states"]:
        assert ports[state["input"]] == ports[state["output"]]
        assert (ports[state["input"]]["zero_point"], state["dtype"][0]) == (0, "i")
    limits = np.iinfo(f"int{bits}")
    levels = np.round(samples["x"] / ports["x"]["scale"]) + ports["x"]["zero_point"]
    stored = np.clip(levels, limits.min, limits.max).astype(limits.dtype)
    for run in runtimes_of(result):
        outputs = (in_chunks(run, result, x, 0, 1).astype(float) for x in stored)
        got = [[(y - ports["y"]["zero_point"]) * ports["y"]["scale"]] for y in outputs]
        assert_as_reported(result, got, in_onnx_runtime(model, samples), 0.03, run.name)


@both_runtimes
def test_a_running_sum_outlasts_the_samples(target):
    model = of_x(lambda g, x: g.CumSum(g.Sigmoid(dense(g, x, 4, 3)), 0), ["T", 1, 4])
    result = calibrated(model, {"x": normal(20, 8, 1, 4)}, "--stream", "--shape=x=1,1,4", *target)
    assert "may outgrow any range" in result.stderr
    long = {"x": normal(1, 200, 1, 4, seed=1)}
    for run in runtimes_of(result):
        got = [[in_chunks(run, result, long["x"][0], 0, 1)]]
        assert error_of(got, in_onnx_runtime(model, long)) < 0.01


def test_the_check_for_whole_chunks_needs_no_floats():
    def build(g, x):
        return recurrent(g, convolution(g, x, 4, 8, pads=[1, 0], strides=[2]), "GRU", 8, 8)

    model, samples = of_x(build, ["T", 1, 4]), {"x": normal(8, 24, 1, 4)}
    result = calibrated(model, samples, "--stream")
    assert not float_operators(result)
    for run in runtimes_of(result):
        got = [[in_chunks(run, result, x, 0, 4)] for x in samples["x"]]
        assert_as_reported(result, got, in_onnx_runtime(model, samples), 0.03, run.name)
