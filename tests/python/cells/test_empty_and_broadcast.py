"""Sequences of no steps, and operands of one row whose size is open."""

import numpy as np
import pytest

from cells import layers
from cells.plain import INPUTS, OUTPUTS, SEQUENCE, STATE, UNITS, fused, gru, lstm, scanned, zeros
from support import Graph, assert_same, convert, evaluate, random_feeds
from support.litert import convert_to_tflite

ROWS = ["R", UNITS]


def agree(g, *sizes):
    model = g.model()
    result = convert(model)
    assert_same(model, result.model, *(random_feeds(model, **each) for each in sizes))
    return result


def rnn(g):
    w, r = g.random(INPUTS, UNITS), g.random(UNITS, UNITS)
    return lambda x, h: (g.Tanh(x @ w + h @ r),)


def projected(g):
    step, projection, bias = lstm(g), g.random(UNITS, UNITS), g.random(UNITS)

    def project(x, h, c):
        h, c = step(x, h, c)
        return h @ projection + bias, c

    return project


def loop_over(g, xs, step, states):
    return g.loop(
        lambda t, go, *old: [go, *step(g.Gather(xs, t), *old)], g.size(xs, 0), None, states
    )


@pytest.mark.parametrize(("cell", "count"), [(lstm, 2), (projected, 2), (gru, 1), (rnn, 1)])
def test_an_empty_chunk_hands_the_state_back(cell, count):
    g = Graph()
    xs, states = g.input("x", SEQUENCE), [g.input(name, STATE) for name in "hc"[:count]]
    for name, last in zip("hc", loop_over(g, xs, cell(g), states), strict=False):
        g.output(name + "_out", last, STATE)
    result = agree(g, {"T": 0, "B": 2}, {"T": 3, "B": 2})
    assert (sum(result.fused.values()), result.loops) == (1, 0)


def test_an_empty_chunk_leaves_a_stream_as_it_is():
    g = Graph()
    xs = g.input("x", SEQUENCE)
    g.output("y", scanned(g, lstm(g), xs, [zeros(g, xs)] * 2)[0], OUTPUTS)
    result = convert(g.model(), "--stream")
    states = [np.full((2, UNITS), number, np.float32) for number in (0.25, 0.5)]
    feeds = {f"state_in_{index}": state for index, state in enumerate(states)}
    _, *after = result.run({"x": np.zeros((0, 2, INPUTS), np.float32)} | feeds)
    np.testing.assert_array_equal(after, states)


def test_a_fused_source_keeps_its_zeros_for_no_steps():
    g = Graph()
    state = g.input("h", [1, "B", UNITS])
    g.output("y", fused(g, "LSTM", g.input("x", SEQUENCE), None, state)[1], [1, "B", UNITS])
    assert agree(g, {"T": 0, "B": 2}).ops["Where"] == 0


@pytest.mark.parametrize("output", [lambda g, h: h, lambda g, h: g.Relu(h)])
@pytest.mark.parametrize("start", ["fed", "filled", "of another shape"])
def test_a_state_that_no_step_reads_keeps_its_own_start(output, start):
    g = Graph()
    xs, cell = g.input("x", SEQUENCE), lstm(g)
    first = {
        "fed": lambda: g.input("first", STATE),
        "filled": lambda: zeros(g, xs) + 7.0,
        "of another shape": lambda: g.input("first", ["R", UNITS]),
    }[start]()

    def step(x, h, c, _):
        h, c = cell(x, h, c)
        return h, c, output(g, h)

    last = loop_over(g, xs, step, [g.input("h", STATE), g.input("c", STATE), first])[2]
    g.output("y", last, [None, UNITS])
    assert agree(g, {"T": 0, "B": 2, "R": 2}, {"T": 3, "B": 2, "R": 5}).fused == {"LSTM": 1}


def test_the_last_slice_of_no_steps_is_empty():
    g = Graph()
    y = g.squeeze(fused(g, "LSTM", g.input("x", SEQUENCE))[0], 1)
    g.output("y", g.slice(y, -1, 2**63 - 1, 0), [None, "B", UNITS])
    agree(g, {"T": 0, "B": 2}, {"T": 3, "B": 2})


def masked(g, cell, flag_at):
    def step(t, x, *old):
        kept = [g.Where(flag_at(t), a, b) for a, b in zip(cell(x, *old), old, strict=True)]
        return kept[0], *kept

    return step


