"""No search recurses along a chain of nodes, or follows each of the paths through it."""

import numpy as np
import pytest

from limits.harness import both_targets, expect, keras_file, keras_layer, text_input, text_node
from support import Graph
from support.tflite_model import Model

LENGTH = 3000


def repeat(x, step, times=LENGTH):
    for _ in range(times):
        x = step(x)
    return x


def scaled_noise(g):
    noise = g.RandomUniformLike(g.input("x", [2]))
    return g.Floor(repeat(noise, lambda x: x * 1.5 + 0.25))


def computed_positions(g):
    x = g.input("x", ["T"])
    positions = repeat(g.Range(0, g.size(x, 0), 1), lambda positions: 7 - positions)
    return g.Gather(x, positions)


def loop_until(g, condition_of):
    count = g.input("count", [], np.int64)

    def step(number, _, x):
        return [condition_of(g.Less(number, count)), g.Tanh(x)]

    return g.loop(step, None, True, [g.input("x", [2])])[0]


def forked_condition(g):
    return loop_until(g, lambda less: repeat(less, lambda c: g.And(c, g.Not(g.Not(c)))))


def long_step(g):
    weights = g.random(3, 3)

    def step(h, x):
        return [g.Tanh(repeat(x @ weights + h @ weights, lambda z: z + h))]

    return g.ReduceSum(
        g.scan(step, [g.input("h", [2, 3])], [g.input("x", ["T", 2, 3])])[0], [0], keepdims=0
    )


def long_way_into_a_cell(g):
    x = repeat(g.input("x", [2, 3]), lambda x: g.Gather(x, [1, 0]))
    h = g.Tanh(x @ g.random(3, 3) + g.input("h", [2, 3]) @ g.random(3, 3))
    return g.ReduceSum(h, [0], keepdims=0)


def way_out_of_a_cell(g, way):
    h = g.Tanh(g.input("x", ["N", 3]) @ g.random(3, 3) + g.input("h", ["N", 3]) @ g.random(3, 3))
    return g.ReduceSum(way(h), [0], keepdims=0)


def long_way_out_of_a_cell(g):
    row = g.input("row", [1, 3])
    return way_out_of_a_cell(g, lambda h: repeat(h, lambda h: g.Concat(h, row, axis=0)))


def forked_way_out_of_a_cell(g):
    return way_out_of_a_cell(g, lambda h: repeat(h, lambda h: g.Concat(h, h, axis=0), times=40))


@both_targets
@pytest.mark.parametrize(
    "build",
    [
        scaled_noise,
        computed_positions,
        forked_condition,
        long_step,
        long_way_into_a_cell,
        long_way_out_of_a_cell,
    ],
)
def test_onnx(build, target):
    g = Graph()
    g.output("y", build(g), ["size"])
    expect(None, g.model(), target)


def test_forked_way_out_of_a_cell():
    g = Graph()
    g.output("y", forked_way_out_of_a_cell(g), ["size"])
    expect(None, g.model())


def test_tensorflow():
    nodes = [text_node(f"n{i + 1}", "Tanh", f"n{i}", T="type: DT_FLOAT") for i in range(LENGTH)]
    expect(None, "".join([*reversed(nodes), text_input("n0", [2])]).encode())


def test_tflite():
    m = Model()
    m.output(repeat(m.input("x", [2]), lambda x: m.op("TANH", [x], [2])))
    expect(None, m.bytes(), "tflite")


def test_keras():
    layers = [keras_layer("Activation", f"layer{i}", activation="tanh") for i in range(LENGTH)]
    expect(None, keras_file(layers))
