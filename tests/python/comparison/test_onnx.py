"""`compare` on ONNX and TFLite sources: it accepts what is right, and finds what is wrong."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from cellfuse import CompareError, compare
from cells.plain import INPUTS, OUTPUTS, SEQUENCE, UNITS, fused, gru, lstm, scanned, zeros
from support import Graph, convert
from support.litert import convert_to_tflite
from tflite_writer.layers import onnx_layer

VOCABULARY = 7


def both_targets(model, *options):
    return convert(model, *options).model, convert_to_tflite(model, *options).content


def agrees(source, converted, **options):
    comparison = compare(source, converted, rounds=0, **options)
    assert comparison, comparison
    assert not any(run.skipped for run in comparison.runs), comparison
    return comparison


def refusal(source, converted, **options):
    with pytest.raises(CompareError) as caught:
        compare(source, converted, rounds=0, **options)
    return str(caught.value)


def layer():
    g = Graph()
    xs = g.input("x", SEQUENCE)
    ys, h, _ = scanned(g, lstm(g), xs, [zeros(g, xs)] * 2)
    g.output("y", ys, OUTPUTS)
    g.output("h", h, ["B", UNITS])
    return g.model()


def tagger(skipped=0, dtype=np.int64):
    """Batch-major tokens, of which `skipped` is padding."""
    g = Graph()
    ids = g.Cast(g.input("tokens", ["B", "T"], dtype), to=TensorProto.INT64)
    ids = g.Transpose(ids, perm=[1, 0])
    xs, cell = g.Gather(g.random(VOCABULARY, INPUTS), ids), gru(g)

    def body(h, x, skip):
        return [g.Where(skip, h, *cell(x, h))]

    [h] = g.scan(body, [zeros(g, xs)], [xs, g.unsqueeze(g.Equal(ids, skipped), 2)])
    g.output("h", h, ["B", UNITS])
    return g.model()


def spoilt(model, change):
    """With `change` added to the largest constant."""
    tensor = max(model.graph.initializer, key=lambda t: np.prod(t.dims))
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(array + np.float32(change), tensor.name))
    return model


def test_runs_each_size_and_times_both():
    comparison = compare(layer(), convert(layer()).model, batch_sizes=[2, 5], lengths=[1, 8])
    assert comparison.ok and comparison.error < 1e-6
    shapes = [run.shapes["x"] for run in comparison.runs]
    assert shapes == [(1, 2, 3), (8, 2, 3), (1, 5, 3), (8, 5, 3)]
    assert all(run.source_seconds > 0 and run.converted_seconds > 0 for run in comparison.runs)
    assert str(comparison).endswith("agree   4 of 4 runs within 1e-05 + 0.0001 of the value")


@pytest.mark.parametrize("change", [1e-3, np.nan])
def test_finds_a_wrong_weight(change):
    comparison = compare(layer(), spoilt(convert(layer()).model, change), rounds=0)
    assert not comparison and comparison.error > 1e-4
    assert "WRONG" in str(comparison) and "the result has" in str(comparison)


def test_tolerance_can_be_given():
    assert agrees(layer(), spoilt(convert(layer()).model, 1e-3), atol=0.1).error > 1e-4


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("skipped", [0, 4])
def test_tokens_are_within_the_vocabulary_and_padded(dtype, skipped):
    for result in both_targets(tagger(skipped, dtype)):
        generated = agrees(tagger(skipped, dtype), result).generated
        assert generated == {"tokens": f"ids below 7, some steps padded with {skipped}"}


def test_padding_finds_a_lost_mask_and_a_broken_promise():
    assert not compare(tagger(), convert(tagger(skipped=-1)).model, rounds=0)
    promised = convert(tagger(), "--assume-right-padded").model
    assert not compare(tagger(), promised, rounds=0)
    agrees(tagger(), promised, padding="right")


@pytest.mark.parametrize("batch, steps", [("B", "T"), ("p", "q"), (None, None), (9, 4), ("B", 4)])
def test_lengths_and_states_fit_a_time_major_sequence(batch, steps):
    """ONNX Runtime refuses a length past the end, and states of another batch."""
    source = onnx_layer("LSTM", batch, steps, parts=["lengths", "states"])
    for result in both_targets(source):
        assert agrees(source, result).generated["lengths"] == "lengths"


def test_source_tells_which_unnamed_axis_is_the_batch():
    g = Graph()
    x, state = g.input("x", [None, None]), g.input("state", [2, None, 1])
    g.output("y", g.Concat(x, g.Gather(state, 0), axis=1), [None, None])
    [run, *_] = agrees(g.model(), g.model(), batch_sizes=[3], lengths=[7]).runs
    assert run.shapes == {"x": (3, 7), "state": (2, 3, 1)}


def test_lengths_differ_from_the_full_length():
    def model(is_used):
        g = Graph()
        xs, lengths = g.input("x", SEQUENCE), g.input("n", ["B"], np.int32)
        g.output("h", fused(g, "GRU", xs, lengths if is_used else None)[1], [1, "B", UNITS])
        return g.model()

    assert not compare(model(True), model(False), rounds=0, batch_sizes=[1])


def test_given_inputs(tmp_path):
    source, x = layer(), np.ones((4, 2, INPUTS))
    np.savez(tmp_path / "x.npz", x=x[:3])
    np.save(tmp_path / "x.npy", x[:2])
    runs = agrees(
        source, source, data=[x, {"x": x[:1]}, tmp_path / "x.npz", tmp_path / "x.npy"]
    ).runs
    assert [run.shapes["x"][0] for run in runs] == [4, 1, 3, 2]
    assert "lack the input x" in refusal(source, source, data={"z": x})
    assert "have z" in refusal(source, source, data={"x": x, "z": x})
    assert "no .npy or .npz" in refusal(source, source, data=tmp_path / "missing.npz")
    assert "do not fit" in refusal(tagger(), tagger(), data=np.full((1, 2), 0.5))


def test_a_source_that_gives_nothing_to_compare_is_no_agreement():
    assert "nothing was compared" in refusal(tagger(), tagger(), data=np.full((1, 2), 99))
    assert "not finite" in refusal(spoilt(layer(), np.nan), spoilt(layer(), np.nan))


def test_a_result_that_fails_where_the_source_runs_is_a_disagreement():
    small = tagger()
    table = next(t for t in small.graph.initializer if t.dims == [VOCABULARY, INPUTS])
    table.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(table)[:2], table.name))
    comparison = compare(tagger(), small, data=np.full((1, 2), 5), rounds=0)
    assert not comparison and "out of data bounds" in comparison.runs[0].failure


def test_renamed_ports_are_never_paired_by_order_alone():
    result = convert(layer(), "--rename-inputs", "a", "--rename-outputs", "b,c").model
    assert "give --outputs the source's names" in refusal(layer(), result)
    assert (
        "the input a is taken to be the source's x" in agrees(layer(), result, outputs="y,h").notes
    )
    assert not compare(layer(), result, outputs="h,y", rounds=0)
    assert "one name for each" in refusal(layer(), result, outputs="y")


def test_cuts_are_found_by_their_names():
    source = tagger()
    made = {node.op_type: node.output[0] for node in source.graph.node}
    embedded = next(node.output[0] for node in source.graph.node if node.op_type == "Gather")
    for result in both_targets(source, "--outputs", embedded):
        assert any("lacks these outputs" in note for note in agrees(source, result).notes)
    agrees(source, convert(source, "--inputs", f"{embedded},{made['Equal']}").model)


def test_channels_first():
    g = Graph()
    g.output("y", g.input("x", ["B", 4, 4, 4]) * g.random(4), ["B", 4, 4, 4])
    result = convert(g.model(), "--inputs-as-nchw", "x", "--outputs-as-nchw", "y").model
    assert not compare(g.model(), result, rounds=0)
    agrees(g.model(), result, inputs_as_nchw="x", outputs_as_nchw="y")


def test_quantised_results_get_a_wider_tolerance_and_say_so():
    source = onnx_layer("LSTM", units=40, width=40)
    half = convert_to_tflite(source, "--quantize", "float16").content
    for result in (*both_targets(source, "--quantize", "int8"), half):
        assert "allowed for" in agrees(source, result).tolerance
        assert not compare(source, result, atol=1e-5, rounds=0)
        assert not compare(spoilt(onnx_layer("LSTM", units=40, width=40), 0.1), result, rounds=0)


def test_stream_is_fed_in_chunks():
    for source in (layer(), tagger(), onnx_layer("GRU", 2, 10, parts=["lengths", "states"])):
        for result in both_targets(source, "--stream"):
            agrees(source, result)
    chunked = convert_to_tflite(layer(), "--stream", "--unroll", "--shape", "x=4,2,3").content
    assert {run.shapes["x"][0] for run in agrees(layer(), chunked).runs} == {12, 32}


def test_stream_that_forgets_its_state_is_found():
    result = convert(layer(), "--stream").model
    for node in result.graph.node:
        node.input[:] = ["state_in_0" if name == "state_in_1" else name for name in node.input]
    assert not compare(layer(), result, rounds=0)


def test_tflite_source_and_its_cut():
    lite = convert_to_tflite(layer(), "--shape", "x=T,2,3")
    for result in both_targets(lite.content):
        agrees(lite.content, result)
    assert not compare(lite.content, spoilt(convert(lite.content).model, 1e-2), rounds=0)
    [op] = (op for op in lite.operators if "LSTM" in lite.name_of(op))
    inner = (
        lite.model.subgraphs[0].tensors[op.outputs[0]].name.decode() or f"tensor_{op.outputs[0]}"
    )
    agrees(lite.content, convert(lite.content, "--outputs", inner).model)


def test_tflite_micro():
    pytest.importorskip("tflite_micro")
    result = convert_to_tflite(
        layer(), "--target", "tflite-micro", "--stream", "--shape=x=1,1,3"
    ).content
    assert agrees(layer(), result, runtime="tflite-micro").converted_runtime == "TFLite Micro"


def test_tokens_that_micro_takes_as_int32():
    pytest.importorskip("tflite_micro")
    options = ("--target", "tflite-micro", "--shape=tokens=2,6")
    agrees(tagger(), convert_to_tflite(tagger(), *options).content, runtime="tflite-micro")
    wrong = convert_to_tflite(tagger(skipped=1), *options).content
    assert not compare(tagger(), wrong, rounds=0, runtime="tflite-micro")


@pytest.mark.parametrize(
    "source, words",
    [
        (b"\x08\x01\x12\x07\x0a\x04root", "a CNTK model cannot be compared"),
        (b"<html>", "not a model"),
        (b"", "not a model"),
        (b"\x08\x08\x3a\xff", "cannot be loaded"),
        ("no/such.onnx", "no/such.onnx: No such file"),
    ],
)
def test_sources_that_cannot_run(source, words):
    assert words in refusal(source, layer())


def test_results_that_cannot_run():
    assert "The source comes first" in refusal(layer(), b"\x89HDF")
    assert "litert does not run ONNX" in refusal(layer(), layer(), runtime="litert")
    with pytest.raises(TypeError, match="not int"):
        compare(3, layer())
    with pytest.raises(ValueError, match="positive"):
        compare(layer(), layer(), lengths=[0])


@pytest.mark.parametrize(
    "module, source, advice",
    [
        ("onnxruntime", layer(), "`pip install onnxruntime`"),
        ("tensorflow", b"node { }", "`pip install tensorflow`"),
        ("ai_edge_litert.interpreter", b"\0\0\0\0TFL3", "`pip install ai-edge-litert`"),
    ],
    ids=["onnx", "tensorflow", "tflite"],
)
def test_missing_framework_is_named(monkeypatch, module, source, advice):
    monkeypatch.setitem(sys.modules, module, None)
    assert advice in refusal(source, layer())


def test_command(tmp_path):
    source = layer()
    source.graph.output[0].name = source.graph.node[-2].output[0] = "y\x1b[2J"
    onnx.save(source, tmp_path / "source.onnx")
    onnx.save(convert(source).model, tmp_path / "right.onnx")
    onnx.save(spoilt(convert(source).model, 0.1), tmp_path / "wrong.onnx")

    def command(*arguments):
        line = [sys.executable, "-m", "cellfuse", "compare", "source.onnx", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    right = command("right.onnx", "--shape", "x=T,2,3", "--lengths", "5,6,7")
    assert right.returncode == 0 and "ok      x[7,2,3]: error" in right.stdout
    wrong = command("wrong.onnx")
    assert wrong.returncode == 1 and "y\\x1b[2J" in wrong.stdout and "DIFFER" in wrong.stdout
    missing = command("missing.onnx")
    assert (missing.returncode, missing.stdout) == (2, "") and "missing.onnx" in missing.stderr
