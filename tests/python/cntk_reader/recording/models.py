"""The models that record.py saves. This runs in CNTK 2.7, and so in Python 3.6.

Each returns its outputs. `fused` and `loops` are what a conversion must hold.
"""

import cntk as C
import numpy as np
from cntk import layers as L
from cntk import sequence as S

MODELS = {}


def model(bidirectional=0, loops=0, **fused):
    def register(make):
        MODELS[make.__name__] = (
            make,
            {"fused": fused, "bidirectional": bidirectional, "loops": loops},
        )
        return make

    return register


def steps(shape=3, name="x", **options):
    return S.input_variable(shape, name=name, **options)


def rows(shape, name="v"):
    return C.input_variable(shape, name=name)


def weight(*shape):
    return C.parameter(shape)


def both_ways(make_cell, x, layer=L.Recurrence):
    return C.splice(layer(make_cell())(x), layer(make_cell(), go_backwards=True)(x))


def by_hand(x, step, sizes, delay=S.past_value, initial=None):
    """A recurrence as the C# and C++ APIs build it, with no block."""
    holes = [C.placeholder(size, x.dynamic_axes) for size in sizes]
    states = step(x, *holes)
    delayed = [delay(state, initial) for state in states]
    return states[0].replace_placeholders(dict(zip(holes, delayed)))


def stabilized(x):
    return C.log(1 + C.exp(4 * weight())) * 0.25 * x


def projected_step(x, h, c):
    def gate():
        return (
            C.times(stabilized(x), weight(3, 4)) + weight(4) + C.times(stabilized(h), weight(2, 4))
        )

    i = C.sigmoid(gate() + weight(4) * stabilized(c))
    f = C.sigmoid(gate() + weight(4) * stabilized(c))
    c = f * c + i * C.tanh(gate())
    o = C.sigmoid(gate() + weight(4) * stabilized(c))
    return C.times(stabilized(o * C.tanh(c)), weight(4, 2)), c


@model(LSTM=1)
def lstm():
    hidden = L.Recurrence(L.LSTM(4, name="encoder"))(steps())
    return L.Dense(2, name="scores")(L.Dropout(0.5)(S.last(hidden)))


@model(LSTM=1)
def named_layers():
    embedded = L.Dense(2, name="embedded")(steps())
    hidden = C.alias(L.Recurrence(L.LSTM(4))(embedded), "hidden")
    return [C.tanh(hidden, name="twin"), C.exp(hidden, name="twin"), hidden, embedded]


@model(LSTM=2, bidirectional=2)
def stacked_bidirectional_lstm():
    return both_ways(lambda: L.LSTM(2), both_ways(lambda: L.LSTM(4), steps()))


@model(LSTM=1)
def projected_peephole_lstm():
    return L.Recurrence(L.LSTM(2, 4, use_peepholes=True, enable_self_stabilization=True))(steps())


@model(LSTM=1, bidirectional=1)
def bidirectional_projected_lstm():
    with C.default_options(initial_state=0.1):
        return both_ways(lambda: L.LSTM(2, 4), L.Stabilizer()(steps()))


@model(LSTM=1, bidirectional=1)
def lstm_by_hand():
    x = steps()
    directions = (S.past_value, S.future_value)
    return C.splice(*(by_hand(x, projected_step, (2, 4), delay) for delay in directions))


@model(LSTM=1)
def column_vectors():
    """BrainScript's biases have a second axis, which the states inherit."""

    def step(x, h, c):
        i, f, o, g = (
            C.times(x, weight(3, 2)) + C.times(h, weight(2, 2)) + weight(1, 2) for _ in range(4)
        )
        c = C.sigmoid(f) * c + C.sigmoid(i) * C.tanh(g)
        return C.sigmoid(o) * C.tanh(c), c

    return by_hand(steps(), step, [(1, 2), (1, 2)], initial=0.1)


@model(GRU=1)
def one_product_of_input_and_state():
    def step(x, h):
        gates = C.sigmoid(L.Dense(8)(C.splice(C.dropout(h, 0.5), x)))
        candidate = L.Dense(4, C.tanh)(C.splice(x, gates[4:8] * h))
        return [h + gates[0:4] * (candidate - h)]

    return by_hand(steps(), step, [4])


@model(LSTM=1)
def output_is_the_delay():
    x, h, c = steps(), C.placeholder(), C.placeholder()
    before = S.past_value(h, 0.5)
    step = L.LSTM(2)(before, S.past_value(c), x)
    step.replace_placeholders({h: step.outputs[0], c: step.outputs[1]})
    return C.combine([before, step.outputs[0]])


