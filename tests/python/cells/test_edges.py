"""Inputs at which a careless rewrite of a loop would differ from its source."""

import numpy as np
import pytest
from onnx import TensorProto

from cells import layers
from cells.plain import INPUTS, SEQUENCE, STATE, UNITS, checked, gru, scanned, zeros
from support import Graph, assert_same, convert, random_feeds

LARGEST = np.iinfo(np.int64).max


def test_step_that_would_fail_stays_under_its_condition():
    g = Graph()
    xs, cell = g.input("x", SEQUENCE), gru(g, 2 * INPUTS)

    def body(t, go, h):
        def step():
            start = g.unsqueeze(t, 0)
            window = g.Transpose(g.Slice(xs, start, start + 2, [0]), perm=[1, 0, 2])
            return cell(g.Reshape(window, [0, 2 * INPUTS]), h)

        return [go, *g.branch(g.Less(t + 1, g.size(xs, 0)), step, lambda: [h])]

    g.output("h", g.loop(body, g.size(xs, 0), True, [zeros(g, xs)])[0], STATE)
    assert checked(g).ops["If"] == 1


@pytest.mark.parametrize("limit", [LARGEST, 2, -LARGEST])
def test_limit_that_is_fed_does_not_overflow(limit):
    g = Graph()
    xs, cell, n = g.input("x", SEQUENCE), gru(g), g.input("n", [], np.int64)

    def body(t, _, h):
        return [g.Less(t, n), *cell(g.Gather(xs, t), h)]

    g.output("h", g.loop(body, g.size(xs, 0), True, [zeros(g, xs)])[0], STATE)
    assert checked(g, n=lambda *_: np.int64(limit)).fused == {"GRU": 1}


def test_flip_does_not_pass_a_scale_that_varies_along_it():
    g = Graph()
    normal = g.LayerNormalization(g.flip(g.input("x", [5, 4]), 0), g.random(5, 4))
    g.output("y", g.flip(normal, 0), [5, 4])
    assert checked(g).ops["Slice"] == 2


def test_narrowing_cast_of_data_stays():
    g = Graph()
    narrow = g.Cast(g.input("n", [1], np.int64), to=TensorProto.INT32)
    g.output("y", g.Cast(narrow, to=TensorProto.INT64), [1], np.int64)
    assert checked(g, n=lambda *_: [2**40 + 5]).ops["Cast"] == 2


def test_length_that_wraps_in_a_cast():
    g = Graph()
    xs, cell = g.input("x", SEQUENCE), gru(g)
    lengths = g.Cast(g.input("lengths", ["B", 1], np.int64), to=TensorProto.INT32)

    def body(t, go, h):
        valid = g.Less(g.Cast(t, to=TensorProto.INT32), lengths)
        return [go, g.Where(valid, cell(g.Gather(xs, t), h)[0], h)]

    g.output("h", g.loop(body, g.size(xs, 0), True, [zeros(g, xs)])[0], STATE)
    assert checked(g, lengths=lambda rng, t, b: np.full((b, 1), 2**32 + 1)).fused == {"GRU": 1}


def test_window_that_leaves_the_sequence_stays_under_its_condition():
    g = Graph()
    xs, cell = g.input("x", [4, 2, INPUTS]), gru(g)
    lengths = g.input("lengths", [2, 1], np.int64)

    def body(t, go, h):
        def step():
            start = g.unsqueeze(t, 0)
            x = g.Reshape(g.Slice(xs, start, start + 1, [0]), [2, INPUTS])
            return [g.Where(g.Less(t, lengths), cell(x, h)[0], h)]

        is_done = g.GreaterOrEqual(t, g.ReduceMax(lengths, keepdims=0))
        return [go, *g.branch(is_done, lambda: [h], step)]

    g.output("h", g.loop(body, 6, True, [zeros(g, xs)])[0], [2, UNITS])
    checked(g, lengths=lambda *_: [[4], [2]])


@pytest.mark.parametrize(
    "output",
    [
        lambda g, h, z: g.Gemm(h, g.random(UNITS, UNITS), z, beta=0.0),
        lambda g, h, z: h + z * 0.0,
    ],
    ids=["ignored", "spreads"],
)
def test_nan_in_a_term_that_counts_for_nothing(output):
    g = Graph()
    xs, zs, cell = g.input("x", SEQUENCE), g.input("z", ["T", "B", UNITS]), gru(g)

    def body(h, x, z):
        (h,) = cell(x, h)
        return [h, output(g, h, z)]

    g.output("y", g.scan(body, [zeros(g, xs)], [xs, zs])[1], ["T", "B", UNITS])
    result = checked(g, z=lambda rng, t, b: np.full((t, b, UNITS), np.nan, np.float32))
    assert (result.fused, result.loops) == ({"GRU": 1}, 0)


def test_zero_state_with_more_rows_than_the_input():
    g = Graph()
    _, h = scanned(g, gru(g), g.input("x", SEQUENCE), [np.zeros((3, UNITS), np.float32)])
    g.output("h", h, [3, UNITS])
    result = convert(g.model())
    assert result.fused == {"GRU": 1}
    assert_same(g.model(), result.model, *(random_feeds(g.model(), T=4, B=n) for n in (1, 3)))


def test_backward_slice_with_no_end():
    g = Graph()
    xs = g.Slice(g.input("x", [4, "B", INPUTS]), [-1], [LARGEST], [0], [-1])
    cell = gru(g)
    ys, _ = layers.counted_loop(g, lambda t, x, h: cell(x, h) * 2, xs, [zeros(g, xs)], False, 4)
    g.output("y", ys, [4, "B", UNITS])
    assert checked(g).fused == {"GRU": 1}


def test_output_that_is_not_finite_at_zero_is_not_zeroed_by_a_product():
    g = Graph()
    xs, cell = g.input("x", SEQUENCE), gru(g)

    def body(h, x, flag):
        (new,) = cell(x, h)
        unit = new / g.Abs(new)
        return [g.Where(flag, new, h), unit * g.Cast(flag, to=TensorProto.FLOAT)]

    mask = g.input("mask", ["T", "B", 1], np.bool_)
    g.output("y", g.scan(body, [zeros(g, xs)], [xs, mask])[1], ["T", "B", UNITS])
    assert checked(g).fused == {"GRU": 1}


def test_sigmoid_under_a_logarithm_keeps_its_small_values():
    g = Graph()
    g.output("y", g.Log(1.0 / (1.0 + g.Exp(-g.input("x", [3])))), [3])
    assert checked(g, x=lambda *_: np.float32([-12, -17, -30])).ops["Sigmoid"] == 0


def test_constant_state_that_is_folded_into_the_first_step():
    g = Graph()
    xs, cell = g.input("x", [4, 2, INPUTS]), gru(g)
    state = g.Expand(g.random(1, UNITS), [2, UNITS])
    step = lambda t, x, h: cell(x, h) * 2  # noqa: E731
    g.output("y", layers.unrolled_gathers(g, step, xs, [state], False, 4)[0], [4, 2, UNITS])
    assert checked(g).fused["GRU"] >= 1
