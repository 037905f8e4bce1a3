"""Ordinary cells, for the tests that are about what lies around them."""

import numpy as np

from support import assert_same, convert, random_feeds

INPUTS, UNITS = 3, 5
SEQUENCE, STATE = ["T", "B", INPUTS], ["B", UNITS]
OUTPUTS = ["T", "B", UNITS]


def zeros(g, xs):
    return g.ConstantOfShape(g.Concat(g.Gather(g.Shape(xs), [1]), [UNITS], axis=0))


def lstm(g, inputs=INPUTS):
    w, r, b = g.random(inputs, 4 * UNITS), g.random(UNITS, 4 * UNITS), g.random(4 * UNITS)

    def step(x, h, c):
        i, f, n, o = g.split(x @ w + h @ r + b, [UNITS] * 4, 1)
        c = g.Sigmoid(f) * c + g.Sigmoid(i) * g.Tanh(n)
        return g.Sigmoid(o) * g.Tanh(c), c

    return step


def gru(g, inputs=INPUTS):
    w, r = g.random(inputs, 3 * UNITS), g.random(UNITS, 3 * UNITS)

    def step(x, h):
        (xz, xr, xn), (hz, hr, hn) = (g.split(v, [UNITS] * 3, 1) for v in (x @ w, h @ r))
        n = g.Tanh(xn + g.Sigmoid(xr + hr) * hn)
        return (n + g.Sigmoid(xz + hz) * (h - n),)

    return step


def scanned(g, step, xs, states):
    """The first state at every step, then the last states."""

    def body(*arguments):
        new = step(arguments[-1], *arguments[:-1])
        return [*new, new[0]]

    *last, ys = g.scan(body, states, [xs])
    return ys, *last


def fused(g, op, xs, *rest, directions=1, inputs=INPUTS, **attributes):
    """An ONNX LSTM, GRU or RNN with random weights. `rest` starts with the lengths."""
    rows = {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * UNITS
    weights = [
        g.random(directions, *shape) for shape in ((rows, inputs), (rows, UNITS), (2 * rows,))
    ]
    return g.op(
        op, xs, *weights, *rest, outputs=2 + (op == "LSTM"), hidden_size=UNITS, **attributes
    )


def checked(g, **given):
    """Converts, and compares at three sizes. `given` maps an input to a function of (rng, T, B)."""
    model, feeds = g.model(), []
    for steps, batch in (6, 4), (1, 1), (2, 3):
        rng = np.random.default_rng(steps)
        drawn = {name: np.asarray(draw(rng, steps, batch)) for name, draw in given.items()}
        feeds.append(random_feeds(model, steps, T=steps, B=batch) | drawn)
    result = convert(model)
    assert_same(model, result.model, *feeds)
    return result


def lengths(dtype=np.int64, least=0, beyond=0):
    return lambda rng, steps, batch: rng.integers(least, steps + 1 + beyond, batch).astype(dtype)
