"""Open sizes whose formulas are long, deep or large. ONNX Runtime is the oracle."""

import ctypes
import subprocess

import numpy as np
import pytest

from c_writer.harness import call_of, calls_of
from c_writer.test_guards import BAD_SIZES, errors_of
from support.c import CResult, Machine, expect_c_refusal
from tflite_writer.onnx_cases import F32, I64, Case

END = np.iinfo(np.int64).max


def memory_size_of(result, *sizes):
    result.compile(Machine("cc"), "-shared", "-fPIC", result.path, "-o", "result.so", "-lm")
    memory_size = ctypes.CDLL(str(result.folder / "result.so")).result_memory_size
    memory_size.restype = ctypes.c_size_t
    return memory_size(*map(ctypes.c_size_t, sizes))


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
    # TensorFlow's Slice, where a negative size means the rest.
    size = g.Shape(x, start=2) - 50
    return [
        g.Exp(g.Slice(x, [0, 1, 1], [10**9] * 3)),
        g.Slice(x, [0], g.unsqueeze(length, 0), [2]),
        g.Slice(x, [3], g.Where(g.Less(size, 0), [END], size + 3), [2]),
    ]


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
    [x], _ = calls[0]
    assert 0 < memory_size_of(result, *result.header.sizes_of([x])) < 20 * x.nbytes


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


def test_a_size_that_float32_would_round_is_not_taken():
    def build(g, x):
        length = g.Cast(g.Shape(x), to=F32)
        return [g.Shape(g.Slice(x, [0], g.Cast(length, to=I64)))]

    model = Case(build, (["T"],), dtypes=(np.uint8,)).model()
    exact, rounded = (call_of(model, {"x0": np.zeros(2**24 + k, np.uint8)}) for k in (0, 1))
    assert errors_of(CResult(model).check(exact), [rounded]) == [BAD_SIZES]


def compile_for_32_bits(result, *options):
    """As on x86, but for the limit that the code goes by."""
    header = result.folder / "narrow.h"
    header.write_text("#include <stdint.h>\n#undef PTRDIFF_MAX\n#define PTRDIFF_MAX INT32_MAX\n")
    command = ["cc", "-include", header, result.path, *options]
    return subprocess.run(command, cwd=result.folder, capture_output=True, text=True)


def test_far_limits_leave_a_32_bit_machine_its_sizes():
    def build(g, x):
        return [g.slice(x, 1, 2**31 - 2, 0), g.Slice(x, [0], g.Min(g.Shape(x), [2**40]))]

    result = CResult(Case(build, (["T"],)).model())
    assert compile_for_32_bits(result, "-shared", "-fPIC", "-o", "result.so").returncode == 0
    memory_size = ctypes.CDLL(str(result.folder / "result.so")).result_memory_size
    assert memory_size(ctypes.c_size_t(1000)) > 0
    assert memory_size(ctypes.c_size_t(2**30)) == 0


def test_fixed_sizes_that_would_overflow_32_bits_do_not_compile_there():
    def build(g, x):
        def step(t, going, total):
            end = g.unsqueeze(g.Mod(t * 2_000_000_011, 7), 0)
            return [going, g.Sin(total) + g.ReduceSum(g.Slice(x, [0], end))]

        return g.loop(step, 500, None, [x])

    model = Case(build, ([9],)).model()
    result = CResult(model).check(*calls_of(model))
    assert "too large for this machine" in compile_for_32_bits(result, "-fsyntax-only").stderr


def test_a_reshape_that_may_copy_a_size_keeps_the_memory_in_proportion():
    def build(g, x):
        batch = g.Shape(x, end=1)
        for _ in range(6):
            x = g.Reshape(
                g.Softmax(g.Transpose(x, perm=[1, 0, 2])), g.Concat(batch, [-1, 4], axis=0)
            )
        return [x]

    model = Case(build, (["N", "T", 4],)).model()
    result = CResult(model).check(*calls_of(model, {"N": 3, "T": 5}, {"N": 1, "T": 2}))
    assert 0 < memory_size_of(result, 50, 60) < 20 * 50 * 60 * 16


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
