"""A compact way to write ONNX graphs.

`g.Tanh(x)` adds any operator: keywords are its attributes, `outputs=N` asks for several results,
and None is an absent operand. Arrays and Python numbers become constants: floats are float32, and
integers int64. The lower-case methods spell an operator as the graph's opset wants it.
"""

import functools
import itertools

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper


def _binary(op, swapped=False):
    def apply(self, other):
        return self.graph.op(op, *((other, self) if swapped else (self, other)))

    return apply


class Value:
    __array_ufunc__ = None  # Makes `array * value` ours rather than NumPy's.

    def __init__(self, graph, name):
        self.graph, self.name = graph, name

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", swapped=True)

    def __neg__(self):
        return self.graph.op("Neg", self)


def _port(name, shape, dtype):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class Graph:
    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self._rng = np.random.default_rng(seed)
        self._numbers = itertools.count()
        self._inputs, self._outputs, self._initializers = [], [], []
        self._nodes = []  # Of the innermost graph that is being written.

    def input(self, name, shape, dtype=np.float32):
        """A size in `shape` is a number or a symbol's name."""
        self._inputs.append(_port(name, shape, dtype))
        return Value(self, name)

    def output(self, name, value, shape, dtype=np.float32):
        self._nodes.append(helper.make_node("Identity", [self.value(value).name], [name]))
        self._outputs.append(_port(name, shape, dtype))

    def model(self):
        graph = helper.make_graph(
            self._nodes, "main", self._inputs, self._outputs, self._initializers
        )
        opsets = [helper.make_opsetid("", self.opset)]
        # Before version 4, every initializer had to be an input too.
        version = max(4, helper.find_min_ir_version_for(opsets))
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)

    def value(self, operand):
        """`operand` itself if it is a Value, or else a constant that holds it."""
        if isinstance(operand, Value):
            return operand
        array = np.asarray(operand)
        if array.dtype == np.float64 and not isinstance(operand, np.ndarray):
            array = array.astype(np.float32)
        constant = self._fresh("constant")
        self._initializers.append(numpy_helper.from_array(array, constant.name))
        return constant

    def random(self, *shape, scale=0.4):
        """A constant with random elements."""
        return self.value(self._rng.uniform(-scale, scale, shape).astype(np.float32))

    def op(self, op, *operands, outputs=None, name=None, **attributes):
        """One Value, or a list of them if `outputs` is given."""
        names = ["" if operand is None else self.value(operand).name for operand in operands]
        results = [self._fresh(op.lower()) for _ in range(outputs or 1)]
        name = name or f"{op}_{next(self._numbers)}"
        node = helper.make_node(op, names, [r.name for r in results], name, **attributes)
        self._nodes.append(node)
        return results if outputs else results[0]

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.op, op)

    def _fresh(self, stem):
        return Value(self, f"{stem}_{next(self._numbers)}")

    # Control flow. A body is a function from its arguments to a list of results.

    def scan(self, body, states, sequences, **attributes):
        """body(*states, *elements) gives the next states, then the elements to stack."""
        graph = self._subgraph(body, [None] * (len(states) + len(sequences)))
        attributes |= {"body": graph, "num_scan_inputs": len(sequences)}
        return self.Scan(*states, *sequences, outputs=len(graph.output), **attributes)

    def loop(self, body, count, condition, states, **attributes):
        """body(iteration, condition, *states) gives the condition, states, elements to stack."""
        graph = self._subgraph(body, [np.int64, np.bool_] + [None] * len(states))
        outputs = len(graph.output) - 1
        return self.Loop(count, condition, *states, outputs=outputs, body=graph, **attributes)

    def branch(self, condition, then, otherwise, **attributes):
        first, second = self._subgraph(then, []), self._subgraph(otherwise, [])
        attributes |= {"then_branch": first, "else_branch": second}
        return self.If(condition, outputs=len(first.output), **attributes)

    def _subgraph(self, body, scalar_types):
        """An argument whose entry in `scalar_types` is None is left to type inference."""
        outer, self._nodes = self._nodes, []
        arguments = [self._fresh("argument") for _ in scalar_types]
        results = []
        for result in body(*arguments):
            name = self.value(result).name
            if name in results or not any(name in node.output for node in self._nodes):
                name = self.Identity(result).name
            results.append(name)
        nodes, self._nodes = self._nodes, outer
        inputs = [
            ValueInfoProto(name=a.name) if dtype is None else _port(a.name, [], dtype)
            for a, dtype in zip(arguments, scalar_types, strict=True)
        ]
        outputs = [ValueInfoProto(name=name) for name in results]
        return helper.make_graph(nodes, self._fresh("body").name, inputs, outputs)

    # Operators whose attributes became operands.

    def _moved(self, op, since, x, name, ints, **attributes):
        if self.opset >= since:
            return self.op(op, x, list(ints), **attributes)
        return self.op(op, x, **{name: list(ints)}, **attributes)

    def squeeze(self, x, *axes):
        return self._moved("Squeeze", 13, x, "axes", axes)

    def unsqueeze(self, x, *axes):
        return self._moved("Unsqueeze", 13, x, "axes", axes)

    def split(self, x, sizes, axis):
        return self._moved("Split", 13, x, "split", sizes, axis=axis, outputs=len(sizes))

    def reduce(self, op, x, *axes, keepdims=0):
        since = 13 if op == "ReduceSum" else 18
        return self._moved(op, since, x, "axes", axes, keepdims=keepdims)

    def slice(self, x, start, end, axis):
        if self.opset >= 10:
            return self.Slice(x, [start], [end], [axis])
        return self.Slice(x, starts=[start], ends=[end], axes=[axis])

    def clip(self, x, low, high):
        if self.opset >= 11:
            return self.Clip(x, float(low), float(high))
        return self.Clip(x, min=float(low), max=float(high))

    def flip(self, x, axis):
        """Needs opset 10."""
        return self.Slice(x, [-1], [np.iinfo(np.int64).min], [axis], [-1])

    def size(self, x, axis):
        """The length of an axis, as an int64 scalar."""
        return self.Gather(self.Shape(x), axis)
