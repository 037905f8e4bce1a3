"""Where a builtin differs from the operator that it stands for, the result makes up for it."""

import numpy as np
import pytest
from onnx import TensorProto

from support import evaluate
from support.litert import convert_to_tflite, expect_tflite_refusal
from tflite_writer.onnx_cases import Case

MICRO = ("--target", "tflite-micro")


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def model_of(build, inputs, is_open=False):
    """With `is_open`, the first input's sizes are symbols."""
    shapes = [x.shape for x in inputs]
    if is_open:
        shapes[0] = [f"size{axis}" for axis in range(inputs[0].ndim)]
    return Case(build, shapes, dtypes=[x.dtype for x in inputs]).model()


def check(build, *runs, is_open=False):
    """Each run is a list of inputs. ONNX Runtime is the oracle."""
    model = model_of(build, runs[0], is_open)
    result = convert_to_tflite(model)
    result.check(*((run, evaluate(model, {f"x{i}": x for i, x in enumerate(run)})) for run in runs))
    return result


OVERWRITERS = {
    "add": lambda g, v: v + g.random(2, 3),
    "second_operand": lambda g, v: g.random(2, 3) - v,
    "mul": lambda g, v: v * g.random(2, 3),
    "div": lambda g, v: v / 3.0,
    "softmax": lambda g, v: g.Softmax(v),
    "update": lambda g, v: g.ScatterND(v, [[1]], g.random(1, 2, 3)),
}


@pytest.mark.parametrize("is_in_loop", [False, True])
@pytest.mark.parametrize("name", OVERWRITERS)
def test_a_value_is_intact_after_its_reshaped_form_is_worked_on(name, is_in_loop):
    def step(g, x):
        shared = g.Tanh(x) + x
        heads = OVERWRITERS[name](g, g.Reshape(shared, [4, 2, 3]))
        return g.Reshape(g.Sin(heads), [4, 6]) * shared

    def build(g, x):
        if is_in_loop:
            return g.loop(lambda _, go, y: [go, step(g, y)], 3, None, [x])
        return [step(g, x)]

    check(build, [floats(4, 6)])


def test_a_value_with_one_reader_is_not_copied():
    result = check(lambda g, x: [g.Softmax(g.Reshape(g.Tanh(x) + x, [4, 2, 3]))], [floats(4, 6)])
    assert "MAXIMUM" not in result.ops


def test_a_loop_without_a_first_condition_ends_on_its_own():
    def build(g, x):
        def body(_, __, y):
            return [g.Less(g.ReduceMax(y, keepdims=0), 4.0), y * 2.0, y]

        return g.loop(body, 9, None, [x])

    check(build, [np.float32([1, -1])], [np.float32([-1, -2])], [np.float32([5, 0])])