@pytest.mark.parametrize("masking", ["mask", "lengths"])
@pytest.mark.parametrize("backwards", [False, True])
def test_any_operand_may_have_one_row(masking, backwards):
    g = Graph()
    xs = g.input("x", SEQUENCE)
    if masking == "mask":
        mask = g.input("mask", ["T", "M", 1], np.bool_)
        step = masked(g, lstm(g), lambda t: g.Gather(mask, t))
    else:
        lengths = g.input("lengths", ["M", 1], np.int64) + 2
        step = masked(g, lstm(g), lambda t: g.Less(t, lengths))
    states = [g.input("h", ["H", UNITS]), g.input("c", ["C", UNITS])]
    g.output("y", layers.counted_loop(g, step, xs, states, backwards, 0)[0], [None] * 3)
    sizes = [dict(zip("BMHC", rows, strict=True), T=4) for rows in np.eye(4, dtype=int) * 2 + 1]
    result = agree(g, *sizes, {"T": 4, "B": 3, "M": 1, "H": 3, "C": 3})
    assert (result.fused, result.loops) == ({"LSTM": 1}, 0)


def test_directions_with_states_of_their_own_still_pair():
    g = Graph()
    xs, lengths = g.input("x", SEQUENCE), g.input("lengths", ["M", 1], np.int64) + 2
    halves = []
    for name in "FR":
        step = masked(g, gru(g), lambda t: g.Less(t, lengths))
        state = g.input(name, [name, UNITS])
        halves.append(layers.counted_loop(g, step, xs, [state], name == "R", 0)[1][0])
    g.output("y", g.Concat(*halves, axis=1), [None, 2 * UNITS])
    sizes = [{"T": 4, "B": b, "M": m, "F": 3, "R": 3} for b, m in [(3, 3), (1, 3), (3, 1), (1, 1)]]
    assert agree(g, *sizes).bidirectional == 1


def test_two_inputs_of_a_cell_broadcast():
    g = Graph()
    xs, context = g.input("x", SEQUENCE), g.input("context", ["R", 2])
    w, v, r = g.random(INPUTS, UNITS), g.random(2, UNITS), g.random(UNITS, UNITS)
    step = lambda x, h: [g.Tanh(x @ w + context @ v + h @ r)]  # noqa: E731
    g.output("y", loop_over(g, xs, step, [zeros(g, xs)])[0], [None, UNITS])
    assert agree(g, {"T": 3, "B": 3, "R": 1}, {"T": 3, "B": 1, "R": 3}).fused == {"RNN": 1}


def test_a_hoisted_product_keeps_the_rows_of_a_zero_state():
    g = Graph()
    xs, r = g.input("x", SEQUENCE) @ g.random(INPUTS, UNITS), g.random(UNITS, UNITS)
    step = lambda x, h: [g.Tanh(x + h @ r)]  # noqa: E731
    g.output("y", loop_over(g, xs, step, [np.zeros((3, UNITS), np.float32)])[0], [3, UNITS])
    result = agree(g, {"T": 3, "B": 1}, {"T": 3, "B": 3})
    assert (result.fused, result.ops["MatMul"]) == ({"RNN": 1}, 0)


def test_a_mask_that_is_all_true_keeps_its_rows():
    g = Graph()
    xs = g.input("x", SEQUENCE)
    lengths = g.Expand(g.size(xs, 0), g.Shape(g.input("like", ["R", 1])))
    step = masked(g, gru(g), lambda t: g.Less(t, lengths))
    g.output("y", layers.counted_loop(g, step, xs, [zeros(g, xs)], False, 0)[0], [None] * 3)
    assert agree(g, {"T": 3, "B": 1, "R": 3}, {"T": 3, "B": 3, "R": 1}).fused == {"GRU": 1}


@pytest.mark.parametrize("start", ["fed", "zeros"])
def test_a_held_value_broadcasts(start):
    g = Graph()
    xs, mask = g.input("x", OUTPUTS), g.input("mask", ["T", "M", 1], np.bool_)
    first = g.input("first", ROWS)
    step = masked(g, lambda x, _: [x], lambda t: g.Gather(mask, t))
    first = first if start == "fed" else g.ConstantOfShape(g.Shape(first))
    g.output("y", layers.counted_loop(g, step, xs, [first], False, 0)[0], [None] * 3)
    sizes = [dict(zip("BMR", rows, strict=True), T=4) for rows in np.eye(3, dtype=int) * 2 + 1]
    assert agree(g, *sizes).loops == 0


def test_an_output_that_repeats_the_rows_keeps_them():
    g = Graph()
    xs, cell, like = g.input("x", SEQUENCE), gru(g), g.input("like", ROWS)

    def step(t, x, h):
        (h,) = cell(x, h)
        return g.Expand(h, g.Shape(like)), h

    g.output("y", layers.counted_loop(g, step, xs, [zeros(g, xs)], False, 0)[0], [None] * 3)
    assert agree(g, {"T": 3, "B": 1, "R": 3}).fused == {"GRU": 1}


