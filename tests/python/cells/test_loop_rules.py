"""The rules on loops hold for special numbers, for sizes of 0 and 1, and under broadcasting.

A seed draws a loop with a recurrence, a mask, and work beside the recurrence that needs no state.
No size is declared, and each input is fed with one row or with the whole batch. NaN, infinities and
extreme numbers go into the side work, and into the steps that the mask skips.
"""

import random

import numpy as np
import pytest
from onnx import TensorProto

from cells import layers
from cells.plain import INPUTS, UNITS, gru, lstm
from support import Graph, assert_close, convert, session

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 1e-40, -0.0])
FORMS = [layers.counted_loop, layers.while_loop, layers.appending_loop]


def rnn(g):
    w, r = g.random(INPUTS, UNITS), g.random(UNITS, UNITS)
    return lambda x, h: (g.Tanh(x @ w + h @ r),)


def two_inputs(g):
    step, extra = lstm(g), g.input("extra", [None, 2]) @ g.random(2, INPUTS)
    return lambda x, h, c: step(x + extra, h, c)


def no_cell(g):
    w = g.random(INPUTS, UNITS)
    return lambda x, h: (g.Max(h * 0.9, x @ w),)


def latest(g):
    w = g.random(INPUTS, UNITS)
    return lambda x, h: (x @ w,)


RECURRENCES = {lstm: 2, two_inputs: 2, gru: 1, rnn: 1, no_cell: 1, latest: 1}

SIDE_WORK = [
    lambda g, z, y: z,
    lambda g, z, y: y + z,
    lambda g, z, y: y + z * 0.0,
    lambda g, z, y: y + z - z,
    lambda g, z, y: y * z,
    lambda g, z, y: g.Where(g.Greater(z, 0.0), y, z),
    lambda g, z, y: g.Gemm(y, g.random(UNITS, UNITS), g.slice(z, 0, 1, 0), beta=0.0),
    lambda g, z, y: g.Gemm(z, g.random(UNITS, UNITS), g.random(UNITS), transB=1, alpha=0.5),
    lambda g, z, y: z - g.reduce("ReduceMean", z, 0, keepdims=1),
    lambda g, z, y: g.Reshape(g.Transpose(g.Reshape(z, [0, 1, UNITS]), perm=[0, 2, 1]), [0, UNITS]),
    lambda g, z, y: g.Concat(g.slice(z, 2, UNITS, 1), g.slice(z, 0, 2, 1), axis=1),
    lambda g, z, y: g.Expand(y, g.Shape(z)),
    lambda g, z, y: g.clip(z, -1, 1) / z,
]


