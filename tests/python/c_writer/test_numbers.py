"""The functions are right at any argument, and no number has undefined behaviour."""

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
