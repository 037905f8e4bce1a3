"""What a GraphDef does with its inputs and its variables."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from .uses import Flow, Uses

_WRITES = re.compile(
    r"Assign.*|CountUpTo|StridedSliceAssign|Scatter(?!Nd$).*|(Sparse)?Apply.*|Rng.*Skip"
    r"|Resource(CountUpTo|StridedSliceAssign|Scatter.*|(Sparse)?Apply.*)"
)
# Their results hold elements of the first operand.
_COPY_FIRST = {
    *("Cast", "Enter", "ExpandDims", "Identity", "Pad", "Reshape", "ReverseV2", "Slice"),
    *("Squeeze", "StopGradient", "StridedSlice", "Tile", "Transpose", "Unpack"),
}
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def _node_name(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def _function_names(node: Any) -> Iterator[str]:
    yield node.op
    for attribute in node.attr.values():
        yield from (function.name for function in (attribute.func, *attribute.list.func))


def writes_variables(graph: Any, fetched: Sequence[str]) -> bool:
    """Whether fetching these tensors may assign a variable."""
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    reached = [nodes.pop(name) for name in map(_node_name, fetched) if name in nodes]
    for node in reached:
        reached += [nodes.pop(name) for name in map(_node_name, node.input) if name in nodes]
    for node in reached:
        for name in _function_names(node):
            reached += functions.pop(name).node_def if name in functions else ()
    return any(_WRITES.fullmatch(node.op) for node in reached)


def uses_in(graph: Any, fed: Sequence[str], tf: Any) -> list[Uses]:
    """A tensor is known by its function and its node, which is enough to find a mask's value."""
    flow = Flow()
    functions = {function.signature.name: function for function in graph.library.function}
    scopes = {"": graph.node} | {name: function.node_def for name, function in functions.items()}
    for scope, nodes in scopes.items():
        scalars = {
            node.name: node.attr["value"].tensor
            for node in nodes
            if node.op == "Const" and not node.attr["value"].tensor.tensor_shape.dim
        }
        for node in nodes:
            operands = [_node_name(name) for name in node.input if not name.startswith("^")]
            if node.op in _COPY_FIRST:
                flow.copies((scope, operands[0]), (scope, node.name))
            elif node.op in _CALLS:
                callee = node.attr["f"].func.name
                arguments = functions[callee].signature.input_arg
                for operand, argument in zip(operands, arguments, strict=False):
                    flow.copies((scope, operand), (callee, argument.name))
            elif node.op in ("Equal", "NotEqual"):
                for tensor, other in (operands, operands[::-1]):
                    value = tf.make_ndarray(scalars[other]) if other in scalars else None
                    if value is not None and value.dtype.kind in "fiu":
                        flow.is_compared((scope, tensor), float(value))
    return [flow.uses_of(("", _node_name(name))) for name in fed]
