"""`--target tflite-micro`, run in TFLite Micro itself."""

import importlib

import numpy as np
import pytest

from keras_reader.harness import model_of, predict, random_inputs, randomize, save
from support import Graph, assert_close
from support.litert import convert_to_tflite, expect_tflite_refusal
from tflite_writer.layers import cases_of, onnx_layer

MICRO = ("--target", "tflite-micro")
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "parts", "reason"),
    [
        ("LSTM", (), None),
        ("LSTM", ("states",), None),
        ("LSTM", ("learned states",), None),
        ("LSTM", ("peepholes",), "no-fused-operator"),
        ("LSTM", ("lengths", "states"), "mask"),
        ("RNN", (), "no-fused-operator"),
        ("GRU", ("states",), "no-fused-operator"),
    ],
)
def test_layer(kind, parts, reason, direction, batch):
    model = onnx_layer(kind, batch=batch, steps=6, parts=parts, direction=direction)
    result = convert_to_tflite(model, *MICRO)
    assert set(result.reasons) == ({reason} if reason else set())
    assert result.fused == ({} if reason else {LSTM: 1 + (direction == "bidirectional")})
    result.check_on_micro(*cases_of(model, lengths=[6, 6]))
    result.check(*cases_of(model, lengths=[6]))


def test_unrolled_steps_are_joined_ten_at_a_time():
    model = onnx_layer("GRU", steps=25)
    convert_to_tflite(model, *MICRO, "--unroll").check_on_micro(*cases_of(model, lengths=[25]))


def spotter(L, x):
    x = L.MaxPooling1D()(L.Conv1D(6, 3, activation="relu")(x))
    x = L.LSTM(5, return_sequences=True)(L.BatchNormalization()(x))
    return L.Dense(3, activation="softmax")(L.GRU(4)(x))


def tagger(L, x):
    x = L.Masking()(x)
    return L.Dense(2, activation="gelu")(L.LSTM(5, return_sequences=True)(x))


def classifier(L, x):
    x = L.LayerNormalization()(L.Bidirectional(L.LSTM(5, return_sequences=True))(x))
    return L.Dense(1, activation="sigmoid")(L.GlobalAveragePooling1D()(x))


@pytest.mark.parametrize("build", [spotter, tagger, classifier])
def test_keras_model_with_an_open_batch(build, tmp_path):
    model = randomize(model_of(importlib.import_module("keras"), build, (12, 4)))
    result = convert_to_tflite(save(model, tmp_path, "keras"), *MICRO)
    assert result.warnings == ["batch-assumed"]
    inputs = random_inputs(model, batch=1)
    inputs[0][0, [0, 5, 6]] = 0
    result.check_on_micro((inputs, predict(model, inputs)))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("chunk", [1, 3])
def test_stream_in_chunks_of_the_given_length(kind, chunk):
    from tflite_micro import runtime

    model = onnx_layer(kind, batch=1)
    result = convert_to_tflite(model, *MICRO, "--stream", "--shape", f"x={chunk},1,3")
    [([x], [y, *_])] = cases_of(model, lengths=[6])
    interpreter = runtime.Interpreter.from_bytes(result.content, arena_size=1 << 20)
    states = [np.zeros(port["shape"], np.float32) for port in result.report["inputs"][1:]]
    for first in range(0, 6, chunk):
        for index, value in enumerate([x[first : first + chunk], *states]):
            interpreter.set_input(value, index)
        interpreter.invoke()
        outputs = [interpreter.get_output(i).copy() for i in range(len(result.report["outputs"]))]
        assert_close(outputs[0], y[first : first + chunk])
        states = outputs[-len(states) :]


def test_open_length_is_refused():
    assert "--shape x=" in expect_tflite_refusal(onnx_layer("LSTM"), "unsupported-feature", *MICRO)


def test_missing_kernel_names_the_layer():
    g = Graph()
    values, _ = g.op("TopK", g.input("x", [2, 5]), [2], outputs=2, name="best")
    g.output("y", values, [2, 2])
    message = expect_tflite_refusal(g.model(), "unsupported-operator", *MICRO)
    assert "best" in message
    assert "TFLite Micro has no TOPK_V2" in message


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_quantized_weights_are_refused(kind):
    model = onnx_layer("LSTM", steps=4)
    assert kind in expect_tflite_refusal(model, "usage", *MICRO, "--quantize", kind, status=2)
