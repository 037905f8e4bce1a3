"""A result's inferred sizes, as formulas of the inputs', are what ONNX Runtime gives."""

import re

import numpy as np
import pytest

from rules.harness import FAR, case, check, f32, flags, i64, joining
from rules.movement_cases import COUNT, CUBE, WIDE, X, shape

SIGNAL = f32("A", 2, "T", between=(-1, 1))
KERNEL = np.ones((3, 2, 3), np.float32)


def window(op, *operands, **attributes):
    return case(
        lambda g, x: g.op(op, x, *operands, **attributes), SIGNAL, opset=19, atol=1e-6, smallest=1
    )


def cut(start, end, step):
    return case(lambda g, x: g.Slice(x, [start], [end], [0], [step]), f32("A"))


CASES = [
    case(lambda g, x, y: x + y, X, f32("C", 1, "B")),
    case(lambda g, m, x, y: g.Where(m, x, y), flags("A", 1), f32("B"), X),
    case(lambda g, x, y: g.Concat(x, x, axis=0) * y, X, X),
    case(lambda g, x: g.ReduceSum(x, [-1, 0], keepdims=0), CUBE),
    case(lambda g, x: g.ReduceSum(x, np.int64([])), CUBE),
    case(lambda g, x: g.ReduceSum(x, noop_with_empty_axes=1), CUBE),
    case(lambda g, x: g.Reshape(x, [-1, 2]), X),
    case(lambda g, x: g.Reshape(x, [0, 2, -1]), X),
    case(lambda g, x: g.Reshape(x, shape(g, g.size(x, 0) / 2, 8)), WIDE),
    case(lambda g, x, n: g.Reshape(x, shape(g, n, 2)), WIDE, COUNT),
    case(lambda g, x: [g.Flatten(x, axis=axis) for axis in (0, -1, 3)], CUBE),
    case(lambda g, x: g.unsqueeze(g.squeeze(x, -2), -1, 0), CUBE),
    case(lambda g, x: g.Transpose(x), CUBE),
    joining(lambda g, x, y: g.Concat(x, y, x, axis=-1), X, f32("A", "C")),
    case(lambda g, x: g.Split(x, axis=1, num_outputs=3, outputs=3), X),
    case(lambda g, x: g.Split(x, shape(g, 1, g.size(x, 0) - 1), outputs=2), X),
    *(cut(*bounds) for bounds in [(1, FAR, 1), (-3, -1, 1), (2, 5, 2), (-FAR, 2, 1), (0, FAR, 3)]),
    *(cut(*bounds) for bounds in [(-1, -FAR, -1), (FAR, -FAR, -2), (-9, -FAR, -1), (2, 0, -1)]),
    case(lambda g, x, y: g.Slice(x, [1], shape(g, g.size(y, 0)), [1]), X, X),
    case(lambda g, x, i: g.Gather(x, i, axis=1), CUBE, i64("D", 2, between=(0, 0))),
    case(lambda g, x, i: g.GatherElements(x, i), X, i64("C", "B", between=(0, 0))),
    case(lambda g, x, y: g.Expand(x, g.Shape(y)), X, f32("C", "A", 1)),
    case(lambda g, x, y: g.Tile(x, g.Shape(y)), X, X),
    case(lambda g, x: g.Pad(x, [2, -1], 0.0, [-1]), f32("A", 3)),
    case(lambda g, x: g.Pad(x, [1, 0, 2, 1]), X),
    case(lambda g, x: [g.Range(1, g.size(x, 0), 2), g.Range(g.size(x, 0), 1, -3)], X),
    case(lambda g, x: g.ConstantOfShape(g.Shape(x, start=-2)), CUBE),
    case(lambda g, x, y: x @ y, f32("A", "B", 2), f32("C", "A", 2, "D")),
    case(lambda g, x, y: [x @ y, y @ g.Transpose(x)], WIDE, f32(4)),
    case(lambda g, x, y: g.Gemm(x, y, transA=1, transB=1), f32(2, "A"), f32("B", 2)),
    case(
        lambda g, x, y: g.Einsum(x, y, equation="...ij,...kj"),
        f32("A", 3, 2),
        f32("A", 4, 2),
        smallest=1,
    ),
    case(lambda g, x: g.Resize(x, None, [1.0, 1.0, 3.0]), SIGNAL),
    window("Conv", KERNEL, pads=[2, 0]),
    window("Conv", KERNEL, pads=[3, 1], strides=[2], dilations=[2]),
    window("Conv", KERNEL, auto_pad="SAME_LOWER", strides=[3]),
    window("Conv", KERNEL, auto_pad="VALID", strides=[2]),
    window("ConvTranspose", KERNEL[:2], strides=[2], pads=[1, 0], output_padding=[1]),
    window("MaxPool", kernel_shape=[3], strides=[2], pads=[1, 1]),
    window("MaxPool", kernel_shape=[2], strides=[3], pads=[1, 1], ceil_mode=1),
    window("AveragePool", kernel_shape=[2], strides=[2], auto_pad="SAME_UPPER"),
    case(
        lambda g, x: g.scan(lambda h, e: [h + e, h], [g.ReduceSum(x, [0], keepdims=0)], [x]),
        f32(3, "A"),
    ),
    case(lambda g, m, x, y: g.branch(m, lambda: [x], lambda: [y]), flags(), X, X),
]

FUNCTIONS = {
    "floorDiv": lambda a, b: a // b,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
    "min": min,
    "max": max,
}


def sizes_in(text):
    """The sizes between a type's brackets, parted at the commas outside parentheses."""
    sizes, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            sizes.append("")
        else:
            sizes[-1] += character
    return sizes if text else []


def declared_shapes(dump):
    """The sizes of the inputs, and those of the outputs, which are results of Identity nodes."""
    inputs = re.findall(r'\[([^]]*)\] as "x\d+"', dump.splitlines()[0])
    outputs = [
        re.search(rf"^  {name} = Identity.* : \S+?\[([^]]*)\]", dump, re.MULTILINE)[1]
        for name in re.findall(r'(%\d+) as "y\d+"', dump)
    ]
    return [sizes_in(text) for text in inputs], [sizes_in(text) for text in outputs]


def value_of(formula, symbols):
    """None if the formula has a symbol that no input has."""
    names = [name for name in re.findall(r"[A-Za-z?][\w?]*", formula) if name not in FUNCTIONS]
    if formula == "*" or not symbols.keys() >= set(names):
        return None
    numbers = re.sub(r"[A-Za-z?][\w?]*", lambda m: str(symbols.get(m[0], m[0])), formula)
    return eval(numbers, dict(FUNCTIONS))


@pytest.mark.default_seeds(1)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_inferred_sizes_are_the_real_ones(case, random_seed):
    dumps, runs = check(case, random_seed)
    inputs, outputs = declared_shapes(dumps[0])
    for feeds, results in runs:
        symbols = {}
        for sizes, feed in zip(inputs, feeds.values(), strict=True):
            for size, number in zip(sizes, feed.shape, strict=True):
                assert size.isdigit() or symbols.setdefault(size, number) == number, dumps[0]
        for sizes, result in zip(outputs, results, strict=True):
            for formula, number in zip(sizes, result.shape, strict=True):
                assert value_of(formula, symbols) in (None, number), (formula, symbols)
