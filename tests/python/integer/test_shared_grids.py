"""Tensors that several readers take on one grid, which must suit them all."""

import numpy as np
from onnx import TensorProto

from integer.harness import both_runtimes, both_widths, checked, float_operators, normal
from integer.models import dense, of_x, recurrent

SHAPE = [10, 1, 6]
X = {"x": normal(12, *SHAPE)}


def either(g, condition, then, otherwise):
    is_positive = g.Greater(g.ReduceSum(condition, keepdims=0), 0.0)
    return g.branch(is_positive, lambda: [then()], lambda: [otherwise()])[0]


@both_widths
@both_runtimes
def test_branches_that_want_other_ranges(bits, target):
    def build(g, x):
        y = dense(g, x, 6, 6, scale=12)
        return either(g, x, lambda: g.Tanh(y), lambda: dense(g, y, 6, 6))

    samples = {"x": X["x"] + np.float32([1, -1] * 6).reshape(-1, 1, 1, 1)}
    checked(of_x(build, SHAPE), samples, *target, bits=bits)


@both_runtimes
def test_branches_that_want_other_types(target):
    def build(g, x):
        return either(g, x, lambda: dense(g, x, 6, 6), lambda: g.Exp(x))

    samples = {"x": X["x"] + np.float32([1, -1] * 6).reshape(-1, 1, 1, 1)}
    checked(of_x(build, SHAPE), samples, *target)


@both_runtimes
def test_a_relu_does_not_clip_the_state_of_an_lstm(target):
    model = of_x(lambda g, x: g.Relu(recurrent(g, x, "LSTM", 6, 16)), SHAPE)
    assert checked(model, X, *target, most=0.02).fused


@both_widths
def test_the_first_part_of_a_split_does_not_set_the_range(bits):
    def build(g, x):
        gate, value = g.split(x, [3, 3], 2)
        return g.Sigmoid(gate) * value

    checked(of_x(build, SHAPE), {"x": X["x"] * 10}, bits=bits, most=0.03)


@both_runtimes
def test_indices_that_are_split_from_features_are_never_rounded(target):
    def build(g, x):
        features, ids = g.split(x, [5, 1], 2)
        rows = g.Cast(g.squeeze(ids, 2), to=TensorProto.INT32)
        return dense(g, features, 5, 4) + g.Gather(g.random(1000, 4, scale=1), rows)

    x = X["x"].copy()
    x[..., 5] = np.random.default_rng(0).integers(0, 1000, x.shape[:-1])
    result = checked(of_x(build, SHAPE), {"x": x}, *target, bits=16, most=0.03)
    assert "FULLY_CONNECTED" not in float_operators(result)
