"""ONNX Runtime's fused operators overflow in Softplus, where its own operator does not."""

import numpy as np
import pytest

from support import Graph, assert_same, convert

LOUD = np.full((5, 2, 3), 2000, np.float32) * np.float32([[1], [-1]])


def softplus_rnn(prepare=lambda g, x: x, steps=5, gain=1.0):
    g = Graph()
    w, r = g.random(3, 4), np.full((4, 4), gain / 4, np.float32)
    x = prepare(g, g.input("x", [steps, 2, 3]))
    h = np.zeros((2, 4), np.float32)
    g.output("y", g.scan(lambda h, x: [g.Softplus(x @ w + h @ r)], [h], [x])[0], [2, 4])
    return g.model()


def squashed(g, x):
    return g.Tanh(x)


def test_unbounded_cell_stays_a_finite_loop():
    source = softplus_rnn()
    result = convert(source)
    assert (result.reasons, result.report["warnings"]) == (["activation"], [])
    assert 88 < result.run({"x": LOUD})[0].max() < np.inf
    assert_same(source, result.model, {"x": LOUD})


@pytest.mark.parametrize(
    ("steps", "gain", "is_fused"),
    [(5, 1.0, True), ("T", 0.5, True), ("T", 1.0, False), (5, 5.0, False)],
)
def test_bounded_input_fuses_unless_the_state_can_grow(steps, gain, is_fused):
    source = softplus_rnn(squashed, steps, gain)
    result = convert(source)
    assert bool(result.fused) == is_fused
    assert_same(source, result.model, {"x": LOUD if steps == 5 else np.tile(LOUD, (80, 1, 1))})


def test_source_that_is_the_operator_stays_one():
    g = Graph()
    x, w, r = g.input("x", ["T", 2, 3]), g.random(1, 4, 3), g.random(1, 4, 4)
    g.output("y", g.RNN(x, w, r, hidden_size=4, activations=["Softplus"]), ["T", 1, 2, 4])
    assert convert(g.model()).fused == {"RNN": 1}
