"""Recurrent layers: equal to Keras, and fused."""

import numpy as np
import pytest

from keras_reader.harness import (
    check,
    is_keras3,
    model_of,
    predict,
    random_inputs,
    randomize,
    run,
    save,
)
from support import assert_close, convert

OPERATORS = {"LSTM": "LSTM", "GRU": "GRU", "SimpleRNN": "RNN"}
STATES = {"LSTM": 2, "GRU": 1, "SimpleRNN": 1}
SEQUENCE = (None, 4)
SIZES = ((1, 1), (3, 5), (5, 8))

kinds = pytest.mark.parametrize("kind", OPERATORS)
masking = pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])


def prepared(L, x, masked):
    """The Dense makes masked steps differ from zeros."""
    return L.Dense(4)(L.Masking()(x)) if masked else x


def assert_fused(result, fused, bidirectional=0):
    assert (result.fused, result.bidirectional, result.loops) == (fused, bidirectional, 0)


@kinds
@masking
def test_options(keras, kind, masked):
    settings = [
        {},
        {"return_sequences": True, "return_state": True},
        {"go_backwards": True, "use_bias": False, "dropout": 0.5},
        {"go_backwards": True, "return_sequences": True, "activation": "relu"},
        {"zero_output_for_mask": True},
        {"zero_output_for_mask": True, "return_sequences": True},
    ]
    if kind != "SimpleRNN":
        settings.append({"recurrent_activation": "hard_sigmoid", "activation": "softsign"})
    if kind == "GRU":
        settings.append({"reset_after": False})

    def build(L, x):
        x = prepared(L, x, masked)
        return [getattr(L, kind)(3, **s)(x) for s in settings]

    result = check(model_of(keras, build, SEQUENCE), sizes=SIZES)
    assert sum(result.fused.values()) + result.bidirectional == len(settings)
    assert (set(result.fused), result.loops) == ({OPERATORS[kind]}, 0)


@kinds
@pytest.mark.parametrize("mask", ["none", "implicit", "named"])
@pytest.mark.parametrize("sequences", [False, True], ids=["last", "all"])
def test_initial_state(keras, kind, mask, sequences):
    def build(L, x, *states):
        named = {"mask": x[:, :, 0] > 0.0} if mask == "named" else {}
        layer = getattr(L, kind)(3, return_sequences=sequences, return_state=True)
        return layer(prepared(L, x, mask == "implicit"), initial_state=list(states), **named)

    model = model_of(keras, build, SEQUENCE, *[(3,)] * STATES[kind])
    assert_fused(check(model, sizes=SIZES), {OPERATORS[kind]: 1})


@masking
@pytest.mark.parametrize("mode", ["concat", "sum", "mul", "ave", None])
def test_bidirectional(keras, mode, masked):
    def build(L, x):
        x = prepared(L, x, masked)
        return [
            L.Bidirectional(L.LSTM(3, return_sequences=True), merge_mode=mode)(x),
            L.Bidirectional(L.GRU(2), merge_mode=mode)(x),
        ]

    assert_fused(check(model_of(keras, build, SEQUENCE), sizes=SIZES), {"LSTM": 1, "GRU": 1}, 2)


def test_bidirectional_with_states(keras):
    def build(L, x, *states):
        layer = L.Bidirectional(L.LSTM(3, return_sequences=True, return_state=True))
        return layer(x, initial_state=list(states))

    assert_fused(check(model_of(keras, build, SEQUENCE, *[(3,)] * 4)), {"LSTM": 1}, 1)


def test_bidirectional_with_its_own_backward_layer(keras):
    def build(L, x):
        backward = L.GRU(2, return_sequences=True, go_backwards=True)
        return L.Bidirectional(L.LSTM(3, return_sequences=True), backward_layer=backward)(x)

    assert_fused(check(model_of(keras, build, SEQUENCE)), {"LSTM": 1, "GRU": 1})


