"""The functions are right at any argument, and no number has undefined behaviour."""

import math

import numpy as np
import pytest
from onnx import TensorProto

from c_writer.harness import call_of
from support import assert_close
from support.c import OPTIMIZED, CResult, Machine
from tflite_writer.onnx_cases import Case

FUNCTIONS = {
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Exp": np.exp,
    "Log": np.log,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
}
MOST_ULPS = 3
SMALLEST = np.finfo(np.float32).tiny


def arguments():
    """Floats of every size and sign, and more of them where the functions bend."""
    every = np.arange(0, 1 << 32, 20_011, np.uint64).astype(np.uint32).view(np.float32)
    special = [0, -0.0, 1, np.inf, -np.inf, np.nan, 88.72, 88.73, -87.3, -103.9, 3.4e38, -3.4e38]
    return np.concatenate([every, np.linspace(-20, 20, 100_001), special]).astype(np.float32)


def check_functions(machine):
    model = Case(lambda g, x: [g.op(name, x) for name in FUNCTIONS], (["N"],)).model()
    with np.errstate(all="ignore"):
        x = arguments()
        [(_, results)] = CResult(model).run([([x], [x] * len(FUNCTIONS))], machine)
        for (name, function), got in zip(FUNCTIONS.items(), results, strict=True):
            exact = function(x.astype(np.float64))
            rounded = exact.astype(np.float32)
            is_finite = np.isfinite(rounded)
            np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite], name)
            unit = np.where(np.abs(rounded) < SMALLEST, SMALLEST, np.spacing(np.abs(rounded)))
            assert np.max((np.abs(got - exact) / unit)[is_finite]) <= MOST_ULPS, name


@pytest.mark.parametrize(
    "machine", [OPTIMIZED, Machine("cc -O1 -DCF_PLAIN")], ids=["native", "plain"]
)
def test_functions_are_right_to_rounding(machine):
    check_functions(machine)


@pytest.mark.parametrize("flags", ["-march=native", "-DCF_PLAIN"])
def test_long_sums_keep_their_digits(flags):
    def build(g, x):
        return [g.ReduceSum(x), g.reduce("ReduceMean", x, 0), g.ReduceSum(g.slice(x, 0, 3, 1))]

    result = CResult(Case(build, (["T", 4],)).model())
    for rows in (1, 511, 512, 513, 1_000_003):
        x = np.random.default_rng(0).random((rows, 4), np.float32) + np.float32(1)
        exact = x.astype(np.float64)
        sums = exact.sum(keepdims=True), exact.mean(0), exact[:, :3].sum(keepdims=True)
        wanted = [one.astype(np.float32) for one in sums]
        [(_, got)] = result.run([([x], wanted)], Machine(f"cc {flags}"))
        assert_close(got, wanted, atol=0, rtol=2e-6)


def test_a_nan_stays_one():
    def build(g, x, y):
        return [g.Relu(x), g.Max(x, y), g.Min(y, x), g.clip(x, -1, 1), g.Softmax(x), g.Sqrt(x)]

    x = np.tile(np.array([np.nan, 1, -2], np.float32), 7)
    [(_, got)] = CResult(Case(build, ([21], [21])).model()).run([([x, np.ones_like(x)], [x] * 6)])
    assert all(np.isnan(y[::3]).all() for y in got)
    assert_close(got[1], np.maximum(x, 1))


def test_integers_wrap_around():
    def build(g, a, b):
        return [a + b, a - b, a * b, -a, g.Abs(a), a / b, g.Mod(a, b), g.Equal(a, a)]

    for dtype in (np.int32, np.int64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        a, b = np.array([[low, high, low, -7], [-1, high, 3, 2]], dtype)
        quotients = np.array([low, 1, -(-int(low) // 3), -3], dtype)
        wanted = [a + b, a - b, a * b, -a, np.abs(a), quotients, a % b, a == a]
        CResult(Case(build, ([4], [4]), dtypes=(dtype, dtype)).model()).check(([a, b], wanted))


def test_bits_are_shifted_by_any_distance():
    dtypes = np.uint8, np.uint64, np.int32

    def build(g, *inputs):
        pairs = zip(inputs[::2], inputs[1::2], strict=True)
        return [g.BitShift(*pair, direction=way) for pair in pairs for way in ("LEFT", "RIGHT")]

    inputs, wanted = [], []
    for dtype in dtypes:
        x = np.array([-3, -3, 77, -3, -3, 5]).astype(dtype)
        distances = np.array([0, 1, 3, np.iinfo(dtype).bits - 1, 64, 100], dtype)
        inputs += [x, distances]
        wanted += [x << distances, x >> distances]
    model = Case(build, ([6],) * 6, opset=28, dtypes=[x.dtype for x in inputs]).model()
    CResult(model).check((inputs, wanted))


def test_a_float_that_no_integer_holds_becomes_the_nearest():
    types = {np.int32: TensorProto.INT32, np.int64: TensorProto.INT64, np.uint8: TensorProto.UINT8}
    model = Case(lambda g, x: [g.Cast(x, to=to) for to in types.values()], ([6],)).model()
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -0.9, 7.9], np.float32)
    wanted = [
        np.array([0, limits.max, limits.min, limits.max, 0, 7], limits.dtype)
        for limits in map(np.iinfo, types)
    ]
    CResult(model).check(([x], wanted))


def test_every_half_is_read_and_written():
    def build(g, half, x):
        return [g.Cast(half, to=TensorProto.FLOAT), g.Cast(x, to=TensorProto.FLOAT16)]

    halves, x = np.arange(1 << 16, dtype=np.uint16).view(np.float16), arguments()
    result = CResult(Case(build, (["N"], ["M"]), dtypes=(np.float16, np.float32)).model())
    with np.errstate(all="ignore"):
        wanted = [halves.astype(np.float32), x.astype(np.float16)]
    [(_, got)] = result.run([([halves, x], wanted)])
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_double_precision_is_kept():
    def build(g, x):
        return [g.Tanh(x @ np.linspace(0, 1, 20).reshape(4, 5)) + np.array(1e-12)]

    model = Case(build, ([3, 4],), dtypes=(np.float64,)).model()
    inputs, wanted = call_of(model, {"x0": np.linspace(-1, 1, 12).reshape(3, 4)})
    [(_, got)] = CResult(model).run([(inputs, wanted)])
    assert_close(got, wanted, atol=1e-14, rtol=0)


def test_functions_and_transforms_in_double_precision():
    functions = {
        "Acos": np.arccos,
        "Asin": np.arcsin,
        "Asinh": np.arcsinh,
        "Atanh": np.arctanh,
        "Cosh": np.cosh,
        "Erf": np.vectorize(math.erf),
        "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
        "Reciprocal": np.reciprocal,
        "Sinh": np.sinh,
        "Softplus": lambda x: np.logaddexp(x, 0),
        "Softsign": lambda x: x / (1 + np.abs(x)),
        "Tan": np.tan,
    }

    def build(g, x):
        return [
            *(g.op(name, x) for name in functions),
            g.Acosh(x + np.array(2.0)),
            g.DFT(x, None, 1),
        ]

    x = np.random.default_rng(0).uniform(-1, 1, (2, 64, 1))
    spectrum = np.fft.fft(x, axis=1)
    wanted = [function(x) for function in functions.values()]
    wanted += [np.arccosh(x + 2), np.concatenate([spectrum.real, spectrum.imag], 2)]
    result = CResult(Case(build, (["N", 64, 1],), dtypes=(np.float64,)).model())
    [(_, got)] = result.run([([x], wanted)])
    assert_close(got, wanted, atol=1e-13, rtol=1e-14)