def test_unrolled_steps_with_flags_of_two_shapes():
    g = Graph()
    xs, mask = g.input("x", [4, 3, INPUTS]), g.input("mask", [4, 3, 1], np.bool_)
    flags = [g.input("go", [], np.bool_), *(g.Gather(mask, t) for t in (1, 2, 3))]
    cell, h = gru(g), g.input("h", [3, UNITS])
    for t, flag in enumerate(flags):
        h = g.Where(flag, cell(g.Gather(xs, t), h)[0], h)
    g.output("y", h, [3, UNITS])
    assert agree(g, {}, {"seed": 1}).fused["GRU"] >= 1


@pytest.mark.parametrize("mixes_rows", [False, True])
def test_loop_whose_state_has_one_row_at_first(mixes_rows):
    """Spreading the state beforehand would change a sum over its rows."""
    g = Graph()
    xs, cell = g.input("x", SEQUENCE), rnn(g)

    def step(x, h):
        return cell(x, h + g.reduce("ReduceSum", h, 0) if mixes_rows else h)

    g.output("y", loop_over(g, xs, step, [g.input("h", ROWS)])[0], STATE)
    sizes = [{"T": 3, "B": rows, "R": first} for rows, first in ((3, 3), (3, 1), (1, 3))]
    assert bool(agree(g, *sizes).fused) != mixes_rows


@pytest.mark.parametrize(("cell", "count"), [(lstm, 2), (rnn, 1)])
def test_an_empty_chunk_hands_the_state_back_in_tflite(cell, count):
    g = Graph()
    xs = g.input("x", ["T", 2, INPUTS])
    states = [g.input(name, [2, UNITS]) for name in "hc"[:count]]
    for name, last in zip("hc", loop_over(g, xs, cell(g), states), strict=False):
        g.output(name + "_out", last, [2, UNITS])
    model = g.model()
    result = convert_to_tflite(model)
    assert result.fused
    feeds = [random_feeds(model, T=steps) for steps in (4, 0, 3)]
    result.check(*((list(each.values()), evaluate(model, each)) for each in feeds))


@pytest.mark.parametrize(("cell", "count"), [(lstm, 2), (gru, 1), (rnn, 1)])
def test_unrolled_steps_keep_the_rows_of_a_state_of_zeros(cell, count):
    g = Graph()
    xs, step = g.input("x", [3, "B", INPUTS]), cell(g)
    states = [g.ConstantOfShape(g.Shape(g.input("like", ROWS)))] * count
    for t in range(3):
        states = step(g.Gather(xs, t), *states)
    g.output("y", states[0], ROWS)
    assert sum(agree(g, {"B": 1, "R": 2}, {"B": 2, "R": 2}, {"B": 2, "R": 1}).fused.values()) == 1


@pytest.mark.parametrize(("cell", "count"), [(lstm, 2), (gru, 1)])
def test_state_that_is_viewed_with_the_batch_of_the_input(cell, count):
    g = Graph()
    xs = g.input("x", SEQUENCE)
    rows = g.Concat(g.Gather(g.Shape(xs), [1]), [-1], axis=0)
    states = [g.Reshape(g.input(name, [1, *STATE]), rows) for name in "hc"[:count]]
    g.output("y", loop_over(g, xs, cell(g), states)[0], STATE)
    result = agree(g, {"T": 3, "B": 2}, {"T": 2, "B": 1})
    assert (sum(result.fused.values()), result.loops) == (1, 0)


@pytest.mark.parametrize("batch", ["B", 3])
@pytest.mark.parametrize("mixes_rows", [False, True])
def test_previous_state_that_has_one_row_at_first(mixes_rows, batch):
    g = Graph()
    xs, cell = g.input("x", ["T", batch, INPUTS]), rnn(g)

    def step(t, go, h):
        (new,) = cell(g.Gather(xs, t), h)
        return [go, new, g.reduce("ReduceSum", h, 0) if mixes_rows else h + new]

    _, ys = g.loop(step, g.size(xs, 0), None, [g.input("h", [1, UNITS])])
    g.output("y", ys, ["T", None, UNITS])
    result = agree(g, {"T": 3, "B": 3})
    assert bool(result.fused) == (not mixes_rows)


def test_previous_state_that_is_stacked():
    g = Graph()
    xs, cell = g.input("x", SEQUENCE), rnn(g)
    h0 = g.input("h", STATE)
    _, ys = g.loop(lambda t, go, h: [go, *cell(g.Gather(xs, t), h), h], g.size(xs, 0), None, [h0])
    g.output("y", ys, OUTPUTS)
    assert agree(g, {"T": 3, "B": 2}, {"T": 1, "B": 1}).fused == {"RNN": 1}
