"""`compare` on each kind of TensorFlow and Keras source."""

import importlib
import shutil
import sys

import pytest
import tensorflow as tf
from tf_keras.src.layers.rnn import legacy_cells

import cellfuse
from cellfuse import compare
from comparison.test_blind_spots import forgetful
from comparison.test_onnx import agrees, both_targets, refusal, spoilt
from keras_reader.harness import randomize, save
from keras_reader.test_descriptions import save_pair
from support import convert
from tensorflow_reader.harness import new_graph, new_session, v1
from tfjs_reader.test_graph_models import fused_graph, signature_of
from tfjs_reader.writer import write_graph_model, write_layers_model


def classifier(keras):
    """Its dropout does nothing in inference, and spares Keras 2 the tracing of a cuDNN twin."""
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    start = keras.Input((4,), name="start")
    x = keras.layers.Embedding(9, 3, mask_zero=True, name="embedding")(tokens)
    gru = keras.layers.GRU(4, return_state=True, recurrent_dropout=0.1, name="gru")
    y, h = gru(x, initial_state=start)
    return randomize(keras.Model([tokens, start], [keras.layers.Dense(2, name="scores")(y), h]))


def test_keras_files_and_live_models(keras, tmp_path):
    model = classifier(keras)
    h5, packed = (save(model, tmp_path, kind) for kind in ("h5", "keras"))
    result, lite = both_targets(h5)
    comparison = agrees(shutil.copy(h5, tmp_path / "no suffix"), result)
    assert comparison.source_runtime == f"Keras {keras.__version__}"
    assert comparison.generated["tokens"] == "ids below 9, some steps padded with 0"
    agrees(packed, lite)
    assert not compare(model, spoilt(result, 0.01), rounds=0)


def test_a_description_with_its_weights(keras, tmp_path):
    description, weights = save_pair(keras, classifier(keras), tmp_path, weights="model_weights.h5")
    result = convert(description).model
    agrees(weights, result)
    (tmp_path / "elsewhere").mkdir()
    weights = weights.rename(tmp_path / "elsewhere/best")
    assert "--weights" in refusal(description, result)
    agrees(description, cellfuse.convert(description, weights=weights), weights=weights)


def test_a_tensorflow_js_layers_model(keras, tmp_path):
    path = write_layers_model(classifier(keras), tmp_path, quantize="uint8")
    result = convert(path).model
    agrees(tmp_path, result)
    assert not compare(path, spoilt(result, 0.01), rounds=0)


def test_a_tensorflow_js_model_that_names_only_the_directions(tmp_path):
    import keras

    both = keras.layers.Bidirectional(keras.layers.GRU(2), name="both")
    model = randomize(keras.Sequential([keras.Input((4, 3)), both], name="net"))
    path = write_layers_model(model, tmp_path)
    assert "net/both/" in path.read_text()
    path.write_text(path.read_text().replace("net/both/", ""))
    agrees(path, convert(path).model)


def test_a_tensorflow_js_graph_model(tmp_path):
    graph = fused_graph("_FusedMatMul", ["BiasAdd", "Elu"])
    path = write_graph_model(graph, tmp_path, signature_of(y="Identity:0"), quantize="float16")
    agrees(path, convert(path).model)


@pytest.mark.parametrize("package, advice", [("tf_keras", "tf-keras"), ("keras", "keras")])
def test_missing_keras_is_named(monkeypatch, tmp_path, package, advice):
    keras = importlib.import_module(package)
    path = save(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), tmp_path, "h5")
    monkeypatch.setitem(sys.modules, package, None)
    assert f"`pip install {advice}`" in refusal(path, convert(path).model)


def test_keras_cut(keras, tmp_path):
    layers = [keras.layers.Dense(3, name=name) for name in "abc"]
    model = keras.Sequential([keras.Input((None, 3)), *layers])
    agrees(model, convert(save(model, tmp_path, "h5"), "--inputs", "a", "--outputs", "b").model)


def test_subclassed_model_and_the_result_of_convert(keras):
    class Scaled(keras.Model):
        def call(self, inputs):
            return {"sum": inputs["x"] + 2 * inputs["by"], "product": inputs["x"] * inputs["by"]}

    model = Scaled()
    model({"x": tf.ones((2, 3)), "by": tf.ones((2, 1))})
    agrees(model, cellfuse.convert(model))


def test_padding_is_what_the_source_masks(keras, tmp_path):
    def build(value):
        x = keras.Input((None, 3), name="x")
        inner = keras.Sequential([keras.Input((None, 3)), keras.layers.Masking(value)])
        return randomize(keras.Model(x, keras.layers.SimpleRNN(2, name="y")(inner(x))))

    model, wrong = build(-7.0), convert(save(build(0.0), tmp_path, "h5")).model
    for source in (model, save(model, tmp_path, "savedmodel")):
        comparison = compare(source, wrong, lengths=[6], rounds=0)
        assert not comparison and comparison.generated["x"].endswith("padded with -7")


class Counter(tf.Module):
    """Takes one frame a call, and keeps a variable."""

    def __init__(self, decay):
        self.decay, self.total = decay, tf.Variable(tf.ones([1, 3]))

    @tf.function(input_signature=[tf.TensorSpec([1, 3], name="x")], autograph=False)
    def step(self, x):
        return {"y": self.total.assign(self.total * self.decay + x) + 0}

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")], autograph=False)
    def double(self, x):
        return {"x": x * 2, "z": x + 1}


def test_saved_model_with_signatures_and_a_variable(tmp_path):
    module = Counter(0.5)
    tf.saved_model.save(module, tmp_path, {"serving_default": module.step, "double": module.double})
    agrees(tmp_path / "saved_model.pb", convert(tmp_path).model)
    agrees(tmp_path, convert(tmp_path, "--signature", "double").model, signature="double")
    assert "double, serving_default" in refusal(tmp_path, convert(tmp_path).model, signature="no")
    lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    for key in ("double", "serving_default"):
        agrees(lite, convert(lite, "--signature", key).model, signature=key)
    for result in both_targets(tmp_path, "--stream"):
        agrees(tmp_path, result)

    # Right in its first call only.
    result = convert(tmp_path, "--stream").model
    assert not compare(tmp_path, forgetful(result), rounds=0)


def test_checkpoint_and_frozen_graph(tmp_path):
    with new_graph() as graph:
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        lengths, keep = (
            v1.placeholder(tf.int32, [None], "n"),
            v1.placeholder(tf.float32, [], "keep"),
        )
        scaled, cell = tf.multiply(x, keep, "scaled"), legacy_cells.GRUCell(4)
        tf.identity(
            v1.nn.dynamic_rnn(cell, scaled, lengths, dtype="float32", time_major=True)[0], "y"
        )
        with new_session(graph) as session:
            session.run(v1.global_variables_initializer())
            prefix = v1.train.Saver().save(session, str(tmp_path / "model.ckpt"), 7)
            frozen = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), ["y"]
            )
    (tmp_path / "frozen.txt").write_text(str(frozen))
    result, lite = both_targets(frozen)
    for source in (prefix, f"{prefix}.meta", tmp_path, tmp_path / "frozen.txt"):
        assert agrees(source, result).generated["keep:0"] == "1"
    agrees(frozen, lite)
    agrees(frozen, convert(frozen, "--inputs", "scaled:0,n:0").model)
    assert not compare(frozen, spoilt(result, 0.01), rounds=0)
