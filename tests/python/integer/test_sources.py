"""A source that computes with integers keeps its operators, and so gives the same integers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from integer.harness import MICRO, calibrated, float_operators, normal, runtimes_of
from integer.models import of_x, recurrent
from support.litert import Lite, convert_to_tflite, expect_tflite_refusal, invoke, schema
from support.tflite_model import run_litert
from tflite_reader.test_integers import B, I, T, integer_lstm, levels

SAMPLES = normal(8, 1, 6, 4)


def assert_equal(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def plain(result):
    return result.interpreter("BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@pytest.fixture(scope="module")
def from_tensorflow():
    keras.utils.set_random_seed(0)
    x = keras.Input((6, 4), batch_size=1, name="x")
    y = keras.layers.Conv1D(5, 3, strides=2, padding="same", activation="relu")(x)
    y = keras.layers.Dense(3, activation="softmax")(keras.layers.GRU(4, unroll=True)(y))
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, y))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in SAMPLES)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


@pytest.mark.parametrize("target", [(), MICRO], ids=["litert", "micro"])
def test_tensorflows_model(from_tensorflow, target):
    result = convert_to_tflite(from_tensorflow, "--strict", "--rename-inputs", "sound", *target)
    source, x = Lite(from_tensorflow, {}, "", ""), levels(1, 6, 4)
    assert result.ops == source.ops and not result.warnings
    # From a zero state, the first step does not read its reset gate. TensorFlow's converter may
    # leave the one SPLIT with that unread result in float, behind a DEQUANTIZE.
    assert float_operators(result) == float_operators(source) <= {"SPLIT"}
    assert source.ops["DEQUANTIZE"] <= 1
    assert_equal(invoke(plain(result), [x]), run_litert(from_tensorflow, [x]))
    port, own = result.report["integer"]["ports"][0], plain(source).get_input_details()[0]
    assert (port["name"], port["scale"], port["zero_point"]) == ("sound", *own["quantization"])
    assert list(plain(result).get_signature_list()["serving_default"]["inputs"]) == ["sound"]
    (layer,) = result.report["layers"]
    assert (layer["kind"], layer["fused"]) == ("GRU", False)
    if target:
        (got,) = next(runtimes_of(result))([x])
        assert np.abs(got.astype(int) - run_litert(from_tensorflow, [x])[0]).max() <= 4
        result.check_arena()


@pytest.mark.parametrize("form", [{}, {"projection": True}, {"norm": True}], ids=str)
def test_an_lstm_keeps_its_state_unless_that_is_reset(form):
    model, x = integer_lstm(**form), levels(B, T, I)
    source = plain(Lite(model, {}, "", ""))
    first, second = invoke(source, [x]), invoke(source, [x])
    kept = plain(convert_to_tflite(model))
    assert_equal([*invoke(kept, [x]), *invoke(kept, [x])], [*first, *second])
    result = convert_to_tflite(model, "--reset-state", "--require-fused")
    reset = plain(result)
    assert_equal([*invoke(reset, [x]), *invoke(reset, [x])], [*first, *first])
    assert np.any(first[0] != second[0]) and not result.report["states"]


def test_our_own_loops_and_variables(tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input((6, 4), batch_size=1, name="x")
    model = keras.Model(x, keras.layers.GRU(4, stateful=True, return_sequences=True)(x))
    model.save(tmp_path / "model.keras")
    source = calibrated(tmp_path / "model.keras", {"x": SAMPLES}, *MICRO)
    result = convert_to_tflite(source.content, *MICRO)
    assert result.ops == source.ops and result.arena == source.arena
    before, after = next(runtimes_of(source)), next(runtimes_of(result))
    for sample in SAMPLES:
        assert_equal(after([sample]), before([sample]))


def test_an_open_size_takes_a_number():
    model = of_x(lambda g, x: recurrent(g, x, "GRU", 4, 3), ["T", 1, 4])
    source, x = calibrated(model, {"x": normal(8, 6, 1, 4)}), normal(9, 1, 4)
    result = convert_to_tflite(source.content, "--shape", "x=9,1,4")
    assert result.report["inputs"][0]["shape"] == [9, 1, 4]
    assert_equal(invoke(plain(result), [x]), invoke(plain(source), [x]))


def test_a_cut(from_tensorflow):
    source, x = Lite(from_tensorflow, {}, "", ""), levels(1, 6, 4)
    codes = [code.builtinCode for code in source.model.operatorCodes]
    (op,) = (
        op for op in source.operators if codes[op.opcodeIndex] == schema.BuiltinOperator.CONV_2D
    )
    middle = source.model.subgraphs[0].tensors[op.outputs[0]].name.decode()
    front = convert_to_tflite(from_tensorflow, "--outputs", middle)
    back = convert_to_tflite(from_tensorflow, "--inputs", middle)
    assert not front.ops["SOFTMAX"] and not back.ops["CONV_2D"]
    assert_equal(invoke(plain(back), invoke(plain(front), [x])), run_litert(from_tensorflow, [x]))


def test_what_micro_lacks_is_refused():
    said = expect_tflite_refusal(integer_lstm(projection=True), "unsupported-feature", *MICRO)
    assert "has no UNIDIRECTIONAL_SEQUENCE_LSTM of this kind" in said
    model = of_x(lambda g, x: x @ g.random(4, 3), [6, 4])
    for_litert = calibrated(model, {"x": SAMPLES[:, 0]}, bits=16).content
    assert "with a bias of 32" in expect_tflite_refusal(for_litert, "unsupported-feature", *MICRO)


def test_stopping_after_a_patch(from_tensorflow, tmp_path):
    expect_tflite_refusal(from_tensorflow, "stopped", "--dump-ir", tmp_path, "--stop-after", "1")
    assert list(tmp_path.glob("*-stopped.cfir"))