class Case:
    def __init__(self, seed):
        pick, g = random.Random(seed).choice, Graph(seed=seed)
        self.rng = np.random.default_rng(seed)
        self.recurrence, self.masking = pick(list(RECURRENCES)), pick([None, "mask", "lengths"])
        xs, zs = g.input("x", [None, None, INPUTS]), g.input("z", [None, None, UNITS])
        valid, cell, side = self.flags(g), self.recurrence(g), pick(SIDE_WORK)
        count, holds = RECURRENCES[self.recurrence], pick([False, True])

        def step(t, x, *old):
            new = cell(x, *old[:count])
            y = new[0]
            if valid:
                new = [g.Where(valid(t), a, b) for a, b in zip(new, old, strict=False)]
                y = new[0] if holds else g.Where(valid(t), y, 0.0)
            output = side(g, g.Gather(zs, t), y)
            return output, *new, pick([output, y, new[0]])

        def start(name):
            how = pick(["fed", "fed", "zeros of x", "zeros of z", "one row"])
            if how in ("fed", "one row"):
                return g.input(name, [None, UNITS]) if how == "fed" else g.random(1, UNITS)
            rows = g.Gather(g.Shape(xs if how == "zeros of x" else zs), [1])
            return g.ConstantOfShape(g.Concat(rows, [UNITS], axis=0))

        states = [start(name) for name in [*"hc"[:count], "unread"]]
        ys, last = pick(FORMS)(g, step, xs, states, pick([False, False, True]), None)
        self.has_sequence = pick([False, True])
        if self.has_sequence:
            g.output("y", ys, [None, None, UNITS])
        for index, state in enumerate(last):
            g.output(f"last{index}", state, [None, UNITS])
        self.model = g.model()

    def flags(self, g):
        if self.masking == "mask":
            mask = g.input("mask", [None, None, 1], np.bool_)
            return lambda t: g.Gather(mask, t)
        if self.masking == "lengths":
            lengths = g.Cast(g.input("lengths", [None], np.int32), to=TensorProto.INT64)
            return lambda t: g.unsqueeze(g.Less(t, lengths), 1)
        return None

    def feeds(self, steps, batch, broadcasts):
        rng = self.rng

        def rows():
            return 1 if broadcasts and rng.random() < 0.5 else batch

        def normal(*shape):
            return rng.standard_normal(shape).astype(np.float32)

        x, z = normal(steps, rows(), INPUTS), normal(steps, rows(), UNITS)
        z[..., 1] = rng.choice([*SPECIAL, 1.0, 2.0, 3.0], z.shape[:2])
        mask, lengths = rng.random((steps, rows(), 1)) < 0.6, rng.integers(-1, steps + 2, rows())
        valid = mask[..., 0] if self.masking == "mask" else np.arange(steps)[:, None] < lengths
        if self.masking:
            valid = valid if x.shape[1] == batch else valid.any(1, keepdims=True)
            x = np.where(valid[..., None], x, rng.choice(SPECIAL, x.shape))
        feeds = {"x": x, "z": z, "mask": mask, "lengths": lengths.astype(np.int32)}
        feeds |= {name: normal(rows(), UNITS) for name in ("h", "c", "unread")}
        feeds["extra"] = normal(rows(), 2)
        return {port.name: feeds[port.name] for port in self.model.graph.input}

    def sizes(self):
        yield from [(4, 3, False), (1, 1, False), (1, 2, True), *[(3, 3, True)] * 4]
        # ONNX Runtime ends the process on no rows in any fused operator, and on no steps in a GRU.
        if self.recurrence is not gru:
            yield 0, 3, False
        if self.recurrence in (no_cell, latest):
            yield 2, 0, False


def outputs_or_none(runner, feeds):
    try:
        return runner.run(None, feeds)
    except Exception:  # ONNX Runtime's errors have no common class.
        return None


@pytest.mark.default_seeds(100)
def test_a_loop_gives_what_its_source_does(random_seed):
    case = Case(random_seed)
    source, result = session(case.model), convert(case.model)
    assert bool(result.fused) == (case.recurrence not in (no_cell, latest))
    for steps, batch, broadcasts in case.sizes():
        feeds = case.feeds(steps, batch, broadcasts)
        what = str({name: value.shape for name, value in feeds.items()})
        if steps and batch and not broadcasts:
            assert_close(result.run(feeds), source.run(None, feeds), what)
        elif (want := outputs_or_none(source, feeds)) is None:
            continue
        elif steps and batch:
            assert_close(result.run(feeds), want, what)
        elif (got := outputs_or_none(result.session, feeds)) is not None:
            # Empty tensors hold no numbers to compare, and a state of one row may come back spread.
            for a, b in zip(got, want, strict=True):
                if a.size or (b.size and batch):
                    assert_close(a, np.broadcast_to(b, a.shape), what)
                    assert a.size


@pytest.mark.parametrize("axis", [0, 1])
def test_guarded_read_of_a_sequence_that_may_be_empty(axis):
    g = Graph()
    xs = g.input("x", ["T", 3])
    others = g.input("others", ["N", 3] if axis == 0 else [3, "N"])

    def body(x, t):
        is_inside = g.Less(t, g.size(others, axis))
        read = g.branch(is_inside, lambda: [g.Gather(others, t, axis=axis)], lambda: [g.random(3)])
        return [x + read[0]]

    g.output("y", g.scan(body, [], [xs, g.input("t", ["T"], np.int64)])[0], ["T", 3])
    result, source = convert(g.model()), session(g.model())
    assert not result.ops["If"]
    for count in (0, 1, 4):
        rows = np.arange(3 * count, dtype=np.float32).reshape(count, 3)
        feeds = {"x": np.ones((3, 3), np.float32), "t": np.int64([0, 2, -1 if count else 1])}
        feeds["others"] = rows if axis == 0 else rows.T.copy()
        assert_close(result.run(feeds), source.run(None, feeds))
