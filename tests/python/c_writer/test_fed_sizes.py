"""Sizes inside a model that the data or a step decides. ONNX Runtime is the oracle."""

import numpy as np
import pytest

from c_writer.harness import call_of, calls_of
from c_writer.test_guards import BAD_SIZES, BAD_VALUE, errors_of
from support import random_feeds
from support.c import CResult, expect_c_refusal
from tflite_writer.onnx_cases import I64, Case

END = np.iinfo(np.int64).max


def fed(build):
    """A model of floats [N, T] and an int32 [1], and a function that makes its calls."""
    model = Case(build, (["N", "T"], [1]), dtypes=(np.float32, np.int32)).model()

    def call(number, steps=12):
        feeds = random_feeds(model, N=2, T=steps) | {"x1": np.array([number], np.int32)}
        return call_of(model, feeds)

    return model, call


def test_a_window_of_fixed_width_at_a_fed_offset():
    def build(g, x, narrow):
        i = g.Cast(narrow, to=I64)
        start, end = (g.Cast((narrow + np.int32(k)) * np.int32(2), to=I64) for k in (0, 1))
        return [
            g.Slice(x, i, i + 4, [1]),
            g.Slice(x, i + 3, i, [1], [-2]),
            g.Slice(x, start, end, [1]),
            g.Slice(g.random(1, 40), i, i + g.Shape(x, start=1), [1]),
        ]

    model, call = fed(build)
    result = CResult(model).check(call(0), call(5), call(2, steps=7))
    assert result.header.outputs[0].shape[1] == 4
    (x, _), outputs = call(0)
    cut_short = [([x, np.array([i], np.int32)], outputs) for i in (9, 12, -3, 2**31 - 1, -(2**31))]
    assert errors_of(result, [*cut_short, call(1)]) == [BAD_SIZES] * len(cut_short) + [0]


def test_any_offset_is_right_where_the_outputs_keep_their_sizes():
    def build(g, x, narrow):
        i = g.Cast(narrow, to=I64)
        head, tail = g.Slice(x, [0], i, [1]), g.Slice(x, i, [END], [1])
        missing = g.Shape(x, start=1) - g.Shape(head, start=1)
        steps = g.Range(0, g.Min(g.squeeze(i, 0), g.size(x, 1)), 1)
        length = g.Shape(x, start=1)
        start = g.Where(g.Less(length, 7), [END], length - 9)
        return [
            g.reduce("ReduceSum", g.CumSum(g.Slice(x, start, i, [1]), 1), 1),
            g.Concat(tail, head, axis=1),
            g.Pad(head, g.Concat([0, 0, 0], missing, axis=0)),
            g.reduce("ReduceSum", g.Slice(x, i, i + 4, [1]), 1),
            g.reduce("ReduceSum", g.Gather(x, steps, axis=1), 1),
            # Backwards, the largest integer means no end.
            g.reduce("ReduceSum", g.Slice(x, [-1], i, [1], [-1]), 1),
            g.Slice(
                x, [-1, -1], g.Concat([END], g.Shape(x, start=1) / 2, axis=0), [0, 1], [-1, -1]
            ),
        ]

    model, call = fed(build)
    CResult(model).check(*map(call, (3, 10, -2, 50, 2**31 - 1)))


def test_a_pad_by_fed_amounts_of_a_fixed_sum():
    def build(g, x, before):
        one = np.ones(1, np.int32)
        pads = g.Cast(g.Concat(one, before, one - one, np.int32(5) - before, axis=0), to=I64)
        return [g.Pad(x, pads, 1.5), *(g.Pad(x, pads, mode=m) for m in ("edge", "reflect", "wrap"))]

    model, call = fed(build)
    result = CResult(model).check(*map(call, (0, 2, 5, 7, -1)))
    (x, _), outputs = call(0)
    assert errors_of(result, [([x, np.array([-(2**31)], np.int32)], outputs)]) == [BAD_VALUE]


@pytest.mark.parametrize("width", [None, 100], ids=["open", "too-wide"])
def test_an_output_of_a_fed_size_is_refused(width):
    def build(g, x, i):
        return [g.Slice(x, i, i + width if width else [END], name="culprit")]

    model = Case(build, ([20], [1]), dtypes=(np.float32, np.int64)).model()
    assert "culprit" in expect_c_refusal(model, "unsupported-feature")


def test_states_that_grow_settle_or_only_seem_to_change():
    def build(g, x, rows):
        def step(t, going, grown, cache, newest, queue, spread):
            kept = g.reduce("ReduceSum", cache, 0) + g.reduce("ReduceSum", newest, 0)
            row = g.unsqueeze(g.Gather(x, t) + kept, 0)
            return [
                going,
                g.Concat(grown, g.Transpose(row), axis=1),
                g.slice(g.Concat(cache, g.Sin(row), axis=0), -4, END, 0),
                g.slice(g.Concat(newest, g.Cos(row), axis=0), -1, END, 0),
                g.Concat(g.slice(queue, 1, END, 0), row, axis=0),
                g.Sin(spread + g.reduce("ReduceSum", g.Gather(x, t), 0) * rows),
                g.Slice(g.Concat(x, x, axis=0), g.unsqueeze(t, 0), g.unsqueeze(t + 2, 0)),
            ]

        def only_step(_, __, grown):
            return [False, g.Concat(grown, x, axis=0), g.Sin(grown)]

        states = [g.Transpose(rows), rows, rows, rows, g.slice(x, 0, 1, 0)]
        return [*g.loop(step, g.size(x, 0), None, states), *g.loop(only_step, None, True, [rows])]

    model = Case(build, (["T", 3], ["N", 3])).model()
    CResult(model).check(*calls_of(model, {"T": 2, "N": 1}, {"T": 7, "N": 2}, {"T": 3, "N": 6}))


def test_a_state_that_doubles_is_refused():
    def build(g, x):
        return g.loop(lambda _, going, h: [going, g.Concat(h, h, axis=0)], g.size(x, 0), None, [x])

    assert "changes its shape" in expect_c_refusal(
        Case(build, (["T"],)).model(), "unsupported-feature"
    )


def test_branches_whose_sizes_agree_up_to_a_limit():
    def build(g, x, flag):
        is_set = g.Greater(g.squeeze(flag, 0), np.int32(0))
        return g.branch(is_set, lambda: [g.slice(x, 0, 1000, 1)], lambda: [g.Sin(x)])

    model, call = fed(build)
    result = CResult(model).check(call(1), call(0), call(0, steps=1001))
    (x, _), outputs = call(0, steps=1001)
    assert errors_of(result, [([x, np.ones(1, np.int32)], outputs)]) == [BAD_SIZES]
