"""What the tests share: running the program, running ONNX Runtime, and building ONNX graphs.

g = Graph(opset=17)
x = g.input("x", ["B", 3])
g.output("y", g.Tanh(x @ g.random(3, 4) + 1.0), ["B", 4])
result = convert(g.model())
assert result.ops["Tanh"] == 1
assert_same(g.model(), result.model, random_feeds(g.model(), B=2))
"""

from support.graph import Graph, Value
from support.program import PROGRAM, Converted, convert, expect_refusal, run
from support.runtime import all_nodes, assert_close, assert_same, evaluate, random_feeds, session

__all__ = [
    "PROGRAM",
    "Converted",
    "Graph",
    "Value",
    "all_nodes",
    "assert_close",
    "assert_same",
    "convert",
    "evaluate",
    "expect_refusal",
    "random_feeds",
    "run",
    "session",
]
