"""The rules that change how numbers are computed, and near misses of each."""

import numpy as np
from onnx import TensorProto

from rules.harness import case, f32, f64, flags, i32, i64, u32

X = f32("A", "B")
MATRIX = np.float32([[0.5, -1.0], [0.25, 2.0]])


def to(g, x, name):
    return g.Cast(x, to=getattr(TensorProto, name))


def full(g, like, value):
    return g.Expand(value, g.Shape(like))


def blend(g, m, a, b, form):
    number = to(g, m, "FLOAT")
    return [
        lambda: number * a + (1.0 - number) * b,
        lambda: b + number * (a - b),
        lambda: number * a + to(g, g.Not(m), "FLOAT") * b,
    ][form]()


def masked_steps(g, form, x, m, h):
    for _ in range(3):
        h = blend(g, m, g.Sin(x + h @ MATRIX), h, form)
    return h


def pool(g, x, stride, pads):
    return g.MaxPool(x, kernel_shape=[2], strides=[stride], pads=pads, ceil_mode=1)


def noise(g, x):
    return g.RandomUniformLike(x)


def is_kept(g, mask):
    """Says nothing about the random numbers, so that source and result can be compared."""
    return g.Less(to(g, mask, "FLOAT"), 2.5)


ACTIVATIONS = [
    case(lambda g, x: g.Max(x, 0.0), X, fires="fold-relu"),
    case(lambda g, x: g.Where(g.Less(x, 0.0), 0.0, x), X, fires="fold-relu"),
    case(lambda g, x: g.Where(g.LessOrEqual(x, [0.0]), 0.0, x), X, fires="fold-relu"),
    case(lambda g, x: g.Where(g.Greater(x, 0.0), x, 0.0), X, stays="fold-relu"),
    case(lambda g, x: g.Where(g.GreaterOrEqual(x, 0.0), x, 0.0), X, stays="fold-relu"),
    case(lambda g, x: g.Clip(x, 0.0), X, stays="fold-relu"),
    case(lambda g, x: g.Max(x, [[[0.0]]]), X, stays="fold-relu"),
    case(lambda g, x: 1.0 / g.Max(x, 0.0), X, stays="fold-relu"),
    case(lambda g, x: g.Min(g.Max(x, -1.0), 2.0), X, fires="fold-clip"),
    case(lambda g, x: g.Max(g.Clip(x, None, 2.0), -1.0), X, fires="fold-clip"),
    case(lambda g, x: g.Relu(g.Min(x, 6.0)), X, fires="fold-clip"),
    case(lambda g, x: g.Min(g.Clip(x, 0.0), 6.0), X, fires="fold-clip"),
    case(lambda g, x: g.Where(g.Greater(x, 1.0), 1.0, x), X, fires="fold-clip"),
    case(lambda g, x: g.Where(g.Less(x, -1.0), -1.0, x), X, fires="fold-clip"),
    case(lambda g, x: g.Where(g.Less(x, 1.0), x, 1.0), X, stays="fold-clip"),
    case(lambda g, x: g.Where(g.Less(-1.0, x), x, -1.0), X, stays="fold-clip"),
    case(lambda g, x: g.Where(g.Less(x, np.nan), np.nan, x), X, stays="fold-clip"),
    case(lambda g, x: g.Min(g.Where(g.Greater(x, 0.0), x, 0.0), 6.0), X, stays="fold-clip"),
    case(lambda g, x: g.Max(g.Min(x, 1.0), 2.0), X, stays="fold-clip"),
    case(lambda g, x: g.Max(g.Clip(x, None, 1.0), -np.inf), X, stays="fold-clip"),
    case(lambda g, x: g.Max(x, x * 0.25), X, fires="fold-leaky-relu"),
    case(lambda g, x: g.Max(x * -3.0, x), X, fires="fold-leaky-relu"),
    case(lambda g, x: g.Where(g.Greater(x, 0.0), x, x * 3.0), X, fires="fold-leaky-relu"),
    case(lambda g, x: g.Where(g.Less(x, 0.0), x * 0.0, x), X, fires="fold-leaky-relu"),
    case(lambda g, x: g.PRelu(x, [0.5]), X, fires="fold-leaky-relu"),
    case(lambda g, x: g.Relu(x) - g.Relu(-x) * 0.2, X, fires="fold-leaky-relu"),
    case(lambda g, x: g.Max(x, x * 0.0), X, stays="fold-leaky-relu"),
    case(lambda g, x: g.Max(x, x * 2.0), X, stays="fold-leaky-relu"),
    case(lambda g, x: g.Max(x, x * -np.inf), X, stays="fold-leaky-relu"),
    case(lambda g, x: g.Max(x, x * np.nan), X, stays="fold-leaky-relu"),
    # Subtracting 1 from an exponential leaves an absolute error in the source too.
    case(lambda g, x: g.Where(g.Less(x, 0.0), g.Exp(x) - 1.0, x), X, fires="fold-elu", atol=2e-7),
    case(lambda g, x: g.Where(g.Greater(x, 0.0), x, g.Elu(x) * 0.5), X, fires="fold-elu"),
    case(lambda g, x: x / (1.0 + g.Abs(x)), X, fires="fold-softsign"),
    case(lambda g, x: x * g.Reciprocal(g.Abs(x) + 1.0), X, fires="fold-softsign"),
    # No operator gives what these do.
    case(lambda g, x: 1.0 / (1.0 + g.Exp(-x)), X),
    case(lambda g, x: g.Exp(x) / (1.0 + g.Exp(x)), X),
    case(lambda g, x: (g.Exp(x) - g.Exp(-x)) / (g.Exp(x) + g.Exp(-x)), X),
    case(lambda g, x: (g.Exp(x) - 1.0) / (g.Exp(x) + 1.0), X),
    case(lambda g, x: g.Sinh(x) / g.Cosh(x), X),
    case(lambda g, x: g.Log(g.Exp(x) + 1.0), X),
    case(lambda g, x: x * to(g, g.Greater(x, 0.5), "FLOAT"), X),
    case(lambda g, x: g.Where(g.Greater(x, 0.5), x, 0.0), X),
]

