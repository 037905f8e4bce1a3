"""ONNX's recurrent operators as sources, with ONNX Runtime as the oracle."""

import numpy as np

from support import Graph, evaluate

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def onnx_layer(kind, batch=2, steps="T", units=5, width=3, parts=(), **attributes):
    """`parts` may hold "states", "learned states", "lengths" and "peepholes"."""
    g = Graph()
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, scale = GATES[kind] * units, min(0.4, 1 / units**0.5)
    names = ["h", "c"] if kind == "LSTM" else ["h"]
    operands = [g.input("x", [steps, batch, width])]
    operands += [g.random(ways, *sizes, scale=scale) for sizes in ([rows, width], [rows, units])]
    operands.append(g.random(ways, 2 * rows))
    operands.append(g.input("lengths", [batch], np.int32) if "lengths" in parts else None)
    for name in names:
        fed = g.input(f"{name}0", [ways, batch, units]) if "states" in parts else None
        operands.append(g.random(ways, batch, units) if "learned states" in parts else fed)
    if "peepholes" in parts:
        operands.append(g.random(ways, 3 * units))
    y, *last = g.op(kind, *operands, outputs=1 + len(names), hidden_size=units, **attributes)
    g.output("y", y, [steps, ways, batch, units])
    for name, state in zip(names, last, strict=True):
        g.output(name, state, [ways, batch, units])
    return g.model()


def layer_with_outliers(rows=slice(0, None, 16), column=0):
    """An LSTM with huge weights, by default in one unit of each gate, for a feature that is 0."""
    g = Graph()
    rng = np.random.default_rng(0)
    w, r = (rng.normal(0, 0.3, (1, 64, 16)).astype(np.float32) for _ in "wr")
    w[0, rows, column] = 200
    x = g.Relu(g.input("x", ["T", 1, 16])) * np.float32(np.arange(16) != column)
    g.output("y", g.LSTM(x, w, r, hidden_size=16), ["T", 1, 1, 16])
    return g.model()


def cases_of(model, lengths=(6, 1, 9), batch=1):
    """Inputs and outputs for each length of the axis T. The first row of `lengths` is empty."""
    rng, cases = np.random.default_rng(0), []
    for steps in lengths:
        sizes, feeds = {"T": steps, "B": batch}, {}
        for port in model.graph.input:
            shape = [sizes.get(d.dim_param, d.dim_value) for d in port.type.tensor_type.shape.dim]
            feeds[port.name] = rng.standard_normal(shape).astype(np.float32)
        if "lengths" in feeds:
            feeds["lengths"] = np.linspace(0, steps, len(feeds["lengths"])).astype(np.int32)
        cases.append((list(feeds.values()), evaluate(model, feeds)))
    return cases
