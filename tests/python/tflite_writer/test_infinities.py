"""Infinities and NaN outlive the kernels that clamp their results. ONNX Runtime is the oracle."""

from itertools import product

import numpy as np
import pytest

from support import evaluate
from support.litert import RESOLVERS, convert_to_tflite
from tflite_writer.onnx_cases import Case

LARGEST = np.finfo(np.float32).max
NUMBERS = [np.inf, -np.inf, np.nan, 0, 0.25, -3, LARGEST, -LARGEST]
PAIRS = np.float32(list(product(NUMBERS, repeat=2)))
SCORES = np.float32([[0.5, -1, 2], [1, 2, 3], [0, 1, -2]])
MASK = np.float32([[1, 0, 1], [0, 0, 0], [1, 1, 1]])


# TensorFlow Lite 2.14 loses a NaN in a matrix product, and with XNNPACK in further kernels.
def check(build, *inputs, old_resolvers=("BUILTIN_WITHOUT_DEFAULT_DELEGATES",)):
    model = Case(build, [x.shape for x in inputs]).model()
    run = inputs, evaluate(model, {f"x{i}": x for i, x in enumerate(inputs)})
    convert_to_tflite(model).check(run, old_resolvers=old_resolvers)
    convert_to_tflite(model, "--target", "tflite-micro").check_on_micro(run)


def kinds_of(g, y):
    return [g.IsNaN(y), g.IsInf(y, detect_negative=0), g.IsInf(y, detect_positive=0)]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Max", "Min"])
def test_arithmetic_before_a_test(op):
    check(lambda g, x, y: kinds_of(g, g.op(op, x, y)), *PAIRS.T.copy())


def test_functions_before_a_test():
    def build(g, x):
        results = [g.Exp(x), g.Pow(x, 2.0), g.Max(x, 1.0), g.clip(x, -2, 3), g.Relu(x + x)]
        results.append(g.Log(x * 0.5))  # XNNPACK's own kernel overflows above 2.4e38.
        return [kind for y in results for kind in kinds_of(g, y)]

    check(build, np.float32(NUMBERS))


def test_reductions_and_layers_before_a_test():
    def build(g, x):
        line = g.unsqueeze(x, 1)
        results = [
            *(g.reduce(op, x, 1) for op in ("ReduceMax", "ReduceMin", "ReduceSum")),
            x @ np.float32([[0.5, -0.5], [0.25, 0.25]]),
            g.AveragePool(line, kernel_shape=[2]),
        ]
        return [kind for y in results for kind in kinds_of(g, y)]

    check(build, np.float32(list(product([np.inf, -np.inf, 0, 2], repeat=2))))


@pytest.mark.parametrize("filler", [-np.inf, -LARGEST])
@pytest.mark.parametrize("is_tested", [False, True])
def test_a_softmax_of_nothing_is_nan_only_under_an_infinite_mask(filler, is_tested):
    def build(g, scores, mask):
        weights = g.Softmax(scores * 0.5 + g.Where(g.Greater(mask, 0.0), 0.0, np.float32(filler)))
        return [(g.Where(g.IsNaN(weights), 0.0, weights) if is_tested else weights) @ scores]

    multiplies_nan = np.isinf(filler) and not is_tested
    check(build, SCORES, MASK, old_resolvers=() if multiplies_nan else RESOLVERS)


def test_what_a_model_makes_infinite_reaches_its_outputs():
    def build(g, scores, mask):
        masked = g.Where(g.Greater(mask, 0.0), scores, -np.inf)
        return [g.Log(mask) * 0.5 + scores, scores / mask, g.reduce("ReduceMax", masked, 1) * 0.1]

    check(build, SCORES, MASK)


def test_an_infinity_is_kept_from_step_to_step():
    def build(g, scores, mask):
        def step(best, x, flags):
            return [best * 0.5 + g.Where(g.Greater(flags, 0.0), x, -np.inf)]

        return g.scan(step, [np.zeros(3, np.float32)], [scores, mask])

    check(build, SCORES, np.float32([[1, 0, 1], [1, 1, 0], [1, 1, 1]]))


def test_a_missing_reading_fails_a_comparison():
    def build(g, x):
        return [g.Greater(y, -5.0) for y in (g.Log(x), g.Exp(x), g.Min(x, 4.0), g.Max(x, -x * 2.0))]

    check(build, np.float32([np.nan, 1, 2]))


def test_the_maximum_of_nothing_is_infinite():
    model = Case(lambda g, x: [g.ReduceMax(x, [1]), g.ReduceMin(x, [1])], ([2, "T"],)).model()
    empty = np.zeros((2, 0), np.float32)
    convert_to_tflite(model).check(([empty], evaluate(model, {"x0": empty})))


def test_a_model_that_deals_in_no_infinities_pays_nothing():
    def build(g, x):
        level = g.Log((x * x) @ g.Abs(g.random(3, 3)) + 1e-6) * 10.0
        centred = level - g.ReduceMean(level, [1])
        return [centred / g.Sqrt(g.ReduceMean(g.Pow(centred, 2.0), [1]) + 1e-5) + x]

    assert "SELECT_V2" not in convert_to_tflite(Case(build, (["N", 3],)).model()).ops


def test_masks_before_a_power_and_a_sigmoid():
    def build(g, x, mask):
        valid = g.Greater(mask, 0.0)
        return [g.Pow(g.Where(valid, x, -np.inf), 3.0), g.Sigmoid(g.Where(valid, x, -1e30))]

    model = Case(build, [SCORES.shape] * 2).model()
    run = [SCORES, MASK], evaluate(model, {"x0": SCORES, "x1": MASK})
    convert_to_tflite(model).check(run)
