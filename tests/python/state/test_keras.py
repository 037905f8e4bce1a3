"""Stateful Keras layers, call for call against Keras 2 and 3."""

import warnings

import numpy as np
import pytest
import tensorflow as tf

from keras_reader.harness import is_keras3, randomize, save
from state.harness import (
    WITHOUT_MICRO,
    LiteCaller,
    check,
    check_reset,
    layers_of,
    play,
    random_calls,
)
from support import expect_refusal
from support.litert import RESOLVERS, convert_to_tflite

STEPS = (2, 3, 4)
KEPT = {"stateful": True, "return_sequences": True}


def build(keras, layers, *shapes):
    inputs = [keras.Input(batch_shape=shape, name=f"x{at}") for at, shape in enumerate(shapes)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = layers(keras.layers, *inputs)
    return randomize(keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs))


def reset(model):
    for layer in model._flatten_layers(include_self=False):
        if getattr(layer, "stateful", False) and hasattr(layer, "cell"):
            for state in tf.nest.flatten(layer.states):
                state.assign(np.zeros(state.shape, np.float32))


def outputs_of(model, calls):
    reset(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = ([tf.constant(array) for array in arrays] for arrays in calls)
        results = [model(each if len(each) > 1 else each[0]) for each in tensors]
    return [[np.asarray(output) for output in tf.nest.flatten(result)] for result in results]


def check_model(model, folder, calls=None, kind="h5", **options):
    calls = calls or random_calls(*(tuple(tensor.shape) for tensor in model.inputs))
    return check(save(model, folder, kind), calls, outputs_of(model, calls), **options)


@pytest.mark.parametrize("kind, states", [("LSTM", 2), ("GRU", 1), ("SimpleRNN", 1)])
def test_layer(keras, kind, states, tmp_path):
    model = build(keras, lambda L, x: getattr(L, kind)(5, name="memory", **KEPT)(x), STEPS)
    results = check_model(model, tmp_path, kind="keras")
    assert sum(results["onnx"].fused.values()) == 1
    for result in results.values():
        assert layers_of(result) == ["memory"] * states
        assert not result.report["warnings"]
    if kind == "LSTM":
        assert results["tflite"].fused and results["tflite-micro"].fused

    calls = random_calls(STEPS, count=2)
    alone = [outputs_of(model, [arrays])[0] for arrays in calls]
    check_reset(tmp_path / "model.keras", calls, alone)


def stacked(L, x):
    x = L.GRU(3, return_sequences=True)(L.LSTM(5, **KEPT)(x))
    return L.LSTM(2, stateful=True)(x)


def stack_of_cells(L, x):
    return L.RNN([L.GRUCell(3), L.SimpleRNNCell(5)], **KEPT)(x)


def bidirectional(L, x):
    return L.Bidirectional(L.LSTM(5, **KEPT))(x)


def backwards(L, x):
    return L.LSTM(5, go_backwards=True, stateful=True)(x)


def states_as_outputs(L, x):
    return L.LSTM(5, return_state=True, **KEPT)(x)


def unrolled(L, x):
    return L.LSTM(5, unroll=True, **KEPT)(x)


def called_twice(L, x):
    layer = L.LSTM(STEPS[-1], **KEPT)
    return layer(layer(x))


@pytest.mark.parametrize(
    "layers",
    [stacked, stack_of_cells, bidirectional, backwards, states_as_outputs, unrolled, called_twice],
)
def test_arrangement(keras, layers, tmp_path):
    check_model(build(keras, layers, STEPS), tmp_path)


def test_single_step(keras, tmp_path):
    check_model(build(keras, stacked, (1, 1, 4)), tmp_path)


def test_convolutional_layer(keras, tmp_path):
    model = build(keras, lambda L, x: L.ConvLSTM1D(2, 3, stateful=True)(x), (2, 3, 5, 2))
    check_model(model, tmp_path)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_masked_steps_leave_the_state_alone(keras, kind, tmp_path):
    def layers(L, x):
        y = getattr(L, kind)(5, **KEPT)(L.Masking()(x))
        return [y, getattr(L, kind)(2, stateful=True)(y)]

    calls = random_calls(STEPS, count=5)
    for [x], steps in zip(calls, ([2], [0], [0, 1, 2], [1], []), strict=True):
        x[0, steps] = 0
    check_model(build(keras, layers, STEPS), tmp_path, calls)


def test_layer_that_is_also_given_a_state(keras, tmp_path):
    """Keras 3 always takes the given one, and Keras 2 only while its own is zero."""
    model = build(keras, lambda L, x, h: L.GRU(5, **KEPT)(x, initial_state=h), STEPS, (2, 5))
    results = check_model(model, tmp_path)
    assert bool(layers_of(results["onnx"])) != is_keras3(keras)


def test_nested_model_that_is_called_twice(keras, tmp_path):
    inner = build(keras, lambda L, x: L.GRU(STEPS[-1], **KEPT)(x), STEPS)
    check_model(build(keras, lambda L, x: inner(inner(x)), STEPS), tmp_path)


def side_by_side(L, layer, x, y):
    return [layer(x), layer(y)]


def distributed(L, layer, x):
    return L.TimeDistributed(layer)(x)


@pytest.mark.parametrize(
    "use, shapes", [(side_by_side, [STEPS, STEPS]), (distributed, [(2, 1, 3, 4)])]
)
def test_layer_that_runs_in_no_certain_order_is_refused(keras, use, shapes, tmp_path):
    def model(stateful):
        return build(keras, lambda L, *xs: use(L, L.GRU(5, stateful=stateful), *xs), *shapes)

    path = save(model(True), tmp_path, "h5")
    expect_refusal(path, "state-reset", mentions="--reset-state")
    stateless, calls = model(False), random_calls(*shapes, count=2)
    stateless.load_weights(path)
    check_reset(path, calls, outputs_of(stateless, calls))


def open_length(keras):
    return build(keras, stacked, (2, None, 4))


def calls_of(*lengths):
    return [random_calls((2, steps, 4), seed=at)[0] for at, steps in enumerate(lengths)]


def test_state_outlasts_a_change_of_length(keras, tmp_path):
    check_model(open_length(keras), tmp_path, calls_of(3, 5, 5, 1, 3), targets=WITHOUT_MICRO)


@pytest.mark.parametrize("resolver", RESOLVERS)
def test_reset_after_a_change_of_length(resolver, tmp_path):
    import tf_keras

    model = open_length(tf_keras)
    result = convert_to_tflite(save(model, tmp_path, "h5"))
    assert "at another size, make a new interpreter" in result.stdout
    caller = LiteCaller(result, resolver)
    for calls in (calls_of(3, 5), calls_of(5, 2)):
        play(caller, calls, outputs_of(model, calls))
        caller.reset()


def test_saved_model_goes_on_from_its_saved_state(keras, tmp_path):
    model = build(keras, lambda L, x: L.LSTM(5, **KEPT)(x), STEPS)
    calls = random_calls(STEPS, count=5)
    wanted = outputs_of(model, calls)
    outputs_of(model, calls[:1])
    results = check(save(model, tmp_path, "savedmodel"), calls[1:], wanted[1:])
    assert results["onnx"].fused == {"LSTM": 1}


@pytest.mark.parametrize("kind", ["h5", "keras"])
def test_keras_file_starts_as_keras_loads_it(keras, kind, tmp_path):
    model = build(keras, lambda L, x: L.GRU(5, **KEPT)(x), STEPS)
    calls = random_calls(STEPS, count=2)
    outputs_of(model, calls)
    path = save(model, tmp_path, kind)
    loaded = keras.models.load_model(str(path), compile=False)
    check(path, calls, [[np.asarray(loaded(x))] for [x] in calls], targets=["onnx"])


def test_masked_result_converts_again(tmp_path):
    import tf_keras

    model = build(tf_keras, lambda L, x: L.LSTM(5, **KEPT)(L.Masking()(x)), STEPS)
    calls = random_calls(STEPS)
    calls[1][0][0, 1] = 0
    result = convert_to_tflite(save(model, tmp_path, "h5"))
    assert result.fused and not result.ops["UNSORTED_SEGMENT_MAX"]
    check(result.content, calls, outputs_of(model, calls), targets=WITHOUT_MICRO)
