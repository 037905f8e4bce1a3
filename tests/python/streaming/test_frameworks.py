"""Streamed Keras and TensorFlow models, against the frameworks themselves."""

import importlib

import numpy as np
import pytest
import tensorflow as tf

from keras_reader.harness import model_of, predict, random_inputs, randomize, save
from streaming.harness import Stream, check_chunks
from support import assert_close, convert, expect_refusal
from support.litert import convert_to_tflite


def check(model, folder, axes_out, files=("h5", "savedmodel"), batch=4):
    arrays = random_inputs(randomize(model), batch, 9)
    wanted = predict(model, arrays)
    for layer in model.layers:
        if getattr(layer, "stateful", False):
            layer.reset_states()
    for kind in files:
        result = convert(save(model, folder, kind), "--stream")
        assert not result.report["warnings"]
        check_chunks(result, arrays, wanted, batch=batch, axes_in=[1], axes_out=axes_out)
    return result


def test_masked_layers(keras, tmp_path):
    def build(layers, x):
        y = layers.LSTM(5, return_sequences=True)(layers.Embedding(7, 3, mask_zero=True)(x))
        return [layers.Dense(2)(y), layers.GRU(4)(y)]

    result = check(model_of(keras, build, (None,), dtype="int32"), tmp_path, [1, None])
    assert (result.fused, result.loops) == ({"LSTM": 1, "GRU": 1}, 0)


def test_masked_layers_that_are_unrolled(keras, tmp_path):
    def build(layers, x):
        x = layers.LSTM(5, return_sequences=True, unroll=True)(layers.Masking()(x))
        return layers.GRU(4, return_sequences=True, unroll=True)(x)

    result = check(model_of(keras, build, (9, 3)), tmp_path, [1], files=["savedmodel"])
    assert result.fused == {"LSTM": 1, "GRU": 1}


def test_causal_convolutions(keras, tmp_path):
    def build(layers, x):
        x = layers.Conv1D(4, 3, padding="causal", activation="relu")(x)
        x = layers.BatchNormalization()(
            x + layers.Conv1D(4, 2, padding="causal", dilation_rate=4)(x)
        )
        y = layers.LayerNormalization()(layers.GRU(5, return_sequences=True)(x))
        return layers.Dense(2, activation="softmax")(y)

    check(model_of(keras, build, (None, 3)), tmp_path, [1])


def test_a_cell_that_stays_a_loop(keras, tmp_path):
    model = model_of(keras, lambda layers, x: layers.ConvLSTM1D(2, 3)(x), (None, 5, 2))
    assert check(model, tmp_path, [None]).loops == 1


def stateful(keras, steps, head=lambda layers, y: y):
    x = keras.Input(batch_shape=(2, steps, 3), name="x")
    y = keras.layers.LSTM(5, return_sequences=True, stateful=True)(x)
    y = keras.layers.GRU(4, return_sequences=True, stateful=True)(y)
    return keras.Model(x, head(keras.layers, y))


def test_stateful_layers_take_any_length(keras, tmp_path):
    result = check(stateful(keras, 9), tmp_path, [1], batch=2)
    assert result.fused == {"LSTM": 1, "GRU": 1}
    assert len(result.report["inputs"]) == 4


def test_stateful_layers_of_one_step_take_any_length(keras, tmp_path):
    model = randomize(stateful(keras, 1))
    path = save(model, tmp_path, "h5")
    results = [convert(path, "--stream"), convert_to_tflite(path, "--stream")]
    # A SavedModel has the one step built into its loops.
    stream = Stream(convert(save(model, tmp_path, "savedmodel"), "--stream"), 2)
    x = np.random.default_rng(0).standard_normal((2, 5, 3), np.float32)
    wanted = np.concatenate([model(step) for step in np.split(x, 5, 1)], 1)
    assert_close(np.concatenate([stream(step)[0] for step in np.split(x, 5, 1)], 1), wanted)
    for result in results:
        check_chunks(result, [x], [wanted], batch=2, axes_in=[1], axes_out=[1])


def test_a_stateful_model_that_looks_ahead(keras, tmp_path):
    model = stateful(keras, 4, lambda layers, y: layers.Softmax(1, name="over_time")(y))
    expect_refusal(save(model, tmp_path, "h5"), "looks-ahead", "--stream", mentions="over_time")


