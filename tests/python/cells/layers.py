"""Runs a step over a sequence, in each of the forms that exporters write.

A form takes step(t, x, *states) -> (output, *states), where t is the position in the sequence, and
gives the stacked outputs and the last states. `xs` is time-major.
"""

import numpy as np
from onnx import TensorProto


def _position(g, xs, count, backwards):
    return g.size(xs, 0) - 1 - count if backwards else count


def scan(g, step, xs, states, backwards, steps):
    def body(*arguments):
        *old, t, x = arguments
        output, *new = step(t, x, *old)
        # ONNX Runtime must know the rank, and does not infer it through outer constants.
        return [g.Reshape(y, g.Constant(value_ints=[0, 0])) for y in (*new, output)]

    way = int(backwards)
    times = g.Range(0, g.size(xs, 0), 1)
    directions = {"scan_input_directions": [way, way], "scan_output_directions": [way]}
    *last, ys = g.scan(body, states, [times, xs], **directions)
    return ys, last


def counted_loop(g, step, xs, states, backwards, steps):
    def body(count, condition, *old):
        t = _position(g, xs, count, backwards)
        output, *new = step(t, g.Gather(xs, t), *old)
        return [condition, *new, output]

    *last, ys = g.loop(body, g.size(xs, 0), True, states)
    return g.flip(ys, 0) if backwards else ys, last


def while_loop(g, step, xs, states, backwards, steps):
    """No trip count, but a counter and a condition. Each step is a slice."""
    total = g.size(xs, 0)

    def body(_, __, t, *old):
        start = g.unsqueeze(t, 0)
        output, *new = step(t, g.squeeze(g.Slice(xs, start, start + 1, [0]), 0), *old)
        after = t - 1 if backwards else t + 1
        return [
            g.GreaterOrEqual(after, 0) if backwards else g.Less(after, total),
            after,
            *new,
            output,
        ]

    first = total - 1 if backwards else g.value(0)
    _, *last, ys = g.loop(body, None, g.Greater(total, 0), [first, *states])
    return g.flip(ys, 0) if backwards else ys, last


def appending_loop(g, step, xs, states, backwards, steps):
    items = g.SplitToSequence(xs, keepdims=0)

    def body(count, condition, outputs, *old):
        t = _position(g, xs, count, backwards)
        output, *new = step(t, g.SequenceAt(items, t), *old)
        return [condition, g.SequenceInsert(outputs, output, *[0] * backwards), *new]

    outputs, *last = g.loop(body, g.SequenceLength(items), True, [g.SequenceEmpty(), *states])
    return g.ConcatFromSequence(outputs, axis=0, new_axis=1), last


def growing_loop(g, step, xs, states, backwards, steps):
    def body(count, condition, ys, *old):
        t = _position(g, xs, count, backwards)
        output, *new = step(t, g.Gather(xs, t), *old)
        parts = [ys, g.unsqueeze(output, 0)]
        return [condition, g.Concat(*(parts[::-1] if backwards else parts), axis=0), *new]

    empty = g.ConstantOfShape(g.Concat([0], g.Shape(states[0]), axis=0))
    ys, *last = g.loop(body, g.size(xs, 0), True, [empty, *states])
    return ys, last


def updating_loop(g, step, xs, states, backwards, steps):
    """ys[:, t] = output, as PyTorch writes it. Its trip count comes through floats."""
    total, batch = g.size(xs, 0), g.size(xs, 1)
    rows = g.unsqueeze(g.Range(0, batch, 1), 1)

    def body(count, condition, ys, *old):
        t = _position(g, xs, count, backwards)
        output, *new = step(t, g.Gather(xs, t), *old)
        coordinates = [g.unsqueeze(v, -1) for v in (rows, g.Expand(t, g.Shape(rows)))]
        return [
            condition,
            g.ScatterND(ys, g.Concat(*coordinates, axis=-1), g.unsqueeze(output, 1)),
            *new,
        ]

    sizes = [g.unsqueeze(n, 0) for n in (batch, total, g.size(states[0], 1))]
    count = g.Cast(g.Ceil(g.Cast(-total, to=TensorProto.FLOAT) / -1.0), to=TensorProto.INT64)
    ys, *last = g.loop(body, count, True, [g.ConstantOfShape(g.Concat(*sizes, axis=0)), *states])
    return g.Transpose(ys, perm=[1, 0, 2]), last


def _unrolled(g, step, items, states, backwards):
    outputs = {}
    for t in sorted(range(len(items)), reverse=backwards):
        outputs[t], *states = step(g.value(np.int64(t)), items[t], *states)
    return g.Concat(*(g.unsqueeze(outputs[t], 0) for t in sorted(outputs)), axis=0), states


def unrolled_gathers(g, step, xs, states, backwards, steps):
    return _unrolled(g, step, [g.Gather(xs, t) for t in range(steps)], states, backwards)


def unrolled_split(g, step, xs, states, backwards, steps):
    items = [g.squeeze(item, 0) for item in g.split(xs, [1] * steps, 0)]
    return _unrolled(g, step, items, states, backwards)


LOOPS = [scan, counted_loop, while_loop, appending_loop, growing_loop]
UNROLLED = [unrolled_gathers, unrolled_split]
