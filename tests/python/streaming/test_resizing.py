"""LiteRT lets a caller resize a fixed axis. A stream must then be right, or fail."""

import itertools

import numpy as np
import pytest

from support import Graph, assert_close, evaluate, random_feeds
from support.litert import RESOLVERS, convert_to_tflite, invoke


def layer(g, kind, steps, width=3):
    gates = {"LSTM": 4, "GRU": 3}[kind]
    weights = g.random(1, gates * 5, width), g.random(1, gates * 5, 5)
    return g.squeeze(g.op(kind, steps, *weights, hidden_size=5), 1)


def plain(kind, steps="T"):
    g = Graph()
    y = layer(g, kind, g.Transpose(g.input("x", ["B", steps, 3]), perm=[1, 0, 2]))
    g.output("y", g.Transpose(y, perm=[1, 0, 2]), ["B", steps, 5])
    return g.model()


def looking_ahead(kind, stride=1):
    g = Graph()
    x = g.Transpose(g.input("x", ["B", "T", 3]), perm=[0, 2, 1])
    near = g.Conv(x, g.random(3, 3, 5), strides=[stride], pads=[2, 2])
    y = layer(g, kind, g.Transpose(near, perm=[2, 0, 1]))
    g.output("y", g.Transpose(y, perm=[1, 0, 2]), ["B", None, 5])
    return g.model()


def dual_path(kind):
    """[bins, steps, 3]: a layer across the bins of each step, and then one along time."""
    g = Graph()
    across = layer(g, kind, g.input("x", [4, "T", 3]))
    y = layer(g, kind, g.Transpose(across, perm=[1, 0, 2]), 5)
    g.output("y", g.Transpose(y, perm=[1, 0, 2]), [4, "T", 5])
    return g.model()


def streamed(model, shape, *options):
    return convert_to_tflite(model, "--stream", "--shape", f"x={shape}", *options)


def call(interpreter, inputs):
    return invoke(interpreter, inputs, strict=False)


def zeros_for(interpreter):
    return [np.zeros(port["shape"], port["dtype"]) for port in interpreter.get_input_details()]


def check_lengths(result, model, batch, lengths):
    x = random_feeds(model, B=batch, T=sum(lengths))["x"]
    (wanted,) = evaluate(model, {"x": x})
    delay = result.report["stream"]["outputs"][0]["delay"]
    for resolver in RESOLVERS:
        interpreter = result.interpreter(resolver)
        states, parts = zeros_for(interpreter)[1:], []
        for part in np.split(x, np.cumsum(lengths)[:-1], 1):
            y, *states = call(interpreter, [part, *states])
            parts.append(y)
        got = np.concatenate(parts, 1)[:, delay:]
        assert_close([got], [wanted[:, : wanted.shape[1] - delay]], resolver)


def check_fails(result, lengths, index=0):
    """Both before the first call and after it, when a delegate has taken its part."""
    for resolver, length, has_run in itertools.product(RESOLVERS, lengths, (False, True)):
        interpreter = result.interpreter(resolver)
        inputs = zeros_for(interpreter)
        if has_run:
            call(interpreter, inputs)
        rows, _, *rest = inputs[index].shape
        inputs[index] = np.zeros([rows, length, *rest], inputs[index].dtype)
        with pytest.raises(RuntimeError):
            call(interpreter, inputs)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("make", [plain, looking_ahead])
def test_a_call_of_several_chunks_can_be_resized(make, kind, batch):
    model = make(kind)
    result = streamed(model, f"{batch},4,3")
    assert bool(result.fused) == (kind == "LSTM")
    interpreter = result.interpreter()
    for side, ports, width in (
        ("inputs", interpreter.get_input_details(), 3),
        ("outputs", interpreter.get_output_details(), 5),
    ):
        assert list(ports[0]["shape_signature"]) == [batch, 4, width]
        declared = [list(port["shape_signature"]) for port in ports]
        assert declared == [port["shape"] for port in result.report[side]]
    check_lengths(result, model, batch, [1, 4, 4, 7, 2, 4, 1])


def test_a_source_of_a_fixed_length():
    model = plain("GRU", 12)
    check_lengths(streamed(model, "2,4,3"), model, 2, [4, 5, 1, 2])


def test_a_strided_call_takes_whole_chunks_only():
    model = looking_ahead("LSTM", stride=2)
    result = streamed(model, "1,6,3")
    check_lengths(result, model, 1, [6, 2, 8, 4])
    check_fails(result, [3, 7])


def test_an_open_length_starts_as_one_chunk():
    interpreter = streamed(looking_ahead("GRU", stride=3), "1,T,3").interpreter()
    port = interpreter.get_input_details()[0]
    assert (list(port["shape"]), list(port["shape_signature"])) == ([1, 3, 3], [1, -1, 3])
    assert call(interpreter, zeros_for(interpreter))[0].shape == (1, 1, 5)


def test_loops_across_the_bins_are_unrolled_beside_one_along_time():
    model = dual_path("GRU")
    result = streamed(model, "4,3,3")
    assert result.ops["WHILE"] == 1
    unrolled = ["unrolled" in each["features"] for each in result.report["layers"]]
    assert unrolled == [True, False]
    assert "is unrolled" in result.stdout and "stays a loop" in result.stdout
    check_lengths(result, model, 4, [3, 1, 5])


def test_a_fused_layer_with_the_steps_as_its_batch_keeps_the_length_fixed():
    model = dual_path("LSTM")
    result = streamed(model, "4,3,3")
    assert result.fused == {"UNIDIRECTIONAL_SEQUENCE_LSTM": 2} and not result.warnings
    assert len(result.report["layers"]) == 2
    check_lengths(result, model, 4, [3, 3, 3])
    check_fails(result, [1, 2, 6])


@pytest.mark.parametrize("batch", ["1", "2", "B"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("make", [plain, looking_ahead])
@pytest.mark.parametrize("steps, options", [(1, []), (4, ["--unroll"]), (4, ["--no-fuse"])])
def test_a_wholly_fixed_call_fails_at_another_length(steps, options, make, kind, batch):
    model = make(kind)
    result = streamed(model, f"{batch},{steps},3", *options)
    check_lengths(result, model, 2 if batch == "2" else 1, [steps] * 5)
    check_fails(result, {1, 2, 3, 8} - {steps})


@pytest.mark.parametrize("batch", ["2", "B"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_each_input_with_time_is_guarded(dtype, batch):
    g = Graph()
    x, gain = g.input("x", ["B", "T", 3]), g.input("gain", ["B", "T", 1], dtype)
    g.output("y", g.CumSum(x, 1) * g.Cast(gain, to=1), ["B", "T", 3])
    result = streamed(g.model(), f"{batch},2,3", "--shape", f"gain={batch},2,1", "--unroll")
    assert len(result.report["stream"]["inputs"]) == 2
    check_fails(result, [1, 4], index=0)
    check_fails(result, [1, 4], index=1)


@pytest.mark.parametrize("width", ["int8", "int16"])
def test_an_integer_result_fails_at_another_length(width, tmp_path):
    model, samples = plain("GRU"), tmp_path / "samples.npz"
    np.savez(samples, x=random_feeds(model, B=8, T=16)["x"])
    check_fails(streamed(model, "1,4,3", "--quantize", width, "--calibration", samples), [2, 8])
