"""What is folded into a cell's weights must keep the source's precision, and be affine."""

import numpy as np
import pytest

from cells import layers
from cells.plain import INPUTS, OUTPUTS, SEQUENCE, UNITS, checked, fused, scanned, zeros
from support import Graph

MEAN = np.float32([3e4, -5e4, 2e4])


def raw(*shape):
    """Numbers around MEAN. "T" and "B" in `shape` are the sizes of the run."""

    def draw(rng, steps, batch):
        sizes = [{"T": steps, "B": batch}.get(size, size) for size in shape]
        return (rng.standard_normal(sizes) + MEAN).astype(np.float32)

    return draw


@pytest.mark.parametrize("dense", [False, True])
def test_a_large_mean_before_a_concat(dense):
    g = Graph()
    x = (g.input("x", SEQUENCE) - MEAN) / 2.0
    parts = [x @ g.random(INPUTS, 8), g.input("other", ["T", "B", 2])] if dense else [x, x * 0.5]
    y = fused(g, "LSTM", g.Concat(*parts, axis=2), inputs=10 if dense else 2 * INPUTS)[0]
    g.output("y", g.squeeze(y, 1), OUTPUTS)
    assert checked(g, x=raw(*SEQUENCE)).ops["Sub"] == 1


def test_a_large_mean_before_a_hoisted_product():
    g = Graph()
    x, r = g.input("x", SEQUENCE), g.random(UNITS, UNITS)
    xs = (x - MEAN) @ g.random(INPUTS, UNITS) + g.random(UNITS)
    g.output("y", scanned(g, lambda x, h: [g.Tanh(x + h @ r)], xs, [zeros(g, x)])[0], OUTPUTS)
    result = checked(g, x=raw(*SEQUENCE))
    assert (result.fused, result.ops["MatMul"]) == ({"RNN": 1}, 0)


def test_a_large_mean_that_the_step_takes_off_input_and_state():
    g = Graph()
    xs, kernel = g.input("x", SEQUENCE), g.random(INPUTS + UNITS, UNITS)
    mean = np.concatenate([MEAN, np.zeros(UNITS, np.float32)])
    step = lambda x, h: [g.Tanh((g.Concat(x, h, axis=1) - mean) @ kernel)]  # noqa: E731
    g.output("y", scanned(g, step, xs, [zeros(g, xs)])[0], OUTPUTS)
    assert checked(g, x=raw(*SEQUENCE)).reasons == ["precision"]


def test_large_means_of_the_parts_of_an_unrolled_input():
    g = Graph()
    xs, r = g.input("x", [4, "B", INPUTS]), g.random(UNITS, UNITS)
    weights = [g.random(1, UNITS) for _ in MEAN]

    def step(t, x, h):
        parts = zip(g.split(x, [1] * INPUTS, 1), MEAN, weights, strict=True)
        h = g.Tanh(sum(((part - float(mean)) @ w for part, mean, w in parts), h @ r))
        return h, h

    ys, _ = layers.unrolled_gathers(g, step, xs, [g.input("h", ["B", UNITS])], False, 4)
    g.output("y", ys, [4, "B", UNITS])
    checked(g, x=raw(4, "B", INPUTS))


def test_a_scale_that_would_overflow_in_the_weights():
    g = Graph()
    x, r = g.input("x", SEQUENCE), g.random(UNITS, UNITS)
    xs = (x * 1e37) @ g.random(INPUTS, UNITS, scale=1e3) * 1e-3 @ g.random(UNITS, UNITS, scale=1e3)
    g.output("y", scanned(g, lambda x, h: [g.Tanh(x + h @ r)], xs, [zeros(g, x)])[0], OUTPUTS)
    checked(g, x=lambda rng, t, b: rng.uniform(0, 1e-41, (t, b, INPUTS)).astype(np.float32))


@pytest.mark.parametrize("is_before", [False, True])
@pytest.mark.parametrize("varies_along", [(4, 1, 1), (1, 2, 1)])
def test_a_window_around_a_hoisted_product(is_before, varies_along):
    g = Graph()
    x, window = g.input("x", [4, 2, INPUTS]), g.random(*varies_along)
    w, r = g.random(INPUTS, UNITS), g.random(UNITS, UNITS)
    xs = (x * window) @ w if is_before else (x @ w) * window
    ys = scanned(g, lambda x, h: [g.Tanh(x + h @ r)], xs, [zeros(g, x)])[0]
    g.output("y", ys, [4, 2, UNITS])
    result = checked(g)
    assert (result.fused, result.loops) == ({"RNN": 1}, 0)
