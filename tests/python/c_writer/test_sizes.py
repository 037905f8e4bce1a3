"""Open sizes whose formulas are long, deep or large. ONNX Runtime is the oracle."""

import ctypes

import numpy as np
import pytest

from c_writer.harness import calls_of
from c_writer.test_guards import BAD_SIZES, errors_of
from support.c import CResult, Machine, expect_c_refusal
from tflite_writer.onnx_cases import I64, Case

END = np.iinfo(np.int64).max


def cropped_residuals(g, x):
    """WaveNet's, with the crop spelled from the front, from the end, and around the centre."""
    for layer in range(18):
        y = g.Tanh(g.Conv(x, g.random(2, 2, 2), dilations=[2]))
        margin = g.unsqueeze((g.size(x, 2) - g.size(y, 2)) / 2, 0)
        start, end = (
            ([2], [END]),
            (-g.Shape(y, start=2), [END]),
            (margin, g.Shape(x, start=2) - margin),
        )[layer // 6]
        x = y + g.Slice(x, start, end, [2])
    return [x]


def padded_to_whole_frames(g, x):
    for stride in (2, 1, 3, 1, 2, 1, 2, 1):
        length = g.Shape(x, start=2)
        extra = (length - 2 * stride + 1) / stride * stride + 3 * stride - length
        padded = g.Pad(x, g.Concat([0, 0, stride, 0, 0], extra, axis=0))
        x = g.Tanh(g.Conv(padded, g.random(2, 2, 2 * stride), strides=[stride]))
    return [x]


def same_padding(g, x):
    for layer in range(4):
        x = g.Conv(x, g.random(4, 4, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2])
        mode = ("SAME_UPPER", "SAME_LOWER")[layer % 2]
        x = g.MaxPool(x, kernel_shape=[3, 3], strides=[1 + layer % 2] * 2, auto_pad=mode)
    return [x]


def video(g, x):
    for _ in range(2):
        x = g.Conv(x, g.random(4, 4, 3, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2, 2])
        x = g.MaxPool(x, kernel_shape=[1, 2, 2], strides=[1, 2, 2])
    return [x]


def far_ends(g, x):
    length = g.Clip(g.size(x, 2) - 3, 0, END)
    return [g.Exp(g.Slice(x, [0, 1, 1], [10**9] * 3)), g.Slice(x, [0], g.unsqueeze(length, 0), [2])]


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (cropped_residuals, ["N", 2, "T"]),
        (padded_to_whole_frames, ["N", 2, "T"]),
        (same_padding, ["N", 4, "T", "W"]),
        (video, ["N", 4, "D", "T", "W"]),
        (far_ends, ["N", "W", "T"]),
    ],
)
def test_the_memory_stays_in_proportion(build, shape):
    model = Case(build, (shape,)).model()
    calls = calls_of(model, {"N": 2, "D": 5, "T": 90, "W": 24}, {"N": 1, "D": 2, "T": 41, "W": 17})
    result = CResult(model).check(*calls)
    result.compile(Machine("cc"), "-shared", "-fPIC", result.path, "-o", "result.so", "-lm")
    memory_size = ctypes.CDLL(str(result.folder / "result.so")).result_memory_size
    memory_size.restype = ctypes.c_size_t
    [x], _ = calls[0]
    assert 0 < memory_size(*map(ctypes.c_size_t, result.header.sizes_of([x]))) < 20 * x.nbytes


@pytest.mark.parametrize("is_sum", [True, False])
def test_a_size_that_wraps_around_is_not_taken_for_its_formula(is_sum):
    def build(g, x):
        length, int32 = g.Shape(x), 6
        wrapped = (
            g.Cast(length, to=int32) + np.int32(2**31 - 1)
            if is_sum
            else g.Cast(length * 2654435761, to=int32)
        )
        return [g.Slice(x, [0], g.Cast(g.Mod(wrapped, np.int32(7)), to=I64))]

    expect_c_refusal(Case(build, (["T"],)).model(), "unsupported-feature")
    # Where the output's size does not depend on it, it is computed as data.
    model = Case(lambda g, x: [g.ReduceSum(*build(g, x))], (["T"],)).model()
    CResult(model).check(*calls_of(model, {"T": 9}, {"T": 12}))


def test_a_loop_without_steps_stacks_no_negative_size():
    def build(g, x):
        def step(t, going, h):
            h = g.Sin(h + g.Gather(x, t))
            return [going, h, g.Reshape(g.Conv(g.unsqueeze(h, 0), g.random(1, 1, 5)), [-1])]

        _, stack = g.loop(step, g.size(x, 0), None, [g.reduce("ReduceSum", x, 0)])
        return [g.Concat(g.reduce("ReduceSum", stack, 0), g.reduce("ReduceSum", x, 0, 1), axis=0)]

    model = Case(build, (["N", 1, "W"],)).model()
    [good] = calls_of(model, {"N": 2, "W": 9})
    unfit = [np.zeros((0, 1, 3), np.float32)], [np.zeros(2, np.float32)]
    assert errors_of(CResult(model).check(good), [unfit, good]) == [BAD_SIZES, 0]
