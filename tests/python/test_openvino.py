"""ONNX results in a second runtime, and the faults of that runtime which docs/onnx.md lists."""

import keras
import pytest

from cellfuse import CompareError, compare
from cells.plain import OUTPUTS, SEQUENCE, gru, lstm, scanned, zeros
from keras_reader.harness import randomize, save
from support import Graph, convert
from tflite_writer.layers import onnx_layer


def in_openvino(source, *options):
    return compare(source, convert(source, *options).model, runtime="openvino", rounds=0)


def assert_agrees(source, *options):
    comparison = in_openvino(source, *options)
    assert comparison and not any(run.skipped for run in comparison.runs), comparison


def test_saved_model(tmp_path):
    """Its masked branch needs fixed sizes, and the other does not."""
    L, x = keras.layers, keras.Input((None, 3), name="x")
    plain = L.Bidirectional(L.GRU(4, return_sequences=True))(L.Conv1D(4, 3, padding="causal")(x))
    plain = L.SimpleRNN(3, activation="relu", go_backwards=True)(plain)
    masked = L.Bidirectional(L.LSTM(4, return_sequences=True, return_state=True))(L.Masking()(x))
    path = save(randomize(keras.Model(x, [plain, *masked])), tmp_path, "savedmodel")
    assert_agrees(path, "--outputs", "output_0")
    assert_agrees(path, "--shape", "x=4,9,3")


@pytest.mark.parametrize("options", [(), ("--stream",)], ids=["whole", "stream"])
def test_cells_from_loops(options):
    g = Graph()
    xs = g.input("x", SEQUENCE)
    hidden = scanned(g, lstm(g), xs, [zeros(g, xs)] * 2)[0]
    g.output("y", scanned(g, gru(g, 5), hidden, [zeros(g, xs)])[0], OUTPUTS)
    assert_agrees(g.model(), *options)


# Each of these is one bare operator, so the fault is OpenVINO's. Once it is mended, its test
# fails, and the documentation and the notes of `compare` can drop it.


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_openvino_ignores_lengths_while_a_size_is_open(kind):
    source = onnx_layer(kind, batch=3, parts=["lengths"])
    comparison = compare(source, source, runtime="openvino", rounds=0)
    assert not comparison and "ignores masks and lengths" in comparison.notes[0]
    assert_agrees(source)
    assert_agrees(source, "--shape", "x=7,3,3")


def test_openvino_ignores_peepholes():
    comparison = in_openvino(onnx_layer("LSTM", parts=["peepholes"]))
    assert not comparison and "ignores an LSTM's peepholes" in comparison.notes[0]


def test_openvino_has_no_hard_sigmoid_in_a_cell():
    parameters = {"activation_alpha": [0.2], "activation_beta": [0.5]}
    with pytest.raises(CompareError, match="activation"):
        in_openvino(onnx_layer("GRU", activations=["HardSigmoid", "Tanh"], **parameters))
