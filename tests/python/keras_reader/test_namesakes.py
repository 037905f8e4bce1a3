"""What only looks like something that is converted, and options that must not be overlooked."""

import json
import zipfile

import h5py
import pytest

from keras_reader.harness import FILES, check, model_of, save
from keras_reader.test_files import SEQUENCE, write_old_file
from support import convert, expect_refusal

files = pytest.mark.parametrize("kind", FILES)


def edit_archive(path, edit):
    """Lets `edit` change the description of the last layer."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    description = json.loads(members["config.json"])
    edit(description["config"]["layers"][-1])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(description)}).items():
            archive.writestr(name, content)
    return path


@files
@pytest.mark.parametrize("name", ["LayerNormalization", "Attention", "GlobalMaxPooling1D", "ReLU"])
def test_own_layer_without_the_settings_of_the_built_in(keras, kind, name, tmp_path):
    own = type(name, (keras.layers.Layer,), {"call": lambda self, x: 2 * x})
    path = save(model_of(keras, lambda L, x: own(name="own")(x), SEQUENCE), tmp_path, kind)
    expect_refusal(path, "unsupported-operator", mentions=[f"{name}, at own: it", "SavedModel"])


def test_subclass_with_a_further_setting(keras, tmp_path):
    class Dense(keras.layers.Dense):
        def get_config(self):
            return super().get_config() | {"gain": 2.0}

    path = save(model_of(keras, lambda L, x: Dense(2)(x), SEQUENCE), tmp_path, "h5")
    expect_refusal(path, "unsupported-operator", mentions=["'gain'", "a custom class"])


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("module", ["__main__", "activations"])
def test_own_activation(keras3, kind, module, tmp_path):
    def swish(x):
        return x * keras3.ops.sigmoid(4 * x)

    swish.__module__ = module
    model = model_of(keras3, lambda L, x: L.Dense(2, activation=swish)(x), SEQUENCE)
    expect_refusal(save(model, tmp_path, kind), "unsupported-operator", mentions="swish")


def test_own_layer_as_an_activation(keras2, tmp_path):
    class ReLU(keras2.layers.Layer):
        def call(self, x):
            return x * x

    model = model_of(keras2, lambda L, x: L.Dense(2, activation=ReLU())(x), SEQUENCE)
    expect_refusal(save(model, tmp_path, "h5"), "unsupported-operator", mentions="ReLU")


@pytest.mark.parametrize(
    ("name", "without", "with_it"),
    [("gelu", "2.2.4", "2.4.0"), ("swish", "2.3.1", "2.3.0-tf"), ("hard_swish", "2.15.0", "3.0.2")],
)
def test_activation_that_the_release_did_not_have(name, without, with_it, tmp_path):
    settings = {"name": "a", "activation": name, "batch_input_shape": [None, 4]}
    write_old_file(path := tmp_path / "old.h5", without, [("Activation", settings, [])])
    expect_refusal(path, "unsupported-operator", mentions=name)
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = with_it
    convert(path)


def test_gelu_of_keras_ops_is_the_approximate_one(keras3):
    def build(L, x):
        return L.Activation(keras3.ops.gelu)(3 * x)

    check(model_of(keras3, build, SEQUENCE), files=["keras"])


@pytest.mark.parametrize(
    ("build", "place", "code"),
    [
        (lambda k, x: k.layers.GRU(2)(x), lambda layer: layer["config"], "unsupported-operator"),
        (lambda k, x: k.ops.sum(x, 1), lambda layer: layer["config"], "unsupported-feature"),
        (
            lambda k, x: k.layers.GRU(2)(x),
            lambda layer: layer["inbound_nodes"][0]["kwargs"],
            "unsupported-feature",
        ),
    ],
    ids=["setting", "option", "keyword"],
)
def test_option_of_a_later_release(keras3, build, place, code, tmp_path):
    path = save(model_of(keras3, lambda L, x: build(keras3, x), SEQUENCE), tmp_path, "keras")
    convert(edit_archive(path, lambda layer: place(layer).update(novel=False)))
    edit_archive(path, lambda layer: place(layer).update(novel=0))
    expect_refusal(path, code, mentions="'novel'")


def test_old_name_of_an_option(keras2):
    import tensorflow as tf

    def build(L, x):
        return tf.compat.v1.reduce_sum(x, reduction_indices=1)

    check(model_of(keras2, build, SEQUENCE), files=["h5"])


@pytest.mark.parametrize("dtype", ["int32", "int8"])
def test_integer_policy(keras, dtype):
    def build(L, x):
        wide = L.Rescaling(9.0)(x)
        return [
            L.Activation("linear", dtype=dtype)(wide),
            L.Dropout(0.5, dtype=dtype)(wide),
            L.Flatten(dtype=dtype)(wide),
            L.Concatenate(dtype=dtype)([wide, x]),
            L.Add(dtype=dtype)([wide, x]),
        ]

    check(model_of(keras, build, (5, 4)))


def test_integer_policy_on_a_layer_that_computes(keras, tmp_path):
    model = model_of(keras, lambda L, x: L.Rescaling(2, dtype="int32")(x), SEQUENCE)
    expect_refusal(save(model, tmp_path, "keras"), "unsupported-feature", mentions="int32")


@pytest.mark.parametrize("mode", ["int8", "float8"])
def test_quantised_layer(keras3, mode, tmp_path):
    model = model_of(keras3, lambda L, x: L.Dense(2)(x), (4,))
    model.quantize(mode)
    expect_refusal(save(model, tmp_path, "keras"), "unsupported-feature", mentions="quantised")


def test_options_that_change_nothing(keras3, keras2):
    import tensorflow as tf

    check(model_of(keras3, lambda L, x: keras3.ops.prod(x, axis=1, dtype="float32"), SEQUENCE))
    check(model_of(keras2, lambda L, x: tf.convert_to_tensor(x, dtype_hint=tf.float32), SEQUENCE))


def test_average_that_is_no_layer(keras3, tmp_path):
    model = model_of(keras3, lambda L, x: keras3.ops.average(x), SEQUENCE)
    expect_refusal(save(model, tmp_path, "h5"), "unsupported-feature", mentions="one tensor")
