"""LSTMs that normalise their gates or clip their cell state, however they are written."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from keras_reader.harness import randomize
from support import Graph, convert
from support.litert import convert_to_tflite
from tflite_writer.layers import cases_of

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
STEPS, BATCH, INPUTS, UNITS = 4, 2, 3, 10


def mean(g, z):
    return g.reduce("ReduceMean", z, -1, keepdims=1)


def operator(g, z, scale, bias):
    return g.LayerNormalization(z, scale, bias, epsilon=1e-3)


def centred(g, z, scale, bias):
    d = z - mean(g, z)
    return d / g.Sqrt(mean(g, g.Pow(d, 2.0)) + 1e-2) * scale + bias


def moments(g, z, scale, bias):
    m = mean(g, z)
    factor = g.Reciprocal(g.Sqrt(mean(g, z * z) - m * m + 1e-2)) * scale
    return z * factor + (bias - m * factor)


def unbiased(g, z, scale, bias):
    d = z - g.reduce("ReduceSum", z, -1, keepdims=1) / float(UNITS)
    variance = g.reduce("ReduceSum", d * d, -1, keepdims=1) / (UNITS - 1.0)
    return d * g.Pow(variance + 1e-12, -0.5) * scale + bias


def epsilon_outside_the_root(g, z, scale, bias):
    d = z - mean(g, z)
    return d / (g.Sqrt(mean(g, d * d)) + 1e-2) * scale + bias


def root_mean_square(g, z, scale, bias):
    return z / g.Sqrt(mean(g, z * z) + 1e-2) * scale + bias


def plain(g, z, scale, bias):
    return z + bias


def layer(norms, parts=(), unrolled=False):
    """`norms` has one function for each of the gates i, f, n and o."""
    g = Graph()
    w, r = g.random(INPUTS, 4 * UNITS, scale=1.0), g.random(UNITS, 4 * UNITS)
    inner = g.random(4 * UNITS)
    weights = [(g.random(UNITS, scale=1.0), g.random(UNITS), g.random(UNITS)) for _ in norms]

    def step(h, c, x):
        both = x @ w + h @ r
        sums = g.split(both + inner if "inner bias" in parts else both, [UNITS] * 4, 1)

        def gate(index, seen=None):
            scale, bias, peephole = weights[index]
            peeps = seen is not None and "peepholes" in parts
            return norms[index](
                g, sums[index] + seen * peephole if peeps else sums[index], scale, bias
            )

        forget = g.Sigmoid(gate(1, c))
        take = 1.0 - forget if "coupled" in parts else g.Sigmoid(gate(0, c))
        c = forget * c + take * g.Tanh(gate(2))
        c = g.clip(c, -0.4, 0.4) if "clip" in parts else c
        h = g.Sigmoid(gate(3, c)) * g.Tanh(c)
        return h, c, h

    xs = g.input("x", [STEPS, BATCH, INPUTS])
    h, c = (g.input(name, [BATCH, UNITS]) for name in ("h0", "c0"))
    if unrolled:
        for t in range(STEPS):
            h, c, _ = step(h, c, g.Gather(xs, np.int64(t)))
    else:
        h, c, _ = g.scan(step, [h, c], [xs])
    g.output("h", h, [BATCH, UNITS])
    g.output("c", c, [BATCH, UNITS])
    return g.model()


def checked(model):
    result = convert_to_tflite(model)
    result.check(*cases_of(model))
    return result


forms = pytest.mark.parametrize("unrolled", [False, True])


@forms
@pytest.mark.parametrize("norm", [operator, centred, moments, unbiased])
@pytest.mark.parametrize("parts", [[], ["inner bias", "peepholes", "clip"], ["coupled"]])
def test_layer_norm(norm, parts, unrolled):
    result = checked(layer([norm] * 4, parts, unrolled))
    assert (result.fused, result.ops["WHILE"], result.ops["LOGISTIC"]) == ({LSTM: 1}, 0, 0)
    (found,) = result.report["layers"]
    assert "layer-norm" in found["features"]
    assert found["input_size"] == INPUTS


def test_clip_in_unrolled_steps():
    result = checked(layer([plain] * 4, ["clip"], unrolled=True))
    assert (result.fused, result.ops["LOGISTIC"]) == ({LSTM: 1}, 0)


@forms
@pytest.mark.parametrize(
    "norms",
    [[epsilon_outside_the_root] * 4, [root_mean_square] * 4, [centred, centred, plain, centred]],
)
def test_near_miss(norms, unrolled):
    result = checked(layer(norms, unrolled=unrolled))
    assert result.fused == {}
    assert not {"check-failed", "internal"} & set(result.reasons)


def test_onnx_keeps_the_loop():
    assert convert(layer([centred] * 4)).loops == 1


def test_keras_cell_that_normalises_its_gates_in_one_tensor(tmp_path):
    class Cell(tf_keras.layers.Layer):
        state_size = (UNITS, UNITS)

        def __init__(self):
            super().__init__()
            self.dense = tf_keras.layers.Dense(4 * UNITS)

        def call(self, x, states):
            z = tf.reshape(self.dense(tf.concat([x, states[0]], 1)), [-1, 4, UNITS])
            m, variance = tf.nn.moments(z, [2], keepdims=True)
            i, f, n, o = tf.unstack(
                tf.nn.batch_normalization(z, m, variance, 0.1, 0.7, 1e-3), axis=1
            )
            c = tf.sigmoid(f + 1) * states[1] + tf.sigmoid(i) * tf.tanh(n)
            h = tf.sigmoid(o) * tf.tanh(c)
            return h, [h, c]

    layers = [tf_keras.Input((None, INPUTS)), tf_keras.layers.RNN(Cell(), return_sequences=True)]
    model = randomize(tf_keras.Sequential(layers))
    model.export(str(tmp_path / "saved"))
    result = convert_to_tflite(tmp_path / "saved")
    assert (result.fused, result.ops["WHILE"]) == ({LSTM: 1}, 0)
    x = np.random.default_rng(0).standard_normal((1, 7, INPUTS), np.float32)
    result.check(([x], [model(x).numpy()]))