@model(GRU=1, bidirectional=1)
def folded_gru():
    return both_ways(lambda: L.GRU(4), steps(), L.Fold)


@model(GRU=1, RNN=2)
def activations_in_cells():
    x = L.Recurrence(L.GRU(4, activation=C.relu), initial_state=weight(4))(steps())
    x = L.Recurrence(L.RNNStep(2, enable_self_stabilization=True), go_backwards=True)(x)
    return L.Recurrence(L.RNNStep(3, activation=lambda a: C.leaky_relu(a, 0.25)))(x)


@model(RNN=3, loops=1)  # Nothing bounds the Softplus.
def rare_activations():
    x = steps()
    functions = C.softplus, C.elu, C.softsign, lambda a: C.hard_sigmoid(a, 0.2, 0.5)
    return [L.Recurrence(L.RNNStep(2, activation=f))(x) for f in functions]


@model(loops=1)
def projected_rnn():
    return L.Recurrence(L.RNNStep(2, 4, activation=C.tanh))(steps())


@model(loops=1)
def stabilized_gru():
    """The stabiliser scales the state that the update gate keeps, which no GRU does."""
    return L.Recurrence(L.GRU(4, enable_self_stabilization=True))(steps())


@model(LSTM=2)
def encoder_decoder():
    h, c = L.Fold(L.LSTM(4), go_backwards=True, return_full_state=True)(steps()).outputs
    return L.RecurrenceFrom(L.LSTM(4))(h, c, steps(2, "y", sequence_axis=C.Axis("target")))


@model(LSTM=1)
def states_in_and_out():
    layer = L.RecurrenceFrom(L.LSTM(4), return_full_state=True)
    h, c = layer(rows(4, "h0"), rows(4, "c0"), steps()).outputs
    return [h, S.last(h), S.last(c)]


@model(GRU=1, bidirectional=1)
def sequence_as_initial_state():
    other = steps(4, "y", sequence_axis=C.Axis("other"))
    x = steps()
    return [L.RecurrenceFrom(L.GRU(4), go_backwards=back)(other, x) for back in (0, 1)]


@model(loops=1)
def every_cell_state():
    return list(L.Recurrence(L.LSTM(4), return_full_state=True)(steps()).outputs)


@model(LSTM=3)
def clones():
    x = steps()
    layer = L.Recurrence(L.LSTM(3))(x)
    frozen, shared = (layer.clone(method, {x: C.placeholder()}) for method in ("freeze", "share"))
    return shared(frozen(layer + x))


@model(LSTM=1, bidirectional=1)
def tagger():
    x = L.Embedding(4)(C.one_hot(steps((), "ids7"), 6, sparse_output=True))
    return C.softmax(L.Dense(3)(both_ways(lambda: L.LSTM(2), L.LayerNormalization()(x))))


@model(LSTM=1, GRU=1)
def one_hot_into_cells():
    ids = steps(1, "ids7")
    few, many = (C.reshape(C.one_hot(ids, count), count) for count in (5, 9))
    return [L.Recurrence(L.LSTM(2))(few), L.Recurrence(L.GRU(2))(many)]


@model(GRU=1)
def sparse_input():
    return L.Fold(L.GRU(2))(L.Embedding(3)(steps(6, is_sparse=True)))


@model(GRU=1, loops=1)
def attention():
    encoded = L.Recurrence(L.GRU(3))(steps())
    attend, cell = L.AttentionModel(2), L.GRU(3)
    y = steps(2, "y", sequence_axis=C.Axis("target"))
    return by_hand(y, lambda y, h: [cell(h, C.splice(y, attend(encoded, h)))], [3])


@model(loops=1)
def attention_over_a_window():
    attend, cell = L.AttentionModel(2, attention_span=2, attention_axis=-3), L.RNNStep(3)
    x, y = steps(), steps(2, "y", sequence_axis=C.Axis("target"))
    return by_hand(y, lambda y, h: [cell(h, C.splice(y, C.reshape(attend(x, h), 3)))], [3])


@model(loops=2)
def greedy_decoder():
    step = L.Dense(3) >> C.hardmax
    unfold = L.UnfoldFrom(step, until_predicate=lambda w: w[0], length_increase=1.5)
    x = steps()
    return unfold(initial_state=C.hardmax(S.first(x)), dynamic_axes_like=x)


@model(loops=3)
def other_recurrences():
    x = steps()
    far = by_hand(x, lambda x, h: [C.tanh(x + h)], [3], lambda h, _: S.future_value(h, 0.5, 2))
    return [L.Recurrence(C.plus)(x), L.Fold(C.element_max, initial_state=-9)(x), far]