def test_a_bidirectional_layer_is_named(keras, tmp_path):
    def build(layers, x):
        return layers.Bidirectional(layers.GRU(2), name="both_ways")(x)

    path = save(model_of(keras, build, (None, 3)), tmp_path, "h5")
    expect_refusal(path, "looks-ahead", "--stream", mentions="both_ways")


class Variables(tf.Module):
    def __init__(self):
        self.window = tf.Variable(np.full((3, 2), 0.5, np.float32))
        self.calls = tf.Variable(5)
        self.peak = tf.Variable([0.0, 0.0])
        self.hidden = tf.Variable([1.0, -1.0])
        self.is_odd = tf.Variable(True)
        self.scratch = tf.Variable([0.0, 0.0])

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def __call__(self, x):
        self.scratch.assign(x * 2)
        before = self.peak + self.scratch
        self.window.assign(tf.concat([self.window[1:], x[None]], 0))
        self.calls.assign_add(1)
        self.is_odd.assign(~self.is_odd)
        if self.is_odd:
            self.peak.assign(self.hidden)
        for _ in tf.range(self.calls % 3):
            self.hidden.assign(tf.tanh(self.hidden + x))
        return tf.reduce_sum(self.window, 0) / tf.cast(self.calls, tf.float32) + before


def test_variables(tmp_path):
    module = Variables()
    tf.saved_model.save(module, tmp_path)
    lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    streams = [
        Stream(converter(source, "--stream", "--rename-inputs", "frame"), 1)
        for source in (tmp_path, lite)
        for converter in (convert, convert_to_tflite)
    ]
    for frame in np.random.default_rng(0).standard_normal((8, 2), np.float32):
        wanted = [module(frame).numpy()]
        for stream in streams:
            assert_close(stream(frame), wanted)


class Smoother(tf.Module):
    def __init__(self):
        self.level = tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([4, 2], name="x")])
    def __call__(self, x):
        self.level.assign(0.5 * self.level + tf.reduce_mean(x))
        return tf.scan(lambda h, step: tf.sin(h + step), x, tf.zeros(2)) * self.level


def test_a_variable_that_changes_once_a_call(tmp_path):
    module = Smoother()
    tf.saved_model.save(module, tmp_path)
    result = convert(tmp_path, "--stream")
    assert [warning["code"] for warning in result.report["warnings"]] == ["looks-ahead"]
    assert result.report["inputs"][0]["shape"] == [4, 2]
    stream = Stream(result, 1)
    for chunk in np.random.default_rng(0).standard_normal((3, 4, 2), np.float32):
        assert_close(stream(chunk), [module(chunk).numpy()])
    lite = Stream(convert_to_tflite(tmp_path, "--stream"), 1, strict=False)
    lite(chunk)
    with pytest.raises(RuntimeError):
        lite(chunk[:2])


def test_the_state_of_a_fused_tflite_layer(tmp_path):
    keras = importlib.import_module("tf_keras")
    x = keras.Input(batch_shape=(2, 9, 3))
    model = randomize(keras.Model(x, keras.layers.LSTM(4, return_sequences=True)(x)))
    arrays = random_inputs(model)
    lite = convert_to_tflite(save(model, tmp_path, "h5"))
    assert lite.fused
    for converter in (convert, convert_to_tflite):
        result = converter(lite.content, "--stream")
        assert result.fused
        check_chunks(result, arrays, predict(model, arrays), batch=2, axes_in=[1], axes_out=[1])


@pytest.mark.parametrize("target", ["tflite", "tflite-micro"])
def test_two_inputs_with_an_open_batch_fuse_in_tflite(keras, target, tmp_path):
    x, y = (keras.Input((1 if target == "tflite-micro" else None, 3), name=name) for name in "xy")
    layer = keras.layers.LSTM(4, return_sequences=True)
    model = randomize(keras.Model([x, y], layer(keras.layers.Add()([x, y]))))
    result = convert_to_tflite(save(model, tmp_path, "h5"), "--stream", "--target", target)
    assert result.fused == {"UNIDIRECTIONAL_SEQUENCE_LSTM": 1}
    arrays = random_inputs(model, 1, 1)
    assert_close(Stream(result, 1)(*arrays), predict(model, arrays))
