"""One model with every kind of cell, since compiling takes longer than all else."""

import numpy as np

from c_writer.harness import call_of
from support import Graph
from tflite_writer.layers import GATES

WIDTH = 7
LAYERS = [
    ("LSTM", 16, {}),
    ("LSTM", 21, {"direction": "bidirectional", "clip": 0.8, "peepholes": True}),
    ("LSTM", 3, {"activations": ["HardSigmoid", "Softsign", "Elu"]}),
    ("GRU", 37, {"linear_before_reset": 1}),
    ("GRU", 5, {"direction": "reverse", "activations": ["Sigmoid", "Softplus"]}),
    (
        "RNN",
        9,
        {"activations": ["ScaledTanh"], "activation_alpha": [0.7], "activation_beta": [1.3]},
    ),
    # In a batch of one, these share their weights between steps.
    ("LSTM", 83, {"clip": 0.9}),
    ("GRU", 96, {"direction": "reverse", "linear_before_reset": 1}),
    ("RNN", 1, {"activations": ["LeakyRelu"], "activation_alpha": [0.1]}),
]


def every_cell(steps="T", batch="B"):
    g = Graph()
    x, lengths = g.input("x", [steps, batch, WIDTH]), g.input("lengths", [batch], np.int32)
    for index, (kind, units, given) in enumerate(LAYERS):
        attributes = {name: value for name, value in given.items() if name != "peepholes"}
        ways = 2 if given.get("direction") == "bidirectional" else 1
        rows, count = GATES[kind] * units, 2 if kind == "LSTM" else 1
        weights = [g.random(ways, rows, WIDTH), g.random(ways, rows, units, scale=0.5 / units**0.5)]
        states = [g.input(f"s{index}_{i}", [ways, batch, units]) for i in range(count)]
        operands = [x, *weights, g.random(ways, 2 * rows), lengths if index else None, *states]
        if "peepholes" in given:
            operands.append(g.random(ways, 3 * units))
        results = g.op(kind, *operands, outputs=1 + count, hidden_size=units, **attributes)
        for i, result in enumerate(results):
            g.output(f"y{index}_{i}", result, [steps] * (i == 0) + [ways, batch, units])
    return g.model()


def call_at(model, steps, batch):
    """The rows have lengths from all the steps down to none."""
    rng, sizes, feeds = np.random.default_rng(steps), {"T": steps, "B": batch}, {}
    for port in model.graph.input:
        shape = [sizes.get(d.dim_param, d.dim_value) for d in port.type.tensor_type.shape.dim]
        feeds[port.name] = rng.uniform(-1, 1, shape).astype(np.float32)
    feeds["lengths"] = np.linspace(steps, 0, batch).astype(np.int32)
    return call_of(model, feeds)


# One row and several, more steps than a block of input products, and more rows than one.
SIZES = [(1, 1), (60, 1), (9, 5), (20, 3), (3, 53)]
