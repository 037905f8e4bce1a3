"""Models in memory, against Keras's own outputs."""

import numpy as np
import onnx
import pytest

import cellfuse
from support import assert_close, session


def sequences(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def check(result, inputs, expected):
    """Feeds `inputs` in the result's order."""
    assert result.report.layers and result.report.all_fused
    feeds = {port.name: x for port, x in zip(result.report.inputs, inputs, strict=True)}
    outputs = session(onnx.load_from_string(result.data)).run(None, feeds)
    for got, want in zip(outputs, expected, strict=True):
        assert_close(got, np.asarray(want), "output")


def names(ports):
    return [port.name for port in ports]


def test_built_in_layers_need_no_trace(keras):
    layers = [keras.layers.Masking(), keras.layers.GRU(4, name="gru")]
    model = keras.Sequential([keras.Input((None, 3), name="x"), *layers], name="tagger")
    result = cellfuse.convert(model)
    assert str(result).startswith("model   <Keras model tagger> (keras)")
    x = sequences(2, 5, 3)
    x[0, :2] = 0
    check(result, [x], [model(x)])


def test_a_custom_layer_keeps_the_names_and_their_order(keras):
    class Dense(keras.layers.Layer):  # Not Keras's, whatever its name says.
        def call(self, x):
            return x * 3.0

    z, a = keras.Input((None, 3), name="z"), keras.Input((4,), name="a")
    outputs, state = keras.layers.GRU(4, return_sequences=True, return_state=True, name="gru")(
        z, initial_state=a
    )
    scaled = Dense(name="scaled")(keras.layers.Dropout(0.5)(outputs))
    model = keras.Model([z, a], [scaled, outputs, state])
    result = cellfuse.convert(model)
    assert result.report.source_format == "tensorflow-savedmodel"
    assert names(result.report.inputs) == ["z", "a"]
    assert names(result.report.outputs) == ["scaled", "gru", "gru_1"]
    inputs = [sequences(2, 5, 3), sequences(2, 4)]
    check(result, inputs, model(inputs))


def test_a_lambda_is_traced_after_the_reader_refuses_it(keras):
    layers = [keras.layers.Lambda(lambda x: x * x), keras.layers.SimpleRNN(4)]
    model = keras.Sequential([keras.Input((None, 3)), *layers])
    x = sequences(3, 6, 3)
    check(cellfuse.convert(model), [x], [model(x)])


def subclassed(keras, embedding=False):
    class Tagger(keras.Model):
        def __init__(self):
            super().__init__()
            self.first = keras.layers.Embedding(9, 3) if embedding else keras.layers.Dense(3)
            self.lstm = keras.layers.LSTM(4)

        def call(self, x):
            return {"tags": self.lstm(self.first(x))}

    return Tagger()


def test_a_subclassed_model_takes_what_it_was_called_with(keras):
    model = subclassed(keras)
    model(sequences(2, 5, 3))
    result = cellfuse.convert(model)
    assert names(result.report.outputs) == ["tags"]
    x = sequences(4, 5, 3)
    check(result, [x], [model(x)["tags"]])


def test_an_input_signature_gives_types_and_open_lengths(keras):
    import tensorflow as tf

    model = subclassed(keras, embedding=True)
    with pytest.raises(cellfuse.ConversionError, match="the model is not built"):
        cellfuse.convert(model)
    x = np.arange(8, dtype=np.int32).reshape(2, 4)
    model(x[:, :2])
    result = cellfuse.convert(model, input_signature=[tf.TensorSpec([None, None], "int32", "ids")])
    assert names(result.report.inputs) == ["ids"]
    check(result, [x], [model(x)["tags"]])


def test_a_layer_is_no_model(keras):
    with pytest.raises(TypeError, match=r"wrap it in a keras\.Model"):
        cellfuse.convert(keras.layers.LSTM(3))
