"""No work is left around the cells that could be avoided."""

import numpy as np
import pytest

from support import Graph, assert_same, convert, random_feeds

WIDTH = 5


def checked(g, feeds=None):
    model = g.model()
    result = convert(model)
    assert_same(model, result.model, feeds or random_feeds(model, T=7, B=4))
    return result


def swap(g, x):
    return g.Transpose(x, perm=[1, 0, 2])


def gru(g, x, direction="forward"):
    weights = [g.random(1, 3 * WIDTH, WIDTH) for _ in range(2)]
    return g.squeeze(g.GRU(x, *weights, hidden_size=WIDTH, direction=direction), 1)


def batch_norm(g, x):
    parameters = [g.random(WIDTH), g.random(WIDTH), g.random(WIDTH), g.random(WIDTH) + 1.0]
    normalized = g.BatchNormalization(g.Transpose(x, perm=[0, 2, 1]), *parameters)
    return g.Transpose(normalized, perm=[0, 2, 1])


@pytest.mark.parametrize(
    "scale",
    [
        lambda g, x: x / 255.0,
        lambda g, x: g.random(WIDTH) * x + g.random(1, 1, WIDTH),
        lambda g, x: (x - g.random(WIDTH)) / (g.random(WIDTH) + 1.0),
        batch_norm,
    ],
)
def test_a_scale_in_front_folds_into_both_directions(scale):
    g = Graph()
    x = swap(g, scale(g, g.input("x", ["B", "T", WIDTH])))
    g.output("y", g.Concat(gru(g, x), gru(g, x, "reverse"), axis=2), ["T", "B", 2 * WIDTH])
    result = checked(g)
    assert result.bidirectional == 1
    assert not {"Add", "Sub", "Mul", "Div", "BatchNormalization"} & set(result.ops)


def test_a_large_mean_is_taken_away_first():
    g = Graph()
    g.output("y", gru(g, g.input("x", ["T", "B", WIDTH]) - 1e4), ["T", "B", WIDTH])
    checked(g, {"x": random_feeds(g.model(), T=7, B=4)["x"] + 1e4})


def test_a_scale_for_each_step_stays():
    g = Graph()
    x = g.input("x", [WIDTH, "B", WIDTH]) * g.random(WIDTH, 1, 1)
    g.output("y", gru(g, x), [WIDTH, "B", WIDTH])
    assert checked(g).ops["Mul"] == 1


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("head", [False, True])
@pytest.mark.parametrize("keeps_axis", [False, True])
def test_the_last_step_is_the_final_state(batch_first, head, keeps_axis):
    g = Graph()
    y, axis = gru(g, g.input("x", ["T", "B", WIDTH])), int(batch_first)
    y = swap(g, y) if batch_first else y
    y = g.Relu(y @ g.random(WIDTH, 2) + g.random(2)) if head else y
    last = g.slice(y, -1, 2**63 - 1, axis) if keeps_axis else g.Gather(y, -1, axis=axis)
    g.output("y", last, [None] * (2 + keeps_axis))
    (layer,) = (node for node in checked(g).model.graph.node if node.op_type == "GRU")
    assert layer.output[0] == ""


def between(g, y):
    dense = g.Relu(y @ g.random(WIDTH, WIDTH) + g.random(WIDTH))
    return g.LayerNormalization(dense + y, g.random(WIDTH), g.random(WIDTH))


def test_stacked_layers_stay_time_major():
    g = Graph()
    x = g.input("x", ["B", "T", WIDTH])
    for _ in range(2):
        x = between(g, swap(g, gru(g, swap(g, x))))
    g.output("y", gru(g, swap(g, x)), ["T", "B", WIDTH])
    assert checked(g).ops["Transpose"] == 1


@pytest.mark.parametrize("middle", [lambda g, y: y, between])
def test_one_packing_serves_all_layers_under_a_mask(middle):
    def model(depth):
        g = Graph()
        x, mask = g.input("x", ["T", "B", WIDTH]), g.input("mask", ["T", "B", 1], np.bool_)
        states = g.input("h", [depth, "B", WIDTH])
        for layer in range(depth):
            w, r = g.random(WIDTH, WIDTH), g.random(WIDTH, WIDTH)

            def step(h, x, valid, w=w, r=r):
                return [g.Where(valid, g.Tanh(x @ w + h @ r), h)] * 2

            inputs = [middle(g, x) if layer else x, mask]
            _, x = g.scan(step, [g.Gather(states, layer)], inputs)
        g.output("y", x, ["T", "B", WIDTH])
        return checked(g)

    one, three = model(1), model(3)
    assert three.fused == {"RNN": 3}
    assert three.ops["CumSum"] == one.ops["CumSum"] > 0
    assert all("mask" in layer["features"] for layer in three.report["layers"])


@pytest.mark.parametrize("uses_gemm", [False, True])
def test_a_loop_that_stays_has_no_product_of_its_input(uses_gemm):
    g = Graph()

    def step(h, x):
        both = g.Concat(h, x, axis=1)
        if uses_gemm:
            a = g.Gemm(both, g.random(WIDTH, WIDTH + 3), g.random(WIDTH), transB=1, beta=0.5)
        else:
            a = both @ g.random(WIDTH + 3, WIDTH) + g.random(WIDTH)
        return [g.Tanh(g.LayerNormalization(a, g.random(WIDTH)))]

    (last,) = g.scan(step, [g.input("h", ["B", WIDTH])], [g.input("x", ["T", "B", 3])])
    g.output("y", last, ["B", WIDTH])
    (loop,) = (node for node in checked(g).nodes if node.op_type == "Scan")
    (body,) = (attribute.g for attribute in loop.attribute if attribute.name == "body")
    product = "Gemm" if uses_gemm else "MatMul"
    assert [node.op_type for node in body.node] == [product, "Add", "LayerNormalization", "Tanh"]
