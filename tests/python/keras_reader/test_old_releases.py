"""Where releases that no longer install differ from today's. Each rule was seen in that release."""

import json

import h5py
import numpy as np
import pytest
import tensorflow as tf

from keras_reader.harness import model_of, predict, random_inputs, randomize, run, save
from keras_reader.test_files import SEQUENCE, write_old_file
from support import assert_close, convert

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)


def convert_as(version, model, folder):
    path = save(randomize(model), folder, "h5")
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = version
    return convert(path)


def weights_of(path, layer):
    with h5py.File(path) as file:
        return [weight[()] for weight in file["model_weights"][layer].values()]


@pytest.mark.parametrize(("version", "zeroes"), [("2.3.1", False), ("2.2.4-tf", True)])
def test_masked_steps_of_a_bidirectional_layer(keras2, version, zeroes, tmp_path):
    both = keras2.layers.Bidirectional(keras2.layers.GRU(3, return_sequences=True))
    model = model_of(keras2, lambda L, x: both(L.Masking()(x)), SEQUENCE)
    result, inputs = convert_as(version, model, tmp_path), random_inputs(model)
    both.forward_layer.zero_output_for_mask = both.backward_layer.zero_output_for_mask = zeroes
    assert_close(run(result, inputs), predict(model, inputs))
    assert (result.fused, result.loops) == ({"GRU": 1}, 0)


@pytest.mark.parametrize(("version", "gives_state"), [("2.2.4", True), ("2.2.5", False)])
def test_masked_steps_before_the_first_real_one(keras2, version, gives_state, tmp_path):
    def build(L, x, h):
        return L.GRU(4, return_sequences=True)(L.Masking()(x), initial_state=h)

    model = model_of(keras2, build, SEQUENCE, (4,))
    result, (x, h) = convert_as(version, model, tmp_path), random_inputs(model)
    is_early = np.cumsum(x.any(-1), 1)[..., None] == 0
    want = np.where(is_early & gives_state, h[:, None], predict(model, [x, h])[0])
    assert_close(run(result, [x, h]), [want])


@pytest.mark.parametrize(("version", "order"), [("2.2.2", [0, 3, 1, 2]), ("2.2.4", [0, 1, 2, 3])])
def test_the_order_of_stacked_states(keras2, version, order, tmp_path):
    def build(L, x):
        return L.RNN([L.LSTMCell(2), L.GRUCell(3)], return_state=True)(x)

    model = model_of(keras2, build, SEQUENCE)
    result, inputs = convert_as(version, model, tmp_path), random_inputs(model)
    assert_close(run(result, inputs), [predict(model, inputs)[i] for i in order])


def test_bilinear_upsampling_from_the_origin(keras2, tmp_path):
    model = model_of(keras2, lambda L, x: L.UpSampling2D(interpolation="bilinear")(x), (3, 4, 2))
    (x,) = random_inputs(model)
    want = tf.compat.v1.image.resize_bilinear(x, [6, 8])
    assert_close(run(convert_as("2.3.1", model, tmp_path), [x]), [want])


def test_highway_and_maxout(tmp_path):
    first = {"name": "a", "activation": "tanh", "bias": True, "batch_input_shape": [None, 4]}
    layers = [
        ("Highway", first, [(4, 4), (4, 4), (4,), (4,)]),
        ("MaxoutDense", {"name": "b", "output_dim": 5, "bias": True}, [(2, 4, 5), (2, 5)]),
    ]
    write_old_file(path := tmp_path / "old.h5", None, layers)
    (w, w_gate, b, b_gate), (pieces, offsets) = weights_of(path, "a"), weights_of(path, "b")
    gate = 1 / (1 + np.exp(-(X @ w_gate + b_gate)))
    y = np.tanh(X @ w + b) * gate + (1 - gate) * X
    assert_close(run(convert(path), [X]), [(np.dot(y, pieces) + offsets).max(1)])


def test_a_merge_of_whole_models(tmp_path):
    dense = {"output_dim": 2, "bias": False, "batch_input_shape": [None, 4]}
    layers = [("Dense", dense | {"name": name}, [(4, 2)]) for name in "ab"]
    write_old_file(path := tmp_path / "old.h5", None, layers)
    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        branches = [{"class_name": "Sequential", "config": [layer]} for layer in model["config"]]
        merge = {"name": "merge", "mode": "cos", "dot_axes": [1, 1], "layers": branches}
        model["config"] = [{"class_name": "Merge", "config": merge}]
        file.attrs["model_config"] = json.dumps(model)
    a, b = X @ weights_of(path, "a")[0], X[::-1] @ weights_of(path, "b")[0]
    cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    got = convert(path).run({"a_input": X, "b_input": X[::-1]})
    assert_close(got, [cosine[:, None, None]])
