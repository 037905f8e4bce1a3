"""The rules that move, share or drop work, and near misses of each."""

import numpy as np

from rules.harness import FAR, case, f32, flags, i64, joining

X, CUBE, WIDE = f32("A", "B"), f32("A", "B", "C"), f32("A", 4)
WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)
COUNT = i64(between=(-1, 3))


def shape(g, *sizes):
    return g.Concat(*([s] if isinstance(s, int) else g.unsqueeze(s, 0) for s in sizes), axis=0)


def turn(g, x):
    return g.Transpose(x, perm=[1, 2, 0])


def dense(g, x, like):
    flat = g.Reshape(x, [-1, 4]) @ WEIGHTS + WEIGHTS[0]
    return g.Reshape(flat, shape(g, g.size(like, 0), g.size(like, 1), 3))


def entries(g, x, axis, keepdims):
    return g.SplitToSequence(x, axis=axis, keepdims=keepdims)


def count_down(g, x):
    return g.Range(g.size(x, 0) - 1, -1, -1)


def reverse_rows(g, x, length):
    lengths = g.Expand(length, g.Shape(x, end=1))
    return g.ReverseSequence(x, lengths, batch_axis=0, time_axis=1)


def guarded_range(g, x, least):
    return g.Where(g.Greater(g.size(x, 0), least), g.Range(0, g.size(x, 0), 1), 0)


def swap_unless(g, x, size):
    """Swaps the first two axes, by a Reshape alone if the smaller of them has this size."""
    a, b, c = (g.size(x, axis) for axis in range(3))
    swapped = g.branch(
        g.Equal(g.Min(a, b), size), lambda: [x], lambda: [g.Transpose(x, perm=[1, 0, 2])]
    )
    return g.Reshape(*swapped, shape(g, b, a, c), allowzero=1)


SHARING = [
    case(lambda g, x: x + g.value(WEIGHTS) @ WEIGHTS[0], WIDE, fires="fold-operator"),
    case(
        lambda g, x, y: g.Shape(g.Concat(x, y, axis=0), start=1),
        f32(0, "B"),
        f32(2, "B"),
        smallest=1,
    ),
    case(lambda g, x, y: [x + y, y + x], X, X, fires="merge-equal-nodes"),
    case(
        lambda g, x: [g.Expand(0.0, g.Shape(x)), g.ConstantOfShape(g.Shape(x))],
        X,
        fires="merge-equal-nodes",
    ),
    case(
        lambda g, x: [
            g.ConstantOfShape(sizes := g.Shape(x)),
            1.0 / g.Expand(-0.0, sizes),
            g.Expand(0, sizes),
            g.Expand(np.zeros((1, 1, 1), np.float32), sizes),
        ],
        X,
    ),
    case(lambda g, x, y: [x - y, y - x, g.Elu(x), g.Elu(x, alpha=0.5)], X, X),
    case(
        lambda g, x: [g.size(x, 0) * 2, g.size(x, 0) + g.size(x, 0)], X, fires="merge-equal-numbers"
    ),
    case(lambda g, x: g.Shape(g.Transpose(g.Exp(x))), X, fires="read-sizes-early"),
    case(lambda g, x, y: [g.Shape(x), g.Shape(y), g.Shape(x + y)], X, X),
    case(lambda g, x: [g.size(x, 0), g.size(x, 1), g.Shape(g.Transpose(x))], f32("A", "A")),
    joining(lambda g, x, y: [g.Shape(x), g.Shape(y), g.Concat(x, y, axis=0)], X, f32("C", "B")),
    case(
        lambda g, m, x, y: [
            *g.branch(m, lambda: [g.Concat(x, y, axis=0)], lambda: [x]),
            g.Shape(y),
            x,
        ],
        flags(),
        X,
        X,
        smallest=1,
    ),
]

VIEW = "fix-width-of-view"


def viewed(g, x, like):
    return g.Reshape(x, shape(g, g.size(like, 0), -1))