@model(loops=1)
def convolutional_recurrence():
    def step(x, h):
        return [C.tanh(C.convolution(weight(2, 2, 3, 3), x + h, auto_padding=[False, True, True]))]

    return by_hand(steps((2, 4, 3)), step, [(2, 4, 3)])


@model(LSTM=1)
def convolution_then_lstm():
    x = L.Convolution((2, 3), 2, pad=True, activation=C.relu)(steps((2, 4, 5)))
    x = L.MaxPooling((2, 2), strides=2)(L.BatchNormalization(map_rank=1)(x))
    return L.Recurrence(L.LSTM(2))(L.Dense(3)(x))


@model(GRU=1)
def convolution_along_time():
    x = L.Convolution(3, 2, sequential=True, pad=True, reduction_rank=1)(steps())
    return L.Recurrence(L.GRU(2))(L.SequentialConvolution(3, 2, pad=True, strides=2)(x))


@model(LSTM=1, GRU=1)
def rows_of_different_lengths():
    x = C.to_sequence(rows((5, 3)), rows((), "lengths5"))
    forward, backward = L.Recurrence(L.LSTM(2))(x), L.Recurrence(L.GRU(2), go_backwards=True)(x)
    ends = [S.last(forward), S.first(backward), S.reduce_max(x), S.future_value(x, 2, 2)]
    return [forward, backward, S.softmax(x), *ends, *S.unpack(x, 7).outputs]


@model(LSTM=1, bidirectional=1)
def bidirectional_with_lengths():
    return both_ways(lambda: L.LSTM(2), C.to_sequence(rows((5, 3)), rows((), "lengths5")))


@model(LSTM=1)
def static_time_axis():
    hidden = L.Recurrence(L.LSTM(2))(C.to_sequence(rows((4, 3))))
    return L.Dense(2)(C.reshape(S.unpack(hidden, 0, no_mask_output=True), (4, 2)))


@model(loops=1)
def float64():
    with C.default_options(dtype=np.float64):
        return S.last(L.Recurrence(L.LSTM(2), initial_state=0.25)(steps()))


@model()
def sequence_slices():
    x = steps()
    bounds = (1, 0), (0, -1), (1, 3), (-3, -1), (0, 2), (-2, 0), (1, 2), (1, -1)
    return [S.first(x), S.last(x), S.is_first(x), S.is_last(x), *(S.slice(x, *b) for b in bounds)]


@model()
def sequence_operations():
    x, v = steps(), rows(3)
    flags = C.greater(x[0] + 99 * S.is_first(x), 0)
    picked = S.gather(x, flags)
    return [
        *(f(x) for f in (S.reduce_sum, S.reduce_max, S.softmax, S.past_value)),
        *(S.past_value(x, v, 2), S.future_value(x, weight(3), 7), S.broadcast_as(v, x) * x),
        *(picked, S.where(flags), S.scatter(picked * 2, flags), S.last(picked)),
        *S.unpack(x, 0).outputs,
        C.to_sequence_like(S.unpack(x, 0, no_mask_output=True) * v, x),
        C.times(
            x[0:1],
            C.reshape(x, (1, 3)),
            1,
            C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK,
        ),
    ]


@model()
def unary():
    x = steps((2, 3))
    names = [
        "negate",
        "sigmoid",
        "tanh",
        "relu",
        "exp",
        "log",
        "sqrt",
        "floor",
        "ceil",
        "round",
        "abs",
        "reciprocal",
        "sin",
        "cos",
        "sinh",
        "cosh",
        "asinh",
        "atan",
        "elu",
        "selu",
        "softplus",
        "softsign",
        "square",
        "softmax",
        "hardmax",
        "log_softmax",
        "stop_gradient",
        "zeros_like",
        "ones_like",
        "element_not",
    ]
    bounded = C.tan, C.asin, C.acos, C.atanh
    at_zero = [f(C.relu(x)) for f in (C.log, C.reciprocal)]
    return [getattr(C, name)(x) for name in names] + [f(C.tanh(x) * 0.9) for f in bounded] + at_zero


@model()
def binary():
    x, y = C.round(steps((2, 3))), C.round(steps(3, "y"))
    names = [
        "plus",
        "minus",
        "element_times",
        "element_divide",
        "log_add_exp",
        "equal",
        "not_equal",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
        "element_max",
        "element_min",
        "element_and",
        "element_xor",
        "pow",
    ]
    return [
        *(getattr(C, name)(x, y) for name in names),
        *(C.clip(x, -1, 0.5), C.clip(x, y, weight(2, 1)), C.element_select(y, x, weight(3))),
        *(C.param_relu(weight(3), x), C.cast(x, np.float64), C.cosine_distance(x[0] + 0.5, y)),
    ]


