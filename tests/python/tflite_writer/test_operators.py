"""Operators compute in LiteRT what they do in the framework that they come from."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from keras_reader import harness as keras_harness
from keras_reader.test_layers import CASES as LAYERS
from support import evaluate, random_feeds
from support.litert import convert_to_tflite, expect_tflite_refusal, invoke
from tensorflow_reader import control_flow_cases, operator_cases
from tensorflow_reader.harness import build_cases, floats, names, new_graph, new_session, v1
from tensorflow_reader.test_operators import operators_behind
from tflite_writer.onnx_cases import CASES, LINE, SIZES, Case, until_large


def runs_of(model, sizes):
    feeds = [random_feeds(model, **each) for each in sizes]
    return [(list(feed.values()), evaluate(model, feed)) for feed in feeds]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_onnx(name, dynamic):
    model = CASES[name].model(None if dynamic else SIZES[0])
    runs = runs_of(model, SIZES if dynamic else SIZES[:1])
    convert_to_tflite(model).check(*runs, atol=CASES[name].atol)


@pytest.mark.parametrize(
    "name", ["activations", "missing_on_micro", "classifier", "conv_1d", "pool_2d", "network_2d"]
)
def test_onnx_on_micro(name):
    model = CASES[name].model(SIZES[0])
    convert_to_tflite(model, "--target", "tflite-micro").check_on_micro(*runs_of(model, SIZES[:1]))


def test_what_micro_cannot_load_is_refused():
    model = Case(lambda g, x: [g.slice(x, 0, 0, 0)], ([6],)).model()
    assert "empty" in expect_tflite_refusal(
        model, "unsupported-operator", "--target", "tflite-micro"
    )


# TensorFlow's operators that no builtins express.
INEXPRESSIBLE = {"Unique"}


def is_expressible(case):
    with new_graph():
        rows, feeds = build_cases([case], "static")
    operators = operators_behind([output for _, output, _ in rows])
    # Mfcc computes its filters in float64, from the second input if the sample rate is one.
    needs_doubles = any(x.dtype == tf.float64 for x in feeds) or (
        "Mfcc" in operators and len(feeds) > 1
    )
    return not needs_doubles and not operators & INEXPRESSIBLE


def check_tensorflow(graph, outputs, expected, feeds, atol=1e-5):
    with new_session(graph) as session:
        wanted = session.run(expected, feeds)
    result = convert_to_tflite(graph.as_graph_def(), "--outputs", names(outputs))
    arrays = {tensor.name: array for tensor, array in feeds.items()}
    inputs = [arrays[port["name"]] for port in result.interpreter().get_input_details()]
    result.check((inputs, wanted), atol=atol)
    return result


GROUPS = operator_cases.GROUPS | control_flow_cases.GROUPS
del GROUPS["opset_18"]  # None of it has builtins.
del GROUPS["long_signals"]  # Slow, and made of the same operators as the short ones.


@pytest.mark.parametrize("inputs", ["static", "dynamic"])
@pytest.mark.parametrize("group", GROUPS)
def test_tensorflow(group, inputs):
    functional = inputs == "dynamic"
    cases = GROUPS[group]
    if group in ("arithmetic", "indexing", "signals"):
        cases = list(filter(is_expressible, cases))
    assert cases
    for atol in {case.atol for case in cases}:
        with new_graph(functional) as graph:
            rows, feeds = build_cases([case for case in cases if case.atol == atol], inputs)
        if atol == 0:  # LiteRT's arithmetic turns an infinity into the largest finite number.
            feeds = {tensor: np.minimum(array, 50) for tensor, array in feeds.items()}
        _, outputs, expected = zip(*rows, strict=True)
        check_tensorflow(graph, outputs, expected, feeds, atol)


# The other layers are made of operators that the cases above have.
SPATIAL_LAYERS = [
    name
    for name in LAYERS
    if re.search("Conv|^(Max|Average)Pool|UpSampling|Resizing|Normalization", name)
    and hasattr(keras.layers, name)
]


def check_keras(model, folder, kind="keras"):
    keras_harness.randomize(model)
    inputs = [keras_harness.random_inputs(model, *sizes) for sizes in ((3, 5), (4, 8))]
    result = convert_to_tflite(keras_harness.save(model, folder, kind))
    result.check(*((arrays, keras_harness.predict(model, arrays)) for arrays in inputs))
    return result


@pytest.mark.parametrize("name", SPATIAL_LAYERS)
def test_keras(name, tmp_path):
    shape, settings = LAYERS[name]
    model = keras_harness.model_of(
        keras, lambda L, x: [getattr(L, name)(**each)(x) for each in settings], shape
    )
    check_keras(model, tmp_path)


@pytest.mark.parametrize("rank", [1, 2])
def test_channels_last_needs_no_transpose(rank, tmp_path):
    def build(L, x):
        def layer(name, *arguments, **settings):
            return getattr(L, name.format(rank))(*arguments, **settings)

        for _ in range(2):
            y = L.ReLU()(L.BatchNormalization()(layer("Conv{}D", 4, 3, padding="same")(x)))
            x = L.Add()([x, layer("SeparableConv{}D", 4, 3, padding="same")(y)])
        x = L.Concatenate()([x, layer("AveragePooling{}D", 3, 1, "same")(x)])
        x = layer("UpSampling{}D")(layer("MaxPooling{}D")(layer("ZeroPadding{}D")(x)))
        x = L.LayerNormalization()(layer("Conv{}DTranspose", 3, 3, 2, "same")(x))
        return [x, L.Dense(2)(layer("GlobalMaxPooling{}D")(x))]

    shape = (None, 7, 4) if rank == 2 else (None, 4)
    assert check_keras(keras_harness.model_of(keras, build, shape), tmp_path).ops["TRANSPOSE"] == 0


@pytest.mark.parametrize("kind", ["ConvLSTM2D", "TimeDistributed"])
def test_frames_are_only_transposed_for_time_to_lead(kind, tmp_path):
    def build(L, x):
        if kind == "ConvLSTM2D":
            x = L.ConvLSTM2D(3, 3, padding="same", return_sequences=True)(x)
        for layer in (L.Conv2D(3, 2, activation="relu"), L.MaxPooling2D(), L.Conv2D(2, 1)):
            x = L.TimeDistributed(layer)(x)
        return x

    result = check_keras(
        keras_harness.model_of(tf_keras, build, (None, 6, 5, 2)), tmp_path, "savedmodel"
    )
    for graph in result.model.subgraphs:
        for op in graph.operators:
            if result.name_of(op) == "TRANSPOSE":
                perm = result.model.buffers[graph.tensors[op.inputs[1]].buffer].data
                assert list(perm.view(np.int32)) == [1, 0, 2, 3, 4]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", ["network_1d", "network_2d"])
def test_channels_first_is_transposed_at_the_ends_only(name, dynamic):
    assert convert_to_tflite(CASES[name].model(None if dynamic else SIZES[0])).ops["TRANSPOSE"] == 2


def test_a_dense_layer_takes_the_image_as_it_is_stored():
    ops = convert_to_tflite(CASES["classifier"].model(SIZES[0])).ops
    assert ops == {"TRANSPOSE": 1, "CONV_2D": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1}


def test_normalizations_and_activations_join_their_layers(tmp_path):
    def build(L, x):
        for layer in (L.Conv1D(6, 2), L.DepthwiseConv1D(2), L.Conv1D(3, 2), L.Dense(5)):
            x = L.ReLU()(L.BatchNormalization()(layer(x)))
        return x

    ops = check_keras(keras_harness.model_of(keras, build, (8, 4)), tmp_path).ops
    assert ops == {"RESHAPE": 2, "CONV_2D": 2, "DEPTHWISE_CONV_2D": 1, "FULLY_CONNECTED": 1}


def test_gelu_is_one_operator():
    assert convert_to_tflite(CASES["spelled_out_gelu"].model()).ops == {"GELU": 1}


def test_random_numbers_have_the_parameters_asked_for():
    def build(g, x):
        return [
            g.RandomNormalLike(x, mean=1.0, scale=2.0),
            g.RandomUniformLike(x, low=-1.0, high=3.0),
        ]

    result = convert_to_tflite(Case(build, (["N"],)).model())
    normal, uniform = invoke(result.interpreter(), [np.zeros(40_000, np.float32)])
    # Each bound is at least six standard errors.
    assert (normal.mean(), normal.std()) == pytest.approx((1, 2), abs=0.06)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 1, 3), abs=0.04)


def test_a_list_of_entries_that_differ_in_shape_is_refused():
    def build(g, x):
        def write(items, y):
            return g.SequenceInsert(items, g.Compress(y, g.Less(g.Reshape(y, [-1]), 5.0)))

        return [g.ConcatFromSequence(until_large(g, x, write, g.SequenceEmpty()), axis=0)]

    assert "Sequence" in expect_tflite_refusal(Case(build, (LINE,)).model(), "unsupported-operator")


def test_double_precision_is_refused():
    with new_graph() as graph:
        tf.tanh(v1.placeholder(tf.float64, [3]) * floats(3).astype(float))
    assert "f64" in expect_tflite_refusal(graph.as_graph_def(), "unsupported-operator")
