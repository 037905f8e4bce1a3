"""A node that cannot run is refused, although simplifying could make a valid model of it."""

import numpy as np
import pytest

from support import Graph, convert, expect_refusal

I, H = 3, 4  # noqa: E741
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(op, **shapes):
    """All operands but the input and the matrices are zeros, which a cell need not be given."""
    g, rows = Graph(), GATES[op] * H
    shapes = {"W": (1, rows, I), "R": (1, rows, H), "B": (1, 2 * rows), "h": (1, 2, H)} | shapes
    zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    operands = [g.input("x", ["T", 2, I]), g.random(*shapes["W"]), g.random(*shapes["R"])]
    operands += [zeros["B"], None, zeros["h"], *(zeros[n] for n in ("c", "P") if n in zeros)]
    g.output("y", g.op(op, *operands, hidden_size=H), ["T", 1, 2, H])
    return g.model()


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    ("shapes", "name"),
    [({"h": (1, 2, H + 1)}, "initial_h"), ({"h": (2, 2, H)}, "initial_h"), ({"B": (1, 5)}, "B")],
)
def test_operand_of_the_wrong_size(op, shapes, name):
    assert convert(layer(op)).fused == {op: 1}
    assert "proj_size" not in expect_refusal(layer(op, **shapes), "malformed-model", mentions=name)


def test_peepholes_of_the_wrong_size():
    expect_refusal(layer("LSTM", c=(1, 2, H), P=(1, H)), "malformed-model", mentions="its P")


@pytest.mark.parametrize("rows", [4 * H, 8 * H])
def test_lstm_that_lost_its_projection(rows):
    model = layer("LSTM", W=(1, rows, I), R=(1, rows, H), B=(1, 2 * rows), c=(1, 2, 2 * H))
    expect_refusal(model, "malformed-model", mentions=["proj_size", "nn.Linear"])


def test_invalid_transposes_do_not_cancel():
    g = Graph()
    x = g.input("x", [2, 3])
    g.output("y", x + g.Transpose(g.Transpose(x, perm=[0, 0]), perm=[0, 0]), [2, 3])
    expect_refusal(g.model(), "malformed-model", mentions="Transpose")
