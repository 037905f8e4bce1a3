"""`compare` calls a source that keeps state several times in a row."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import cellfuse
from cellfuse import compare
from comparison.test_blind_spots import forgetful
from comparison.test_onnx import agrees, both_targets
from keras_reader.harness import randomize, save
from support import convert, evaluate
from support.litert import convert_to_tflite
from tensorflow_reader.harness import new_graph, new_session, v1
from tflite_reader.test_recurrent import lstm


def check(source, path=None):
    """Kept and reset state each pass as what they are, and fail as the other."""
    kept, reset = (both_targets(path or source, *options) for options in ([], ["--reset-state"]))
    for result in kept:
        assert "calls in a row" in agrees(source, result, lengths=[3, 4]).notes[-1]
        assert not compare(source, result, reset_state=True, lengths=[3], rounds=0)
    for result in reset:
        agrees(source, result, reset_state=True, lengths=[3])
        comparison = compare(source, result, lengths=[3], rounds=0)
        assert not comparison and "in call 2" in str(comparison)
        assert "--reset-state" in comparison.notes[-1]
    assert not compare(source, forgetful(kept[0]), lengths=[3], rounds=0)


def test_keras_layer_that_cannot_be_cut_into_chunks(keras, tmp_path):
    x = keras.Input(batch_shape=(2, None, 3), name="x")
    layer = keras.layers.SimpleRNN(4, stateful=True, go_backwards=True, return_sequences=True)
    model = randomize(keras.Model(x, layer(x)))
    path = save(model, tmp_path, "h5")
    model(np.ones((2, 5, 3), np.float32))
    before = layer.states[0].numpy()
    check(model, path)
    assert before.any() and np.array_equal(layer.states[0].numpy(), before)


@pytest.mark.parametrize("steps", [None, 4])
def test_stream_of_a_stateful_model_carries_its_other_layers_on(keras, steps, tmp_path):
    x = keras.Input(batch_shape=(1, steps, 3), name="x")
    y = keras.layers.Conv1D(2, 3, padding="causal")(x)
    y = keras.layers.SimpleRNN(4, stateful=True, return_sequences=True)(y)
    model = randomize(keras.Model(x, y))
    path = save(model, tmp_path, "h5")
    micro = convert_to_tflite(path, "--stream", "--target=tflite-micro", "--shape=x=1,4,3").content
    agrees(model, micro, runtime="tflite-micro", lengths=[8])
    agrees(model, convert(path, "--stream").model, lengths=[8])


def test_live_layer_with_a_variable_of_its_own(keras):
    class Total(keras.layers.Layer):
        def build(self, _):
            self.total = self.add_weight(name="total", shape=(1, 3), trainable=False)

        def call(self, x):
            self.total.assign(self.total + x)
            return self.total + 0

    x = keras.Input(batch_shape=(1, 3), name="x")
    model = keras.Model(x, Total()(x))
    before = model.get_weights()
    assert "calls in a row" in agrees(model, cellfuse.convert(model)).notes[-1]
    np.testing.assert_array_equal(model.get_weights(), before)


class Late(tf.Module):
    """Its state first shows after `delay` calls."""

    def __init__(self, delay):
        self.delay, self.calls = delay, tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")], autograph=False)
    def __call__(self, x):
        return x + tf.cast(self.calls.assign_add(1) > self.delay, tf.float32)


def test_saved_model_whose_state_shows_late(tmp_path):
    for delay in (3, 100):
        tf.saved_model.save(Late(delay), tmp_path / str(delay))
    soon, never = tmp_path / "3", tmp_path / "100"
    result = convert(soon).model
    agrees(soon, result, batch_sizes=[2])
    wrong = compare(soon, forgetful(result), data=np.ones((1, 3)), rounds=0)
    assert not wrong and "in call 4" in str(wrong)
    assert "kept state is not tested" in agrees(never, convert(never).model).notes[-1]


def test_checkpoint(tmp_path):
    with new_graph() as graph:
        x = v1.placeholder(tf.float32, [1, None], "x")
        level = v1.Variable([[0.5]], use_resource=False)
        tf.multiply(x, v1.assign_add(level, tf.reduce_mean(x, 1, keepdims=True)), "y")
        with new_session(graph) as session:
            session.run(v1.global_variables_initializer())
            check(v1.train.Saver().save(session, str(tmp_path / "model.ckpt")))


def test_variable_tensors():
    check(lstm()[0].bytes())


def test_traced_model_starts_from_zeros_and_keeps_its_own_state(keras):
    x = keras.Input(batch_shape=(1, 4, 3), name="x")
    layer = keras.layers.LSTM(3, stateful=True)
    model = keras.Model(x, layer(keras.layers.Lambda(lambda v: v * 2)(x)))
    steps = np.ones((1, 4, 3), np.float32)
    first = np.asarray(model(steps))
    held = [state.numpy() for state in layer.states]
    result = cellfuse.convert(model)
    np.testing.assert_array_equal([state.numpy() for state in layer.states], held)
    zeros = {f"state_in_{at}": np.zeros((1, 3), np.float32) for at in range(2)}
    got = evaluate(onnx.load_from_string(result.data), {"x": steps} | zeros)[0]
    np.testing.assert_allclose(got, first, atol=1e-5)
    agrees(model, result)