NEUTRAL = "drop-neutral-operand"
IDENTITIES = [
    case(lambda g, x: g.Sum(g.Max(g.Dropout(to(g, x, "FLOAT")))), X, fires="drop-identity"),
    case(lambda g, x: g.Dropout(x, 0.5, False, outputs=2), X, fires="drop-identity"),
    case(lambda g, x: [x + 0.0, x - 0.0, 1.0 * x, x / 1.0, g.Pow(x, 1.0)], X, fires=NEUTRAL),
    case(lambda g, x: [x + full(g, x, 0.0), g.Neg(-x)], X, fires=NEUTRAL),
    case(lambda g, m: [g.And(m, True), g.Or(m, False), g.Not(g.Not(m))], flags("A"), fires=NEUTRAL),
    case(lambda g, x, m: [g.Where(True, x, -x), g.Where(m, x, x)], X, flags("B"), fires=NEUTRAL),
    case(lambda g, x, y: x + full(g, y, 0.0), X, X, stays=NEUTRAL),
    case(lambda g, x, y: x * full(g, y, 1.0), X, X, stays=NEUTRAL),
    case(lambda g, x: x + np.zeros((1, 1, 1), np.float32), X, stays=NEUTRAL),
    case(lambda g, x, y: y + x * 0.0, X, X, stays=NEUTRAL),
    case(lambda g, x: x + full(g, x, 0.0) * np.inf, X, stays=NEUTRAL),
    case(lambda g, x: 1.0 / g.Transpose(x + 0.0), X, stays=NEUTRAL),
    case(lambda g, x: [g.Expand(x, g.Shape(x)), g.Tile(x, [1, 1])], X, fires="drop-idle-broadcast"),
    case(lambda g, x, y: g.Expand(x, g.Shape(y)), X, X, stays="drop-idle-broadcast"),
    case(lambda g, x: g.Pad(x, [0, 0, 0, 0], 3.0), X, fires="drop-idle-pad"),
    case(lambda g, x: g.Pad(x, [0, 1, 0, -1], 3.0), f32("A", 3), stays="drop-idle-pad"),
    case(lambda g, x: pool(g, x, 2, [1, 1]), f32(2, 1, 1), fires="drop-idle-ceil-mode"),
    case(lambda g, x: pool(g, x, 2, [0, 0]), f32(2, 1, 3), stays="drop-idle-ceil-mode"),
    case(lambda g, x: to(g, to(g, x, "INT64"), "FLOAT"), i32("A"), fires="merge-casts"),
    case(lambda g, x: to(g, to(g, x, "INT64"), "UINT8"), i32("A"), fires="merge-casts"),
    case(lambda g, m: to(g, to(g, m, "FLOAT16"), "INT32"), flags("A"), fires="merge-casts"),
    case(lambda g, x: to(g, to(g, x, "INT32"), "INT64"), i64("A"), stays="merge-casts"),
    case(lambda g, x: to(g, to(g, x, "FLOAT16"), "FLOAT"), X, stays="merge-casts"),
    case(
        lambda g, m: to(g, g.Expand(to(g, m, "FLOAT"), [2, 1]), "BOOL"),
        flags("A"),
        fires="cast-flags-first",
    ),
    case(lambda g, x, like: g.CastLike(x, like), X, f64(1), fires="spell-out-cast-like"),
    case(
        lambda g, x: to(g, g.Ceil(to(g, g.size(x, 0), "FLOAT") / -1.0), "INT64"),
        X,
        fires="count-in-integers",
    ),
    case(
        lambda g, x: to(g, g.Ceil(to(g, g.size(x, 0) * (2**24 + 1), "FLOAT")), "INT64"),
        X,
        stays="count-in-integers",
    ),
    case(
        lambda g, x: to(g, g.Ceil(to(g, g.size(x, 0), "DOUBLE") / np.array(-1 - 1e-9)), "INT64"),
        X,
        stays="count-in-integers",
    ),
    case(
        lambda g, n: to(g, g.Ceil(to(g, n / 4, "FLOAT")), "INT64"), i64(), stays="count-in-integers"
    ),
    case(lambda g, x: x * g.Floor(noise(g, x) + 1.0), X, fires="fold-idle-dropout-mask"),
    case(lambda g, x: g.GreaterOrEqual(noise(g, x), 0.0), X, fires="fold-idle-dropout-mask"),
    case(lambda g, x: g.GreaterOrEqual(noise(g, x), np.nan), X, stays="fold-idle-dropout-mask"),
    case(lambda g, x: is_kept(g, g.Floor(noise(g, x) + 0.9)), X, stays="fold-idle-dropout-mask"),
]