RESHAPES = [
    case(lambda g, x, y: viewed(g, x, y) @ WEIGHTS, WIDE, WIDE, fires=VIEW, smallest=1),
    case(lambda g, x, y: viewed(g, x, y) * WEIGHTS[:, 0], WIDE, WIDE, fires=VIEW, smallest=1),
    case(
        lambda g, x, y: viewed(g, x, y) * WEIGHTS[:, 0], f32("A", 1), WIDE, stays=VIEW, smallest=1
    ),
    case(viewed, WIDE, WIDE, stays=VIEW, smallest=1),
    case(lambda g, x, y: viewed(g, x, y) * WEIGHTS[:, 0], WIDE, f32("C"), stays=VIEW, smallest=1),
    case(lambda g, x, y: g.Shape(viewed(g, x, y)), WIDE, f32("C")),
    case(lambda g, x: g.squeeze(g.unsqueeze(x, 0, 2), 2), X, fires="shorten-reshapes"),
    case(lambda g, x: g.Reshape(x, [0, 1, 4]), WIDE, fires="shorten-reshapes"),
    case(lambda g, x, y: g.Reshape(x, g.Shape(y)), X, X, stays="shorten-reshapes"),
    case(lambda g, x: g.Reshape(x, shape(g, g.size(x, 0), 2, 2)), WIDE, fires="simplify-target"),
    case(lambda g, x: g.Reshape(g.Reshape(x, [-1]), [-1, 2]), WIDE, fires="simplify-target"),
    case(lambda g, x: g.Reshape(x, shape(g, 2, g.size(x, 0), 2), allowzero=1), WIDE),
    case(lambda g, x, n: g.Reshape(x, shape(g, g.Max(n, 0), -1)), f32(2, 3), COUNT),
    case(lambda g, x, y: g.Shape(g.Reshape(x, shape(g, g.size(y, 0), -1))), f32(2, 3), f32("A")),
    case(lambda g, x: dense(g, x, x), f32("A", 2, 4), fires="multiply-without-flattening"),
    case(
        lambda g, x, y: dense(g, x, y),
        f32("A", 2, 4),
        f32(2, 3),
        stays="multiply-without-flattening",
    ),
]

ELEMENTWISE = "sink-past-elementwise"
TRANSPOSES = [
    case(lambda g, x: turn(g, turn(g, x)), CUBE, fires="merge-transposes"),
    case(lambda g, x: g.Transpose(g.Transpose(x)), CUBE, fires="merge-transposes"),
    case(lambda g, x: turn(g, g.unsqueeze(x, 0)), X, fires="move-unit-axes"),
    case(lambda g, x: turn(g, g.unsqueeze(x, 1)), X, stays="move-unit-axes"),
    case(lambda g, x: swap_unless(g, x, 1), CUBE, fires="transpose-in-either-case"),
    case(lambda g, x: swap_unless(g, x, 2), CUBE, stays="transpose-in-either-case"),
    case(lambda g, x, y: turn(g, x) * turn(g, y), CUBE, CUBE, fires=ELEMENTWISE),
    case(lambda g, x: turn(g, x) - WEIGHTS[:, :1], f32("A", "B", 4), fires=ELEMENTWISE),
    case(lambda g, x: g.Clip(turn(g, x), -1.0, 1.0), CUBE, fires=ELEMENTWISE),
    case(lambda g, x: g.PRelu(turn(g, x), WEIGHTS[0]), f32(3, "B", "C"), fires=ELEMENTWISE),
    joining(
        lambda g, x, y: g.Concat(turn(g, x), turn(g, y), axis=-1), CUBE, CUBE, fires=ELEMENTWISE
    ),
    case(lambda g, x, y: turn(g, x) + y, CUBE, f32("A"), stays=ELEMENTWISE),
    case(lambda g, x: g.Pad(turn(g, x), [0, 1, 2, 1, 0, 0], 7.0), CUBE, fires=ELEMENTWISE),
    case(lambda g, x: g.squeeze(turn(g, x), 1), f32("A", "B", 1), fires="sink-past-dropped-axes"),
    case(
        lambda g, x, i: g.Gather(turn(g, x), i, axis=1), CUBE, COUNT, fires="sink-past-dropped-axes"
    ),
    case(lambda g, x: turn(g, g.unsqueeze(g.Transpose(x), 1)), X, fires="sink-past-unsqueeze"),
]

