"""ONNX graphs that are written directly: the floors, and the sources that show scaling."""

import itertools
from pathlib import Path

import numpy as np
import onnx
from models import Model
from onnx import helper, numpy_helper


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.names = itertools.count()
        self.rng = np.random.default_rng(0)

    def add(self, op: str, *operands: str, **attributes: int | str | list[int]) -> str:
        self.nodes.append(helper.make_node(op, operands, [f"v{next(self.names)}"]))
        self.nodes[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return str(self.nodes[-1].output[0])

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"k{len(self.constants)}"))
        return str(self.constants[-1].name)

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def random(self, *shape: int) -> np.ndarray:
        return (self.rng.random(shape, np.float32) - 0.5) / np.float32(max(shape) ** 0.5)

    def weights(self, *shape: int) -> str:
        return self.constant(self.random(*shape))

    def save(self, path: Path, x: list[int], y: str, rank: int) -> None:
        """The weights go to a second file, so that any size works."""
        ports = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
            for name, shape in (("x", list[int | None](x)), (y, [None] * rank))
        ]
        graph = helper.make_graph(self.nodes, "main", ports[0], ports[1])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        while self.constants:
            model.graph.initializer.add().CopyFrom(self.constants.pop())
        weights = path.with_suffix(".weights")
        weights.unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=True, location=weights.name)


def write_floor(model: Model, path: Path) -> None:
    """The model's fused nodes alone, on a time-major input."""
    g = _Graph()
    batch, steps, width = model.shape
    count = 2 if model.bidirectional else 1
    rows = model.units * (4 if model.cell == "LSTM" else 3)
    attributes: dict[str, int | str] = {"hidden_size": model.units}
    if model.bidirectional:
        attributes["direction"] = "bidirectional"
    if model.cell == "GRU":
        attributes["linear_before_reset"] = 1
    x = "x"
    for layer in range(model.layers):
        if layer and model.bidirectional:
            x = g.add("Reshape", g.add("Transpose", x, perm=[0, 2, 1, 3]), g.ints(0, 0, -1))
        elif layer:
            x = g.add("Squeeze", x, g.ints(1))
        weights = [g.weights(count, rows, size) for size in (width, model.units)]
        x = g.add(model.cell, x, *weights, g.weights(count, 2 * rows), **attributes)
        width = count * model.units
    g.nodes[-1].output[:] = ["", x]  # Only the last state.
    g.save(path, [steps, batch, model.shape[2]], x, 3)


def write_unrolled(steps: int, path: Path, twin: Path, units: int = 32) -> None:
    """An LSTM that is written out step by step, and at `twin` the same as one node."""
    g = _Graph()
    weights = g.random(2, 4, units, units)  # For x and for h, of the gates in ONNX's order.
    gates = [(g.constant(w), g.constant(r)) for w, r in zip(*weights, strict=True)]
    h = c = g.constant(np.zeros((1, units), np.float32))
    for step in range(steps):
        x = g.add("Gather", "x", g.constant(np.array(step, np.int64)))
        i, o, f, n = (g.add("Add", g.add("MatMul", x, w), g.add("MatMul", h, r)) for w, r in gates)
        kept = g.add("Mul", g.add("Sigmoid", f), c)
        c = g.add("Add", kept, g.add("Mul", g.add("Sigmoid", i), g.add("Tanh", n)))
        h = g.add("Mul", g.add("Sigmoid", o), g.add("Tanh", c))
    g.save(path, [steps, 1, units], h, 2)

    g = _Graph()
    packed = (g.constant(w.transpose(0, 2, 1).reshape(1, -1, units)) for w in weights)
    y = g.add("Squeeze", g.add("LSTM", "x", *packed, hidden_size=units), g.ints(1))
    g.save(twin, [steps, 1, units], g.add("Gather", y, g.constant(np.array(-1, np.int64))), 2)


def write_plain(nodes: int, path: Path, has_products: bool, width: int = 16) -> None:
    """A chain that has nothing to simplify or fuse: residual dense layers, or element-wise ones."""
    g = _Graph()
    x = "x"
    while len(g.nodes) < nodes:
        y = g.add("MatMul", x, g.weights(width, width)) if has_products else x
        y = g.add("Tanh", g.add("Add", y, g.weights(width)))
        x = g.add("Add", x, y) if has_products else y
    g.save(path, [1, width], x, 2)


def write_normalized_loop(steps: int, width: int, units: int, path: Path) -> None:
    """A Scan of an LSTM whose gates are normalised, which ONNX cannot fuse."""
    g = _Graph()
    sums = g.add(
        "MatMul", g.add("Concat", "step", "h", axis=1), g.weights(width + units, 4 * units)
    )
    sums = g.add("LayerNormalization", sums, g.weights(4 * units), g.weights(4 * units))
    g.nodes.append(helper.make_node("Split", [sums], ["i", "o", "f", "n"], axis=1))
    kept = g.add("Mul", g.add("Sigmoid", "f"), "c")
    c = g.add("Add", kept, g.add("Mul", g.add("Sigmoid", "i"), g.add("Tanh", "n")))
    h = g.add("Mul", g.add("Sigmoid", "o"), g.add("Tanh", c))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
        for names in (("h", "c", "step"), (h, c))
    )
    body = helper.make_graph(g.nodes, "step", inputs, outputs)
    zeros = g.constant(np.zeros((1, units), np.float32))
    operands = [zeros, zeros, "x"]
    g.nodes = [helper.make_node("Scan", operands, ["y", "last"], body=body, num_scan_inputs=1)]
    g.save(path, [steps, 1, width], "y", 2)