@pytest.mark.parametrize("is_open", [False, True], ids=["static", "dynamic"])
class TestOperands:
    def test_a_crop_reaches_into_the_padding(self, is_open):
        pads = [np.int64([0, -6, 0, 5]), np.int64([1, 3, -1, -5])]

        def build(g, x, fed):
            return [g.Pad(x, each, 1.5) for each in (*pads, fed)]

        check(build, *([floats(2, 4), each] for each in pads), is_open=is_open)

    def test_a_computed_zero_copies_a_size(self, is_open):
        runs = [[floats(3, 5, 2), np.int64(to)] for to in ([0, -1], [-1, 0], [2, 15])]
        check(lambda g, x, to: [g.Tanh(g.Reshape(x, to))], *runs, is_open=is_open)

    def test_computed_axes_are_inserted(self, is_open):
        runs = [[floats(3, 5), np.int64(axes)] for axes in ([0, -1], [2, 1], [-4, 2])]
        check(lambda g, x, axes: [g.Tanh(g.Unsqueeze(x, axes))], *runs, is_open=is_open)

    def test_a_slice_goes_backwards_from_or_to_beyond_the_ends(self, is_open):
        def build(g, x, start):
            bounds = [([-9], [-99]), ([2], [2**63 - 1]), (start, [-99])]
            return [g.Slice(x, first, end, [1], [-1]) for first, end in bounds]

        check(build, *([floats(2, 4), np.int64([start])] for start in (-9, -2)), is_open=is_open)

    def test_the_last_update_of_a_place_wins(self, is_open):
        def build(g, x, places, updates):
            rows = g.ScatterND(x, [[1], [-2], [0]], g.random(3, 4))
            return [g.ScatterElements(x, places, updates, axis=1), rows]

        places = np.int64([[0, 0, 3], [2, -2, 2], [1, 0, 1]])
        check(build, [floats(3, 4), places, floats(3, 3)], is_open=is_open)

    @pytest.mark.parametrize("groups", [1, 2, 4])
    def test_the_weights_tell_the_channels(self, is_open, groups):
        def build(g, x):
            plain = g.Conv(x, g.random(8, 4 // groups, 3), group=groups)
            return [plain, g.ConvTranspose(x, g.random(4, 2, 3), group=groups)]

        check(build, [floats(2, 4, 7)], is_open=is_open)


def test_a_range_with_a_computed_step_may_be_empty():
    runs = [list(map(np.asarray, run)) for run in ([0, 5, 2], [5, 0, 2], [0, 5, -1], [5, 0, -2])]
    check(lambda g, *bounds: [g.Range(*bounds)], *runs)


def test_an_integer_has_negative_powers():
    check(lambda g, x, y: [g.Pow(x, y)], [np.int32([2, -1, 1, -3]), np.int32([-1, -3, -2, 3])])


def test_a_quotient_of_small_integers_is_rounded_by_a_cast():
    def build(g, x, y):
        quotient = g.Cast(x, to=TensorProto.FLOAT) / g.Cast(y, to=TensorProto.FLOAT)
        return [g.Cast(g.Cast(quotient, to=TensorProto.INT32), to=TensorProto.FLOAT)]

    check(build, [np.uint8([7, 9]), np.uint8([2, 4])])


@pytest.mark.parametrize("terms", [200, 700, 20_000])
def test_long_sums_of_integers_are_exact(terms):
    rng = np.random.default_rng(terms)
    x = rng.integers(200, 256, (2, terms), np.uint8)
    w = rng.integers(200, 256, (terms, 3), np.uint8)

    def build(g, x, fed):
        filters = g.ConvInteger(g.unsqueeze(x, 1), w.T[:, None].copy())
        return [g.MatMulInteger(x, w), g.MatMulInteger(x, fed, np.uint8(255)), filters]

    check(build, [x, w])


def test_a_product_over_five_axes_does_not_broadcast_in_the_kernel():
    result = check(lambda g, x, y: [x * y], [floats(2, 1, 2, 1, 3), floats(1, 3, 1, 2, 1)])
    assert result.ops == {"BROADCAST_TO": 2, "MUL": 1}
    assert check(lambda g, x, y: [x * y], [floats(2, 3, 2, 2, 3), floats(3)]).ops == {"MUL": 1}


MERGED = {
    "concat": lambda g, x: g.Concat(x, -x, axis=3),
    "slice": lambda g, x: g.Slice(x, [1, 0], [3, 9], [1, 5], [1, 2]),
    "pad": lambda g, x: g.Pad(x, [0, 1, 0, 0, 0, 0, 1, *[0] * 5, 2, 0], mode="reflect"),
    "transpose": lambda g, x: g.Transpose(x, perm=[6, 4, 0, 1, 3, 5, 2]),
    "product": lambda g, x: x * g.random(2, 1, 1, 3, 2),
    "prelu": lambda g, x: g.PRelu(x, g.random(2)),
    "softmax": lambda g, x: g.Softmax(x),
    "sum": lambda g, x: g.ReduceSum(x, [1, 2, 5]),
    "dense": lambda g, x: g.MatMul(x, g.random(2, 4)),
}


@pytest.mark.parametrize("kind", MERGED)
def test_axes_are_merged_to_fit_a_kernel(kind):
    sizes = [2, 3, 2, 1, 2, 3, 2]
    x = floats(*sizes)
    for declared, options in ((["N", *sizes[1:]], ()), (sizes, MICRO)):
        model = Case(lambda g, x: [MERGED[kind](g, x)], (declared,)).model()
        result = convert_to_tflite(model, *options)
        (result.check_on_micro if options else result.check)(([x], evaluate(model, {"x0": x})))


@pytest.mark.parametrize("options", [(), MICRO])
def test_more_axes_than_any_kernel_takes_are_refused(options):
    model = Case(lambda g, x: [g.Transpose(x)], ([2] * 9,)).model()
    assert "more than 8 axes" in expect_tflite_refusal(model, "unsupported-operator", *options)


def test_micro_is_given_no_empty_input():
    model = Case(lambda g, x: [g.ReduceMean(x, [1])], ([2, 0],)).model()
    assert "empty" in expect_tflite_refusal(model, "unsupported-operator", *MICRO)
