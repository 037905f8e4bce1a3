"""Numbers at which integer kernels abort or go wrong without a word, and how ranges are chosen."""

import numpy as np
import pytest
from onnx import TensorProto

from integer.harness import (
    MICRO,
    both_runtimes,
    both_widths,
    calibrated,
    calls_of,
    checked,
    error_of,
    float_operators,
    in_onnx_runtime,
    normal,
    runtimes_of,
)
from integer.models import dense, of_x
from support import Graph

X = {"x": normal(40, 3, 8)}
ROWS = np.float32([1, 0, 1e-12, 1e-3, 1, 0.01])


def weights(scales=1):
    return normal(8, 6, seed=1) * np.float32(scales)


def flags(g, x):
    return g.Cast(g.Greater(x, 0.5), to=TensorProto.FLOAT)


def branches(g, x):
    wide = x @ weights(4)
    is_positive = g.Greater(g.reduce("ReduceMean", x, 0, 1), 0.0)
    return g.branch(is_positive, lambda: [g.Tanh(wide)], lambda: [wide * wide])[0]


EXTREMES = {
    "rows of zeros and of tiny weights": lambda g, x: x @ weights(ROWS) + g.random(6),
    "a bias far beyond the sums": lambda g, x: x @ weights(1e-9) + g.random(6, scale=900),
    "a gate that a bias holds open": lambda g, x: g.Sigmoid(x @ weights() + ROWS * 5e4),
    "a result that is always 0": lambda g, x: g.Relu(x @ weights() - 99.0) @ g.random(6, 8) + x,
    "a constant result": lambda g, x: g.Tanh(x @ weights(1e-3) + 40.0) * (x @ weights()),
    "tiny values": lambda g, x: g.Tanh(g.Relu(x * 1e-9) @ weights()) + g.Sigmoid(x @ weights()),
    "large values": lambda g, x: g.Concat(g.Relu(x * 3e4), g.Tanh(x * 3e4) * 3e4, axis=1),
    "terms of unequal sizes": lambda g, x: g.Tanh(x) * 1e-5 + g.Relu(x) * 1e3,
    "parts of unequal sizes": lambda g, x: g.Concat(g.Sigmoid(x), x * 9.0, g.Tanh(x), axis=1),
    "a product that is nearly 0": lambda g, x: g.Relu(x) * g.Relu(-x) + g.Tanh(x),
    "a mask that is multiplied in": lambda g, x: x * flags(g, x) + (1.0 - flags(g, x)) * 2.0,
    "a choice": lambda g, x: g.Where(g.LessOrEqual(x, -0.25), g.Tanh(x), x * 4.0),
    "padding": lambda g, x: g.Pad(g.Sigmoid(x), [0, 1, 1, 0], -3.0),
    "a product of two tensors": lambda g, x: x @ g.Transpose(g.Tanh(x)),
    "branches that want other ranges": branches,
    "a transposed convolution": lambda g, x: g.ConvTranspose(
        g.Reshape(x, [1, 1, 3, 8]), g.random(1, 4, 1, 3), strides=[1, 2]
    ),
}


@both_widths
@both_runtimes
@pytest.mark.parametrize("case", EXTREMES)
def test_extremes(case, bits, target):
    result = checked(of_x(EXTREMES[case], [3, 8]), X, *target, bits=bits, most=0.09)
    assert not float_operators(result)


@both_runtimes
def test_a_softmax_over_many_classes(target):
    """The int8 kernel would abort."""
    model = of_x(lambda g, x: g.Softmax(dense(g, x, 8, 600, scale=0.1)), [3, 8])
    assert not float_operators(checked(model, X, *target, most=0.02))


MASKED = {
    "added": lambda g, x, valid, low: x + (1.0 - g.Cast(valid, to=TensorProto.FLOAT)) * low,
    "chosen": lambda g, x, valid, low: g.Where(valid, x, low),
}


@both_runtimes
@pytest.mark.parametrize(
    ("how", "low"), [("added", -1e9), ("added", -1e4), ("chosen", -1e4), ("chosen", -np.inf)]
)
def test_masked_logits_stay_in_float(how, low, target):
    g = Graph()
    logits = dense(g, g.input("x", [3, 8]), 8, 6)
    masked = MASKED[how](g, logits, g.input("valid", [3, 6], np.bool_), low)
    g.output("y", dense(g, g.Softmax(masked, name="attention"), 6, 4), None)
    valid = normal(40, 3, 6) < 0.5
    valid[..., 0] = True
    result = checked(g.model(), X | {"valid": valid}, *target, most=0.03)
    assert "SOFTMAX" in float_operators(result) and "FULLY_CONNECTED" not in float_operators(result)
    assert "attention: warning" in result.stderr


@both_runtimes
def test_a_layer_without_kernels_runs_between_conversions(target):
    def build(g, x):
        x = g.LayerNormalization(dense(g, x, 8, 8), g.random(8) + 1.0, name="norm")
        return dense(g, x, 8, 4)

    result = checked(of_x(build, [3, 8]), X, *target, most=0.03)
    (layer,) = (layer for layer in result.report["integer"]["layers"] if layer["why_float"])
    assert layer["name"] == "norm" and set(layer["float_operators"]) == float_operators(result)
    assert "norm: warning" in result.stderr and "FULLY_CONNECTED" not in float_operators(result)
    assert result.ops["DEQUANTIZE"] == 2