SLICES = [
    case(lambda g, x: g.Slice(x, [0, 1], [FAR, FAR], [0, 1]), X, fires="trim-slice"),
    case(lambda g, x: g.flip(x, 1), X, fires="trim-slice"),
    case(lambda g, x: g.Slice(x, [0], shape(g, g.size(x, 0)), [0]), X, fires="trim-slice"),
    case(lambda g, x, y: g.Slice(x, [0], shape(g, g.size(y, 0)), [0]), X, X, stays="trim-slice"),
    case(lambda g, x: g.Slice(x, [-1], [0], [0], [-1]), X, stays="trim-slice"),
    case(lambda g, x: g.squeeze(g.slice(x, -1, FAR, 0), 0), X, fires="gather-instead-of-slice"),
    case(
        lambda g, x, i: g.squeeze(g.Slice(x, shape(g, i), shape(g, i + 1), [1]), 1),
        X,
        COUNT,
        fires="gather-instead-of-slice",
    ),
    case(lambda g, x: g.squeeze(g.slice(x, -2, FAR, 0), 0), X, stays="gather-instead-of-slice"),
    case(lambda g, x: g.Gather(x, -1), f32(1, "A"), fires="drop-regular-gather"),
    case(lambda g, x: g.Gather(x, count_down(g, x)), X, fires="drop-regular-gather"),
    case(lambda g, x: g.Gather(x, g.Range(0, g.size(x, 0), 1)), X, fires="drop-regular-gather"),
    case(
        lambda g, x: g.Gather(x, g.unsqueeze(count_down(g, x), 0, 2)),
        X,
        fires="drop-regular-gather",
    ),
    case(lambda g, x, y: g.Gather(x, count_down(g, y)), X, X, stays="drop-regular-gather"),
    case(lambda g, x: [g.Gather(g.flip(x, 0), i) for i in (1, -2)], X, fires="gather-before-flip"),
    case(lambda g, x: reverse_rows(g, x, g.size(x, 1)), CUBE, fires="flip-instead-of-reversing"),
    case(lambda g, x: reverse_rows(g, x, g.size(x, 2)), CUBE, stays="flip-instead-of-reversing"),
    case(lambda g, x: guarded_range(g, x, 1), X, fires="drop-guard-of-range"),
    case(lambda g, x: guarded_range(g, x, 2), X, stays="drop-guard-of-range"),
    joining(
        lambda g, x, y: g.split(g.Concat(x, y, axis=1), [4, 1, 3], 1),
        WIDE,
        WIDE,
        fires="read-through-concat",
    ),
    joining(
        lambda g, x, y: g.slice(g.Transpose(g.Concat(x, y, axis=1)), 5, 8, 0),
        WIDE,
        WIDE,
        fires="read-through-concat",
    ),
    joining(
        lambda g, x, y: g.Gather(g.Concat(x, y, axis=1), -3, axis=1),
        WIDE,
        WIDE,
        fires="read-through-concat",
    ),
    joining(
        lambda g, x, y: g.slice(g.Concat(x, y, axis=1), 3, 5, 1),
        WIDE,
        WIDE,
        stays="read-through-concat",
    ),
    case(lambda g, x: g.Split(x, num_outputs=1), X, fires="drop-lone-split"),
    joining(
        lambda g, x, y: g.Concat(g.Concat(x, y, axis=0), x, axis=-2), X, X, fires="flatten-concat"
    ),
    joining(lambda g, x, y: g.Concat(y, x, axis=1), X, f32("A", 0), fires="flatten-concat"),
    case(lambda g, x: g.Concat(*g.split(x, [1, 3], 1), axis=1), WIDE, fires="rejoin-pieces"),
    case(lambda g, x: g.Concat(*g.split(x, [1, 3], 1)[::-1], axis=1), WIDE, stays="rejoin-pieces"),
]

SEQUENCES = [
    case(
        lambda g, x: g.SequenceAt(g.SplitToSequence(x, 3, axis=1), -1),
        WIDE,
        fires="spell-out-split",
    ),
    case(lambda g, x: g.SplitToSequence(x, [3, 0, 1], axis=1), WIDE, fires="spell-out-split"),
    case(
        lambda g, x, y: g.SequenceInsert(g.SequenceConstruct(x, -x), y, -1),
        X,
        X,
        fires="extend-construct",
    ),
    case(
        lambda g, x, y: g.Shape(g.SequenceAt(g.SequenceConstruct(x, y), -1)),
        X,
        X,
        fires="read-entry",
    ),
    case(lambda g, x, i: g.SequenceAt(entries(g, x, 1, 1), i), X, COUNT, fires="read-entry"),
    case(lambda g, x, y, i: g.Shape(g.SequenceAt(g.SequenceConstruct(x, y), i)), X, X, COUNT),
    case(lambda g, x: g.SequenceLength(entries(g, x, 1, 0)), X, fires="read-length"),
    case(
        lambda g, x: g.ConcatFromSequence(entries(g, x, 1, 0), axis=-1, new_axis=1),
        CUBE,
        fires="join-entries",
    ),
    case(
        lambda g, x: g.ConcatFromSequence(entries(g, x, 1, 1), axis=1), CUBE, fires="join-entries"
    ),
    # The result is a Reshape, which may fail on an empty tensor.
    case(
        lambda g, x: g.ConcatFromSequence(entries(g, x, 0, 0), axis=0),
        CUBE,
        fires="join-entries",
        smallest=1,
    ),
    joining(
        lambda g, x, y: g.ConcatFromSequence(g.SequenceConstruct(x, y), axis=1),
        X,
        X,
        fires="join-entries",
    ),
]


def until_large(g, step, count, *states):
    """A Loop whose exit depends on its data, so that it stays a Loop."""

    def body(_, __, *arguments):
        results = step(*arguments)
        return [g.Less(g.ReduceSum(results[0], keepdims=0), 5.0), *results]

    return g.loop(body, count, True, states)


