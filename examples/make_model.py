"""Writes a small sequence tagger whose LSTM and GRU are spelled out as loops of plain operators.

python examples/make_model.py tagger.onnx
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FEATURES, LSTM_UNITS, GRU_UNITS, TAGS = 40, 64, 32, 10


class Writer:
    """Collects nodes and weights. Tensors are known by their names."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._rng = np.random.default_rng(0)
        self._count = 0

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}_{self._count}"

    def constant(self, array: np.typing.ArrayLike) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), self.name("constant")))
        return self.weights[-1].name

    def many(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.name(op.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.many(op, 1, *inputs, **attributes)[0]

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        kernel, bias = (
            self.constant(self._rng.uniform(-0.2, 0.2, shape).astype(np.float32))
            for shape in [(inputs, outputs), (outputs,)]
        )
        return self.op("Add", self.op("MatMul", x, kernel), bias)

    def recur(self, name: str, step: Callable[..., list[str]], xs: str, sizes: list[int]) -> str:
        """Runs step(writer, x, *states) over xs [T,B,I] from zeros; stacks the first state."""
        batch = self.op("Shape", xs, start=1, end=2)
        shapes = [self.op("Concat", batch, self.constant([size]), axis=0) for size in sizes]
        zeros = [self.op("ConstantOfShape", shape) for shape in shapes]

        outer, self.nodes = self.nodes, []
        x, states = self.name("x"), [self.name("state") for _ in sizes]
        results = step(self, x, *states)
        results.append(self.op("Identity", results[0]))
        inputs, outputs = (
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names]
            for names in ([*states, x], results)
        )
        body, self.nodes = helper.make_graph(self.nodes, name, inputs, outputs), outer
        scan = self.many("Scan", len(results), *zeros, xs, name=name, body=body, num_scan_inputs=1)
        return scan[-1]


def lstm_step(w: Writer, x: str, h: str, c: str) -> list[str]:
    gates = w.dense(w.op("Concat", x, h, axis=1), FEATURES + LSTM_UNITS, 4 * LSTM_UNITS)
    i, g, f, o = w.many("Split", 4, gates, axis=1)
    kept = w.op("Mul", w.op("Sigmoid", w.op("Add", f, w.constant(np.float32(1)))), c)
    c = w.op("Add", kept, w.op("Mul", w.op("Sigmoid", i), w.op("Tanh", g)))
    return [w.op("Mul", w.op("Sigmoid", o), w.op("Tanh", c)), c]


def gru_step(w: Writer, x: str, h: str) -> list[str]:
    width = LSTM_UNITS + GRU_UNITS
    gates = w.op("Sigmoid", w.dense(w.op("Concat", x, h, axis=1), width, 2 * GRU_UNITS))
    r, z = w.many("Split", 2, gates, axis=1)
    n = w.op("Tanh", w.dense(w.op("Concat", x, w.op("Mul", r, h), axis=1), width, GRU_UNITS))
    return [w.op("Add", n, w.op("Mul", z, w.op("Sub", h, n)))]


def tagger() -> onnx.ModelProto:
    w = Writer()
    hidden = w.recur("encoder", lstm_step, "features", [LSTM_UNITS, LSTM_UNITS])
    hidden = w.recur("decoder", gru_step, hidden, [GRU_UNITS])
    scores = w.dense(hidden, GRU_UNITS, TAGS)
    w.nodes.append(helper.make_node("Softmax", [scores], ["tags"]))
    features = helper.make_tensor_value_info("features", TensorProto.FLOAT, ["T", "B", FEATURES])
    tags = helper.make_tensor_value_info("tags", TensorProto.FLOAT, ["T", "B", TAGS])
    graph = helper.make_graph(w.nodes, "tagger", [features], [tags], w.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(tagger(), output)


if __name__ == "__main__":
    main()
