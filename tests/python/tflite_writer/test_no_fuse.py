"""--no-fuse, and a batch that --shape leaves open."""

import numpy as np
import pytest

from followed_advice.harness import advice
from report.harness import page_of
from state.harness import LiteCaller, MicroCaller, play, random_calls
from support import Graph, evaluate
from support.litert import convert_to_tflite, expect_tflite_refusal
from tflite_writer.layers import cases_of, onnx_layer

NO_FUSE = "--no-fuse"


def is_plain(result):
    tensors = [tensor for graph in result.model.subgraphs for tensor in graph.tensors]
    return not result.fused and not any(tensor.isVariable for tensor in tensors)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize(
    ("parts", "direction"),
    [((), "forward"), (("states", "lengths"), "bidirectional"), (("learned states",), "reverse")],
)
def test_cells_run_in_compiled_model(kind, parts, direction):
    model = onnx_layer(kind, steps=6, parts=parts, direction=direction)
    result = convert_to_tflite(model, NO_FUSE)
    assert is_plain(result) and not result.warnings
    assert set(result.reasons) == {"no-fused-operator" if kind == "GRU" else "no-fuse"}
    cases = cases_of(model, [6, 6])
    result.check(*cases)
    result.check_compiled(*cases)


def test_compiled_model_takes_the_result_of_a_loop_whose_sizes_change():
    g = Graph()
    x = g.input("x", [4, 3])

    def body(t, goes_on, total):
        seen = g.Slice(x, [0], g.unsqueeze(t + 1, 0), [0])
        return [goes_on, g.Tanh(total + g.ReduceSum(seen, [0], keepdims=0))]

    g.output("y", g.loop(body, 4, True, [g.random(3)])[0], [3])
    feeds = {"x": np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)}
    case = (list(feeds.values()), evaluate(g.model(), feeds))
    convert_to_tflite(g.model(), NO_FUSE).check_compiled(case, case)


@pytest.mark.parametrize(
    "options",
    [
        [NO_FUSE],
        ["--shape", "x=T,B,3"],
        ["--shape", "x=?,?,3"],
        ["--shape", "x=T,B,3", "--rename-inputs", "p,q,r,s"],
    ],
)
def test_open_batch(options):
    model = onnx_layer("LSTM", batch="B", parts=["states", "lengths"], direction="bidirectional")
    result = convert_to_tflite(model, *options)
    assert is_plain(result) and not result.warnings
    assert set(result.reasons) == {"no-fuse"}
    result.check(*(case for batch in (1, 3, 2) for case in cases_of(model, [5], batch)))


def test_shape_of_another_input_does_not_open_the_batch():
    g = Graph()
    x, z = g.input("x", [4, "B", 3]), g.input("z", ["N"])
    g.output("h", g.op("RNN", x, g.random(1, 5, 3), g.random(1, 5, 5), hidden_size=5), None)
    g.output("minus", g.Neg(z), None)
    result = convert_to_tflite(g.model(), "--shape", "z=N")
    assert result.fused and result.warnings == ["batch-assumed"]


def test_unrolled():
    model = onnx_layer("LSTM", steps=4)
    result = convert_to_tflite(model, NO_FUSE, "--unroll")
    assert is_plain(result) and not result.ops["WHILE"]
    result.check_compiled(*cases_of(model, [4]))


def test_micro():
    model = onnx_layer("LSTM", steps=4, batch="B")
    result = convert_to_tflite(model, NO_FUSE, "--target", "tflite-micro")
    assert is_plain(result) and result.warnings == ["batch-assumed"]
    result.check_on_micro(*cases_of(model, [4]))


def test_stream_of_any_batch():
    model = onnx_layer("LSTM", batch="B")
    result = convert_to_tflite(model, "--stream", "--shape", "x=2,B,3")
    assert is_plain(result) and not result.warnings
    [([x], [y, *_])] = cases_of(model, [6], batch=3)
    call, states, parts = LiteCaller(result), [np.zeros((3, 5), np.float32)] * 2, []
    for chunk in np.split(x, 3):
        part, _, _, *states = call([chunk, *states])
        parts.append(part)
    np.testing.assert_allclose(np.concatenate(parts), y, atol=1e-5)


def test_kept_state(tmp_path):
    import tf_keras as keras

    keras.utils.set_random_seed(0)
    x = keras.Input((2, 3), 2, "x")
    model, path = keras.Model(x, keras.layers.LSTM(4, stateful=True)(x)), tmp_path / "model.h5"
    model.save(path)
    calls = random_calls((2, 2, 3))
    wanted = [[model(x).numpy()] for [x] in calls]

    fused = convert_to_tflite(path)
    assert not any(state["outlasts_reset"] for state in fused.report["states"])
    for source in (path, fused.content):
        result = convert_to_tflite(source, NO_FUSE)
        assert is_plain(result) and "to start again, load the model anew" in result.stdout
        assert [state["outlasts_reset"] for state in result.report["states"]] == [True, True]
        play(LiteCaller(result), calls, wanted)
        result.check_compiled(*zip(calls, wanted, strict=True))

    result = convert_to_tflite(path, NO_FUSE, "--target", "tflite-micro")
    assert is_plain(result) and "variables starts again" in result.stdout
    caller = MicroCaller(result)
    for _ in range(2):
        play(caller, calls, wanted)
        caller.reset()


def test_contradictions():
    model = onnx_layer("LSTM", batch="B")
    expect_tflite_refusal(model, "usage", NO_FUSE, "--require-fused", status=2)
    expect_tflite_refusal(model, "no-fuse", "--shape", "x=T,B,3", "--require-fused")
    advice("--no-fuse concerns TFLite", model, NO_FUSE)


@pytest.mark.parametrize(
    ("units", "batch", "options", "is_suggested"),
    [
        (16, 1, [], False),
        (256, 1, [], True),
        (64, 4, [], True),
        (64, 4, ["--quantize", "int8"], False),
        (64, 4, ["--require-fused"], False),
        (64, 4, ["--target", "tflite-micro"], False),
    ],
)
def test_suggestion(units, batch, options, is_suggested):
    result = convert_to_tflite(onnx_layer("LSTM", batch, 4, units, width=40), *options)
    assert result.report["layers"][0]["faster_unfused"] == is_suggested
    assert ("faster with --no-fuse" in result.stdout) == is_suggested


def test_suggestion_is_on_the_page():
    assert "faster with --no-fuse" in page_of(onnx_layer("LSTM", 4, 4, 64), "--target", "tflite")