CONTROL_FLOW = [
    case(
        lambda g, x: g.branch(g.Less(g.size(x, 0), 0), lambda: [x], lambda: [-x]),
        X,
        fires="take-known-branch",
    ),
    case(
        lambda g, x, y: g.branch(g.Equal(g.size(x, 0), g.size(y, 0)), lambda: [x], lambda: [-y]),
        X,
        X,
        stays="take-known-branch",
    ),
    case(
        lambda g, m, x, y: g.branch(m, lambda: [x, x, y], lambda: [x, y, -x])[:2],
        flags(),
        X,
        X,
        fires="trim-if",
    ),
    case(
        lambda g, n, x, y: until_large(g, lambda a, b: [a + b, b], n, x, y),
        COUNT,
        X,
        X,
        fires="drop-invariant-states",
    ),
    case(
        lambda g, n, x, y: until_large(g, lambda a, b: [-a, a * b], n, x, y)[0],
        COUNT,
        X,
        X,
        fires="drop-dead-loop-values",
    ),
    case(
        lambda g, n, x, y: until_large(g, lambda a, b: [a + b] * 2, n, x, x),
        COUNT,
        X,
        X,
        fires="merge-equal-states",
    ),
    case(
        lambda g, n, x, y: until_large(g, lambda a, b: [a + b] * 2, n, x, y),
        COUNT,
        X,
        X,
        stays="merge-equal-states",
    ),
    case(lambda g, n, x, y: g.Shape(until_large(g, lambda a: [a + y], n, x)[0]), COUNT, X, X),
]


def assigned(g, x, columns, updates, **attributes):
    """x[:, columns] = updates, as PyTorch exports it."""
    rows = g.unsqueeze(g.Range(0, g.size(x, 0), 1), 1)
    grid = g.Shape(rows + columns)
    coordinates = [g.unsqueeze(g.Expand(v, grid), -1) for v in (rows, columns)]
    return g.ScatterND(x, g.Concat(*coordinates, axis=-1), updates, **attributes)


def filled(g, x, y, *rows):
    for count, row in enumerate(rows):
        x = g.ScatterND(x, [[row]], y + float(count))
    return x


def by_elements(g, x, updates):
    return g.ScatterElements(x, g.Expand([[1, 2]], g.Shape(updates)), -updates, axis=1)


CONCATENATES = {"fires": "concatenate-assignments"}
SCATTERS = {"stays": "concatenate-assignments"}
GRID = np.stack(np.indices((2, 3, 2)), axis=-1)
PAIR, ROW = f32("A", 2), f32(1, "A")
ASSIGNMENTS = [
    joining(lambda g, x, y: assigned(g, x, [1, 2], y), WIDE, PAIR, **CONCATENATES),
    joining(lambda g, x, y: assigned(g, x, [-2, -1], y), WIDE, PAIR, **CONCATENATES),
    joining(lambda g, x, y: assigned(g, x, [-1, 0], y), WIDE, PAIR, **SCATTERS),
    joining(lambda g, x, y: assigned(g, x, [0, 2], y), WIDE, PAIR, **SCATTERS),
    joining(lambda g, x, y: assigned(g, x, [2, 1], y), WIDE, PAIR, **SCATTERS),
    joining(lambda g, x, y: assigned(g, x, [1, 2], y, reduction="add"), WIDE, PAIR, **SCATTERS),
    joining(lambda g, x, y: filled(g, g.Transpose(x), y, 2, 0, 1), WIDE, ROW, **CONCATENATES),
    joining(lambda g, x, y: filled(g, g.Transpose(x), y, 1, 0, 1), WIDE, ROW, **CONCATENATES),
    joining(lambda g, x, y: filled(g, g.Transpose(x), y, 0), X, ROW, **SCATTERS),
    case(lambda g, x, y: g.ScatterND(x, GRID, y), f32(2, 3, 4), f32(2, 3, 2), **CONCATENATES),
    case(lambda g, x, y: g.ScatterND(x, GRID, y), f32(3, 3, 4), f32(2, 3, 2), **SCATTERS),
    case(lambda g, x: by_elements(g, x, g.slice(x, 0, 2, 1)), WIDE, **CONCATENATES),
    case(lambda g, x: by_elements(g, x, g.Slice(x, [0, 0], [1, 2])), WIDE, **SCATTERS),
]

PRODUCTS = [
    case(
        lambda g, x, y: g.Einsum(x, y, equation="ab,b->ab"),
        X,
        f32("B"),
        smallest=1,
        fires="multiply-instead-of-einsum",
    ),
    case(
        lambda g, x, y: g.Einsum(x, y, equation="ab,a->ab"),
        X,
        f32("A"),
        smallest=1,
        stays="multiply-instead-of-einsum",
    ),
]

CASES = [*SHARING, *RESHAPES, *TRANSPOSES, *SLICES, *SEQUENCES, *CONTROL_FLOW]
CASES += [*ASSIGNMENTS, *PRODUCTS]