@model()
def products():
    x, y, ids = steps((2, 3)), steps((3, 4), "y"), steps(2, "ids7")
    return [
        *(C.times(x, weight(3, 4)), C.times(x, weight(2, 3, 4)), C.times(x, weight(3, 2, 2), 2)),
        *(C.times(x, y), C.times(weight(2, 3), y), C.times(x, weight(3))),
        *(C.times_transpose(x, weight(4, 3)), C.times_transpose(x[0], weight(1, 3))),
        C.times_transpose(*[C.reshape(x, 6)] * 2),
        C.times(x, C.times(weight(3, 2), weight(2, 2))),
        C.gather(weight(7, 2), C.abs(ids)),
        *(C.one_hot(ids, 5, axis=axis) for axis in (0, -1)),
    ]


@model()
def reductions():
    x, v = steps((2, 3, 4)), rows((2, 3))
    names = ["sum", "mean", "max", "min", "prod", "log_sum_exp", "l1", "l2", "sum_square"]
    special = C.Axis.all_static_axes(), C.Axis.all_axes(), C.Axis.default_batch_axis()
    return [
        *(getattr(C, "reduce_" + name)(x, axis=1) for name in names),
        *(C.reduce_sum(x), C.reduce_max(x, [0, 2]), C.reduce_mean(x, -1, keepdims=False)),
        *(C.reduce_mean(v, axis) for axis in special),
        *(C.argmax(x, 1), C.argmin(x, -1), C.argmax(v), C.softmax(x, 1), *C.top_k(x, 2, 1).outputs),
        C.mean_variance_normalization(x),
        C.per_dim_mean_variance_normalize(x, weight(2, 3, 4).value, weight(2, 3, 4).value),
    ]


@model()
def shapes():
    x, v = steps((4, 2, 6)), rows((1, C.FreeDimension, 3))
    pads = [(0, 1), (1, 0), (2, 3)]
    return [
        *(C.reshape(x, (-1, 3)), C.reshape(x, (3, 2), 2, 3), C.flatten(x, 2), C.expand_dims(x, 1)),
        *(C.squeeze(x[1]), C.squeeze(x[1, 0], 1), C.transpose(x, (2, 0, 1)), C.swapaxes(x, 0, -1)),
        *(x[1:3, :, -2:], C.slice(x, 2, 1, 6, 2), C.slice(x, 2, 1, 5, -1), C.slice(x, 2, 0, 6, -4)),
        *(C.splice(x, x[0], axis=0), C.splice(x, weight(6), axis=1), C.splice(x, x * 2, axis=-4)),
        *(C.pad(x, pads, mode, 1.5) for mode in (0, 1, 2)),
        *(C.depth_to_space(x, 2), C.space_to_depth(x, 2)),
        *(C.reshape(v, (-1, 1), 1, 3), C.splice(v, v, axis=1), C.to_batch(C.unpack_batch(v) * 2)),
    ]


@model()
def windows():
    x, tiny = rows((2, 7, 6)), C.constant(1e-5, 2)
    return [
        L.Convolution((2, 3), 3, strides=(3, 2), pad=True)(x),
        L.Convolution((4, 1), 3, strides=(1, 4), pad=(True, False))(x),
        C.convolution(weight(4, 1, 3, 2), x, auto_padding=[False], groups=2),
        L.Convolution(3, 2, reduction_rank=0)(rows(6, "w")),
        C.convolution(weight(3, 2, 3, 3), x, strides=(2, 1, 1)),
        L.ConvolutionTranspose((3, 2), 3, strides=2, pad=True, output_shape=(14, 11))(x),
        L.ConvolutionTranspose((3, 2), 1, strides=(2, 3))(x),
        L.MaxPooling((3, 2), strides=(2, 3), pad=True)(x),
        L.AveragePooling((2, 3), strides=2, pad=True)(x),
        C.pooling(x, C.AVG_POOLING, (3, 3), auto_padding=[True], include_pad=True),
        C.pooling(x, C.MAX_POOLING, (2, 3), (2, 2), ceil_out_dim=True),
        L.GlobalAveragePooling()(x),
        L.GlobalMaxPooling()(x),
        C.local_response_normalization(rows((4, 2, 3), "u"), 1, 1, 0.5, 0.75),
        L.BatchNormalization()(x),
        C.batch_normalization(
            x, weight(2), weight(2), tiny, tiny, True, epsilon=1e-7, use_cudnn_engine=True
        ),
    ]
