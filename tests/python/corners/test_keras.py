"""Numerical corners, against Keras 2 and 3."""

import functools
import importlib

import numpy as np
import pytest
import tensorflow as tf

from corners.harness import check_targets, normal, poisoned
from keras_reader.harness import predict, randomize, save
from support import assert_close, convert
from support.litert import expect_tflite_refusal

NAMES = ["x", "mask", "h", "c"]
FUSED = {"LSTM": 3, "GRU": 1, "RNN": 1}


def every_cell(keras, size, steps=None, batch=None):
    """Each kind of layer under a mask and from a given state. Inputs and units are `size` wide."""
    shapes = [(batch, steps, size), (batch, steps), (batch, size), (batch, size)]
    x, mask, h, c = inputs = [
        keras.Input(batch_shape=shape, name=name, dtype="bool" if "mask" in name else "float32")
        for name, shape in zip(NAMES, shapes, strict=True)
    ]
    L, common = keras.layers, {"return_sequences": True, "return_state": True}
    # It does nothing in inference, and spares Keras 2 the slow tracing of a twin for cuDNN.
    common["recurrent_dropout"] = 0.1
    first = L.LSTM(size, **common)(x, mask=mask, initial_state=[h, c])
    both = L.Bidirectional(L.LSTM(size, **common))(x, mask=mask, initial_state=[h, c, c, h])
    gru = L.GRU(size, go_backwards=True, **common)(x, mask=mask, initial_state=h)
    rnn = L.SimpleRNN(size, **common)(first[0], mask=mask, initial_state=c)
    return randomize(keras.Model(inputs, [*first, *both, *gru, *rnn]))


def inputs_of(batch, steps, size, seed=0):
    """The first row has padding at both ends, and the last of several no step at all."""
    mask = np.random.default_rng(seed).random((batch, steps)) < 0.7
    mask[0] = True
    if steps > 2:
        mask[0, [0, -1]] = False
    if batch > 1:
        mask[-1] = False
    states = [normal(batch, size, seed=seed + n) for n in (1, 2)]
    return [normal(batch, steps, size, seed=seed), mask, *states]


def cases_of(model, *input_lists):
    return [(inputs, predict(model, inputs)) for inputs in input_lists]


@pytest.mark.parametrize(
    "keras, batch, steps, size",
    [("keras", 4, 4, 4), ("tf_keras", 1, 1, 1), ("keras", 3, 5, 1), ("tf_keras", 3, 1, 3)],
    indirect=["keras"],
)
def test_sizes_that_are_equal_or_one_and_rows_of_no_step(keras, tmp_path, batch, steps, size):
    model = every_cell(keras, size, steps, batch)
    inputs = inputs_of(batch, steps, size)
    empty = [inputs[0], np.zeros_like(inputs[1]), *inputs[2:]]
    cases = cases_of(model, inputs, empty)
    check_targets(save(model, tmp_path, "h5"), NAMES, *cases, fused=FUSED)


@functools.cache
def open_model(keras):
    return every_cell(keras, 3)


def test_nan_and_infinity_in_padded_steps(keras, tmp_path):
    model, (x, mask, *states) = open_model(keras), inputs_of(4, 7, 3)
    [case] = cases_of(model, [poisoned(x, mask), mask, *states])
    assert all(np.isfinite(output).all() for output in case[1])
    check_targets(save(model, tmp_path, "h5"), NAMES, case, fused=FUSED)


def test_saturated_gates(tmp_path):
    """The biases hold each gate open or shut, and a cell state grows far past any usual clip."""
    model, rng = every_cell(importlib.import_module("tf_keras"), 4), np.random.default_rng(0)
    for weight in model.weights:
        if "bias" in weight.name:
            bias = rng.choice([-100.0, -20.0, 20.0, 100.0], weight.shape)
            bias[..., ::4] = 20
            weight.assign(bias)
    x, *rest = inputs_of(3, 24, 4)
    cases = cases_of(model, [x, *rest], [np.sign(x) * 1e6, *rest])
    assert np.abs(cases[0][1][2]).max() > 15
    check_targets(save(model, tmp_path, "h5"), NAMES, *cases, fused=FUSED)


def test_ten_thousand_steps(tmp_path):
    model, inputs = open_model(importlib.import_module("keras")), inputs_of(3, 10_000, 3)
    wanted = [output.numpy() for output in tf.function(model, autograph=False)(inputs)]
    check_targets(save(model, tmp_path, "h5"), NAMES, (inputs, wanted), fused=FUSED)


def test_shared_weights(tmp_path):
    """One layer on two inputs, on its own output, and on its input in reverse."""
    keras = importlib.import_module("keras")
    a, b = (keras.Input((None, 3), name=name) for name in "ab")
    lstm, gru = (kind(3, return_sequences=True) for kind in (keras.layers.LSTM, keras.layers.GRU))
    outputs = keras.layers.Concatenate()([lstm(a), lstm(lstm(b)), gru(a), gru(a[:, ::-1])])
    model = randomize(keras.Model([a, b], outputs))
    [case] = cases_of(model, [normal(2, 5, 3, seed=seed) for seed in (1, 2)])
    for kind in ("h5", "keras", "savedmodel"):
        check_targets(save(model, tmp_path, kind), "ab", case, fused={"LSTM": 3, "GRU": 2})


def typed_model(keras, dtype):
    x = keras.Input((None, 3), name="x", dtype=dtype)
    common = {"dtype": dtype, "recurrent_dropout": 0.1}
    y = keras.layers.LSTM(4, return_sequences=True, **common)(x)
    return randomize(keras.Model(x, keras.layers.GRU(2, **common)(y)))


def test_float16(keras, tmp_path):
    model = typed_model(keras, "float16")
    [case] = cases_of(model, [normal(2, 6, 3).astype(np.float16)])
    # Keras rounds after each operation, and the fused operators only at the end: 4 steps below 1.
    check_targets(save(model, tmp_path, "h5"), "x", case, fused={"LSTM": 1, "GRU": 1}, atol=2**-9)


def test_float64_stays_a_loop_of_full_precision(keras, tmp_path):
    model, x = typed_model(keras, "float64"), np.random.default_rng(0).standard_normal((2, 6, 3))
    path = save(model, tmp_path, "h5")
    result = convert(path)
    assert (result.fused, set(result.reasons)) == ({}, {"precision"})
    assert_close(result.run({"x": x}), predict(model, [x]), atol=1e-12, rtol=0)
    assert "64" in expect_tflite_refusal(path, "unsupported-operator")
