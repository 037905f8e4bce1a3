"""What TensorFlow's converter makes of Keras models."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import assert_close, convert
from tflite_reader.harness import check, floats, run_converted

B, T, I = 2, 6, 5  # noqa: E741


def to_tflite(k, layers, folder, batch=B, steps=T, **settings):
    """The Keras model and its file."""
    k.utils.set_random_seed(0)
    model = k.Sequential([k.Input((steps, I), batch_size=batch), *layers(k.layers)])
    if k is keras:
        model.export(folder, verbose=False, input_signature=[tf.TensorSpec([batch, steps, I])])
    else:
        serve = tf.function(model).get_concrete_function(tf.TensorSpec([batch, steps, I]))
        model.save(folder, signatures=serve)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    for name, value in settings.items():
        setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
    return model, converter.convert()


def masked_input():
    x = floats(B, T, I)
    x[0, :2] = x[1, 3] = 0
    return x


def masked(n):
    return [n.Masking(), n.Bidirectional(n.LSTM(4, return_sequences=True)), n.GRU(3)]


def mixed(n):
    return [
        n.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="relu"),
        n.GRU(7, reset_after=False, return_sequences=True, go_backwards=True),
        n.LayerNormalization(),
        n.SimpleRNN(3),
    ]


@pytest.mark.parametrize(
    ("k", "layers", "batch", "fused"),
    [
        (keras, masked, B, {"LSTM": 1, "GRU": 1}),
        (keras, mixed, 1, {"GRU": 1, "RNN": 1}),
    ],
)
def test_static_loops(k, layers, batch, fused, tmp_path):
    result = check(to_tflite(k, layers, tmp_path, batch)[1], [masked_input()[:batch]])
    assert (result.fused, result.loops) == (fused, 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]},
        {"legalize_custom_tensor_list_ops": True, "allow_custom_ops": True},
    ],
    ids=["flex", "custom"],
)
def test_lists(settings, tmp_path):
    def layers(n):
        return [n.Masking(), n.LSTM(4, return_sequences=True)]

    model, file = to_tflite(
        keras, layers, tmp_path, None, None, _experimental_lower_tensor_list_ops=False, **settings
    )
    assert b"TensorListReserve" in file
    result = convert(file)
    assert (result.fused, result.loops) == ({"LSTM": 1}, 0)
    for x in (masked_input(), floats(3, 2, I)):
        assert_close(run_converted(result, [x]), [model(x).numpy()])


def test_full_integer(tmp_path):
    def layers(n):
        return [n.Conv1D(4, 2, activation="relu"), n.LSTM(8, return_sequences=True), n.Dense(3)]

    samples = [floats(1, T, I) for _ in range(20)]
    _, file = to_tflite(
        tf_keras,
        layers,
        tmp_path,
        1,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x] for x in samples),
        supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS_INT8],
        inference_input_type=tf.int8,
        inference_output_type=tf.int8,
    )
    quiet, loud = np.int8(samples[0] * 30), np.int8(np.sign(samples[1]) * 127)
    check(file, [quiet], [loud], options=["--reset-state"], atol=2)
    plain = ["--reset-state", "--drop-cell-clip", "--dequantize"]
    assert check(file, [quiet], options=plain, atol=4).fused == {"LSTM": 1}
