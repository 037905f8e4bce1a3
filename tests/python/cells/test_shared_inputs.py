"""An input of one row that the whole batch shares."""

import numpy as np
import pytest

from cells.plain import INPUTS, OUTPUTS, SEQUENCE, STATE, UNITS, checked, gru, lstm, scanned, zeros
from support import Graph, assert_same, convert, random_feeds


@pytest.mark.parametrize("cell", [lstm, gru])
@pytest.mark.parametrize("start", ["fed", "zeros"])
def test_sequence_of_one_row_for_a_batch_of_states(cell, start):
    g = Graph()
    h = g.input("h", STATE)
    first = [h if start == "fed" else h * 0.0, h][: 1 + (cell is lstm)]
    g.output("y", scanned(g, cell(g), g.input("x", ["T", 1, INPUTS]), first)[0], OUTPUTS)
    result = checked(g)
    assert (sum(result.fused.values()), result.loops) == (1, 0)
    assert result.report["layers"][0]["input_size"] == INPUTS


def with_extra(g, use, unrolled=False):
    xs, step = g.input("x", [4, "B", INPUTS] if unrolled else SEQUENCE), use(g)
    h = zeros(g, xs)
    if not unrolled:
        return g.output("y", scanned(g, step, xs, [h])[1], STATE)
    h = g.input("h", STATE)
    for t in range(4):
        (h,) = step(g.Gather(xs, np.int64(t)), h)
    return g.output("y", h, STATE)


def context(g):
    w, r, v = g.random(INPUTS, UNITS), g.random(UNITS, UNITS), g.random(2, UNITS)
    extra = g.input("extra", [1, 2])
    return lambda x, h: (g.Tanh(x @ w + h @ r + extra @ v),)


def bias(g):
    w, r, extra = g.random(INPUTS, UNITS), g.random(UNITS, UNITS), g.input("extra", [UNITS])
    return lambda x, h: (g.Tanh(x @ w + (h @ r + extra)),)


def scale(g):
    w, r, extra = g.random(INPUTS, UNITS), g.random(UNITS, UNITS), g.input("extra", [UNITS])
    return lambda x, h: (g.Tanh(x @ w + (h @ r) * extra),)


@pytest.mark.parametrize("unrolled", [False, True])
@pytest.mark.parametrize("use", [context, bias])
def test_input_beside_the_sequence(use, unrolled):
    g = Graph()
    with_extra(g, use, unrolled)
    result = checked(g)
    assert (result.fused, result.loops, result.ops["Tanh"]) == ({"RNN": 1}, 0, 0)


def test_scale_that_is_fed_stays():
    g = Graph()
    with_extra(g, scale)
    assert checked(g).reasons == ["variable-weights"]


def test_shared_sequence_under_a_mask_for_each_row():
    g = Graph()
    step, keep = gru(g), g.Greater(g.input("keep", ["T", "B", 1]), 0.0)

    def body(h, x, flag):
        return [g.Where(flag, step(x, h)[0], h)]

    (last,) = g.scan(body, [zeros(g, keep)], [g.input("x", ["T", 1, INPUTS]), keep])
    g.output("y", last, STATE)
    result = convert(g.model())
    assert (result.fused, result.loops) == ({"GRU": 1}, 0)
    assert_same(g.model(), result.model, *(random_feeds(g.model(), T=6, B=b) for b in (1, 4)))