@both_runtimes
def test_a_branch_that_no_sample_takes_stays_in_float(target):
    def build(g, x):
        is_loud = g.Greater(g.ReduceMax(x, keepdims=0), 2.0)
        x = g.Tanh(x)
        return g.branch(is_loud, lambda: [x @ weights(0.1)], lambda: [x @ weights()])[0]

    model, quiet = of_x(build, [3, 8]), {"x": X["x"].clip(-2.5, 1.9)}
    result = checked(model, quiet, *target)
    assert "no sample reaches it" in result.stderr
    for run in runtimes_of(result):
        assert error_of([run(call) for call in calls_of(X)], in_onnx_runtime(model, X)) < 0.1


def test_a_rare_outlier_does_not_set_the_range():
    model = of_x(lambda g, x: g.Tanh(x @ weights(0.3)), [3, 8])
    samples = {"x": normal(400, 3, 8)}
    samples["x"][7, 0, 0] = 1000
    # In steps of 1000 / 255, hardly anything would be left of the other values.
    checked(model, samples, most=0.05)


def test_a_rare_large_value_that_matters_is_kept():
    model = of_x(lambda g, x: x @ weights(), [3, 8])
    samples = {"x": normal(400, 3, 8)}
    samples["x"][7, 0, 0] = 30
    result = checked(model, samples)
    run, (wanted,) = next(runtimes_of(result)), in_onnx_runtime(model, samples)[7]
    assert np.abs(run([samples["x"][7]])[0] - wanted).max() < 0.05 * np.abs(wanted).max()


def test_weights_are_rounded_for_their_inputs():
    """The inputs lie in few directions, in which the errors of the weights can cancel."""
    matrix = normal(64, 16, seed=1)
    samples = {"x": normal(100, 8, 3) @ normal(3, 64, seed=2)}
    result = checked(of_x(lambda g, x: x @ matrix, [8, 64]), samples, bits=16)
    steps = np.abs(matrix).max(0) / 127
    nearest = error_of(
        [[samples["x"] @ (np.round(matrix / steps) * steps)]], [[samples["x"] @ matrix]]
    )
    assert result.report["integer"]["error"] < nearest / 2


def test_rows_of_unequal_sizes_keep_their_scales_on_micro():
    small = np.float32([1, 0.01, 0.01, 0.01, 0.01, 0.01])
    model = of_x(lambda g, x: g.Relu(x @ weights(small)) / small, [3, 8])
    assert checked(model, X, *MICRO, bits=16, most=0.01).ops["CONV_2D"] == 1


def test_the_layer_that_loses_most_is_named():
    def build(g, x):
        x = g.Tanh(g.MatMul(x, g.random(8, 8), name="first"))
        # Most of its range goes to an offset, which the next layer takes away without an error.
        wide = g.Relu(g.MatMul(x, normal(8, 8), name="wide") + 25.0)
        signs = np.sign(weights())
        return g.MatMul(wide, signs, name="last") - 25 * signs.sum(0)

    result = checked(of_x(build, [3, 8]), X, most=0.1)
    report = result.report["integer"]
    errors = {layer["name"]: layer["error"] for layer in report["layers"]}
    assert list(errors) == ["first", "wide", "last"] and report["worst_layer"] == "wide"
    assert np.linalg.norm(list(errors.values())) == pytest.approx(report["error"], rel=0.25)
    (line,) = (line for line in result.stdout.splitlines() if "loses most" in line)
    assert "layer wide: dense, 8 bits" in line


def test_the_same_samples_give_the_same_bytes():
    model = of_x(EXTREMES["a choice"], [3, 8])
    assert calibrated(model, X).content == calibrated(model, X).content


@both_widths
@both_runtimes
@pytest.mark.parametrize("factor", [2, 3])
def test_a_long_linear_resize(factor, bits, target):
    """The integer kernel's positions drift, unless its step is a multiple of 1/1024."""
    scales = np.float32([1, 1, 1, factor])
    model = of_x(lambda g, x: g.Resize(g.Tanh(x), None, scales, mode="linear"), [1, 1, 2, 300])
    result = checked(model, {"x": normal(4, 1, 1, 2, 300)}, *target, bits=bits, most=0.02)
    has_kernel = factor == 2 and (bits == 8 or not target)
    assert ("RESIZE_BILINEAR" not in float_operators(result)) == has_kernel


@pytest.mark.parametrize("length", [80_000, "T"])
def test_a_mean_whose_sum_would_overflow(length):
    model = of_x(lambda g, x: g.reduce("ReduceMean", g.Sigmoid(x + 4.0), 1), [1, length])
    result = checked(model, {"x": normal(2, 1, 80_000)}, bits=16, most=0.001)
    assert "may overflow" in result.stderr


@both_widths
@both_runtimes
def test_the_padding_of_a_max_pool_needs_no_floats(bits, target):
    def build(g, x):
        pooled = g.MaxPool(dense(g, x, 8, 8) - 2.0, kernel_shape=[3], strides=[2], pads=[1, 1])
        return dense(g, pooled, 4, 4)

    samples = {"x": normal(40, 1, 1, 8)}
    assert not float_operators(checked(of_x(build, [1, 1, 8]), samples, *target, bits=bits))


@both_runtimes
@pytest.mark.parametrize("has_empty_rows", [False, True])
def test_a_masked_maximum_is_float_only_if_its_mask_can_win(has_empty_rows, target):
    g = Graph()
    y = dense(g, g.input("x", [3, 8]), 8, 6)
    masked = g.Where(g.input("valid", [3, 6], np.bool_), y, -1e9)
    g.output("y", g.reduce("ReduceMax", masked, 1), None)
    valid = normal(40, 3, 6) < 0
    valid[..., 0] = True
    valid[5, 1] &= not has_empty_rows
    result = checked(g.model(), X | {"valid": valid}, *target, most=0.03)
    assert ("REDUCE_MAX" in float_operators(result)) == has_empty_rows