def test_unrolled_under_a_mask(keras, tmp_path):
    def build(L, x):
        layer = L.GRU(3, return_sequences=True, unroll=True)
        return L.Bidirectional(layer)(prepared(L, x, True))

    model = randomize(model_of(keras, build, (5, 4)))
    [x] = random_inputs(model)
    x[0, :2] = x[1, 3:] = x[2, 1] = 0
    result = convert(save(model, tmp_path, "keras"))
    assert_close(run(result, [x]), predict(model, [x]))
    assert result.loops == 0


@masking
def test_stacked_cells(keras, masked):
    def build(L, x):
        cells = [L.LSTMCell(5), L.GRUCell(3), L.SimpleRNNCell(2)]
        return L.RNN(cells, return_sequences=True)(prepared(L, x, masked))

    result = check(model_of(keras, build, SEQUENCE), sizes=SIZES)
    assert_fused(result, {"LSTM": 1, "GRU": 1, "RNN": 1})


def test_cell_by_itself(keras):
    def build(L, x, h, c):
        output, states = L.LSTMCell(3)(x, [h, c])
        return [output, states[1]]

    assert_fused(check(model_of(keras, build, (4,), (3,), (3,))), {"LSTM": 1})


def test_time_major(keras2):
    def build(L, x):
        return L.Bidirectional(L.LSTM(3, time_major=True, return_sequences=True))(x)

    assert_fused(check(model_of(keras2, build, SEQUENCE)), {"LSTM": 1}, 1)


def test_mask_through_a_stack(keras):
    def build(L, tokens):
        x = L.LSTM(3, return_sequences=True)(L.Embedding(7, 4, mask_zero=True)(tokens))
        x = L.Bidirectional(L.GRU(2, return_sequences=True))(L.TimeDistributed(L.Dense(3))(x))
        return L.SimpleRNN(2)(L.LayerNormalization()(x))

    result = check(model_of(keras, build, (None,), dtype="int32"), sizes=SIZES)
    assert_fused(result, {"LSTM": 1, "GRU": 1, "RNN": 1}, 1)


def test_assume_right_padded(keras, tmp_path):
    def build(L, tokens):
        return L.LSTM(3, return_sequences=True)(L.Embedding(7, 4, mask_zero=True)(tokens))

    model = randomize(model_of(keras, build, (None,), dtype="int32"))
    path = save(model, tmp_path, "keras")
    result = convert(path, "--assume-right-padded")
    tokens = np.array([[1, 2, 3, 4], [5, 6, 0, 0], [0, 0, 0, 0]], np.int32)
    assert_close(run(result, [tokens]), predict(model, [tokens]))
    assert len(result.nodes) < len(convert(path).nodes)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv_lstm_stays_a_loop(keras, rank):
    def build(L, x):
        layer = getattr(L, f"ConvLSTM{rank}D")
        return [
            layer(2, 2, strides=2, go_backwards=True)(x),
            *layer(3, 3, padding="same", return_sequences=True, return_state=True)(x),
        ]

    result = check(model_of(keras, build, (None, *(5, 4, 3)[:rank], 2)))
    assert (result.fused, len(result.reasons)) == ({}, 2)


def test_layers_are_reported_by_name(keras):
    def build(L, x):
        inner = keras.Sequential([keras.Input(SEQUENCE), L.GRU(3, name="inner")], name="encoder")
        return [inner(x), L.Bidirectional(L.LSTM(2), name="both")(x)]

    layers = check(model_of(keras, build, SEQUENCE)).report["layers"]
    assert {(layer["name"], layer["kind"], layer["direction"]) for layer in layers} == {
        ("encoder/inner", "GRU", "forward"),
        ("both", "LSTM", "bidirectional"),
    }


def test_mixed_precision_keeps_its_output_type(keras, tmp_path):
    model = randomize(model_of(keras, lambda L, x: L.GRU(3, dtype="mixed_float16")(x), SEQUENCE))
    inputs = random_inputs(model)
    result = convert(save(model, tmp_path, "keras" if is_keras3(keras) else "h5"))
    # Keras rounds to half precision, 1e-3, at each of five steps; we only do so at the end.
    assert_close(run(result, inputs), predict(model, inputs), atol=5e-3)
