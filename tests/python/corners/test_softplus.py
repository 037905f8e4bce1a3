"""ONNX Runtime's fused operators overflow in Softplus, where its own operator does not."""

import numpy as np

from support import Graph, assert_same, convert


def softplus_rnn():
    g = Graph()
    w, r = g.random(3, 4), g.random(4, 4)
    states, sequences = [g.input("h", [2, 4])], [g.input("x", [5, 2, 3])]
    g.output("y", g.scan(lambda h, x: [g.Softplus(x @ w + h @ r)], states, sequences)[0], [2, 4])
    return g.model()


def test_fusing_warns():
    result = convert(softplus_rnn())
    assert result.fused == {"RNN": 1}
    assert [warning["code"] for warning in result.report["warnings"]] == ["activation"]
    assert convert(result.model).report["warnings"] == []


def test_strict_keeps_a_loop_that_stays_finite():
    source = softplus_rnn()
    result = convert(source, "--strict")
    assert (result.reasons, result.report["warnings"]) == (["activation"], [])
    feeds = {"h": np.zeros((2, 4), np.float32), "x": np.full((5, 2, 3), 2000, np.float32)}
    feeds["x"][:, 1] *= -1
    assert 88 < result.run(feeds)[0].max() < np.inf
    assert_same(source, result.model, feeds)