# The steps get finite numbers, since NaN and infinity in a cell are outside the promise.
BLEND = "select-instead-of-blend"
ROWS = f32("A", 2, between=(-2, 2))
STEP = ROWS, flags("A", 1), ROWS
BLENDS = [
    case(lambda g, *inputs: masked_steps(g, 0, *inputs), *STEP, fires=BLEND),
    case(lambda g, *inputs: masked_steps(g, 1, *inputs), *STEP, fires=BLEND, atol=2e-6),
    case(lambda g, *inputs: masked_steps(g, 2, *inputs), *STEP, fires=BLEND),
    case(lambda g, m, a, b: blend(g, m, a, b, 0), flags("A", 1), X, X, stays=BLEND),
    case(lambda g, m, a, b: blend(g, m, a, b, 1), flags("A", 1), X, X, stays=BLEND),
    case(lambda g, m, a: blend(g, m, a @ MATRIX, -1e9, 2), flags("A", 1), f32("A", 2), stays=BLEND),
    case(
        lambda g, m, a, b: blend(g, m, a @ MATRIX, b @ MATRIX, 0),
        flags("A", 1),
        f32("A", 2),
        f32("A", 2),
        stays=BLEND,
    ),
    case(
        lambda g, x, m, h: blend(g, m, g.Relu(x @ -MATRIX + h @ MATRIX), h, 0),
        *STEP,
        fires=BLEND,
        atol=2e-6,
    ),
    case(lambda g, _, m, h: blend(g, m, g.Sqrt(h @ MATRIX), h, 0), *STEP, stays=BLEND),
    case(
        lambda g, x, m, h: [
            blend(g, m, g.Sqrt((x + n) @ MATRIX), h, 0) for n in map(float, range(9))
        ],
        *STEP,
        stays=BLEND,
    ),
]

# What is known of an integer holds only until it wraps around.
KNOWN = "fold-known-contents"
INTEGERS = [
    case(lambda g, x: g.Less(g.size(x, 0), 0), X, fires=KNOWN),
    case(lambda g, n: (n + 5) - n, i64(), fires=KNOWN),
    case(lambda g, n: g.Less(n, n + 1), i64(), stays=KNOWN),
    case(lambda g, n: g.Less(n - np.int32(1), n), i32(), stays=KNOWN),
    case(lambda g, n: g.Less(g.Abs(n), 0), i64(), stays=KNOWN),
    case(lambda g, n: g.Less(g.Max(n, 0) * 6364136223846793005, 0), i64(), stays=KNOWN),
    case(lambda g, n: [g.Max(n, n + 1) * 1, g.Max(n, 0) * 4 / 4], i64()),
    case(
        lambda g, a, b: to(g, a + b, "INT64") - to(g, a, "INT64") - to(g, b, "INT64"), i32(), i32()
    ),
    case(lambda g, n: to(g, to(g, n, "INT32"), "INT64") - to(g, n, "INT64"), u32(), stays=KNOWN),
    case(
        lambda g, x: g.Less(to(g, g.size(x, 0), "INT32") * np.int32(1103515245), np.int32(0)),
        X,
        stays=KNOWN,
    ),
    case(lambda g, x: g.Less(to(g, g.size(x, 0) * 2**30, "INT32"), np.int32(0)), X, stays=KNOWN),
]

CASES = [*ACTIVATIONS, *IDENTITIES, *BLENDS, *INTEGERS]
