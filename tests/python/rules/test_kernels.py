"""Whatever is folded from hostile constants is what ONNX Runtime computes from them."""

import numpy as np
import pytest
from onnx import TensorProto

from rules.harness import assert_agrees, case, f16, f32, f64, i32, i64, u8
from support import convert

UNARY = "Abs Ceil Cosh Elu Erf Exp Floor HardSigmoid LeakyRelu Log Neg Reciprocal Relu Round "
UNARY += "Sigmoid Sign Sinh Softplus Softsign Sqrt Tanh ThresholdedRelu"
BINARY = "Add Sub Mul Max Min Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "ReduceMax ReduceMin ReduceSum ReduceProd"


def each(names, *inputs, **attributes):
    def build(g, *operands):
        return [g.op(name, *operands, **attributes) for name in names.split()]

    return case(build, *inputs, atol=1e-6)


def casts(x):
    types = "BOOL INT32 INT64 UINT8 FLOAT FLOAT16 DOUBLE"
    return case(lambda g, x: [g.Cast(x, to=getattr(TensorProto, t)) for t in types.split()], x)


CASES = {
    "unary": each(UNARY, f32(3)),
    "unary_integers": each("Abs Neg Sign", i32(2)),
    "binary": each(BINARY + " Div Pow Mean Sum", f32("A", 1), f32(4)),
    "binary_halves": each(BINARY, f16("A", 1), f16(4)),
    "binary_int32": each(BINARY, i32("A", 1), i32(4)),
    "binary_bytes": each(BINARY, u8("A", 1), u8(4)),
    "division": each("Div Mod", i64("A", 1), i64(4, between=(-9, -2))),
    "remainder": each("Mod", f32("A", 1), f32(4), fmod=1),
    "prelu": each("PRelu", f32("A", 4), f32(4)),
    "clip": case(
        lambda g, x, a, b: [g.Clip(x, a, b), g.Clip(x, a), g.Clip(x, None, b)], f32(4), f32(), f32()
    ),
    "casts_of_floats": casts(f32(2)),
    "casts_of_doubles": casts(f64(2)),
    "casts_of_integers": casts(i64(2)),
    "reductions": each(REDUCTIONS + " ReduceMean", f32("A", between=(-9, 9))),
    "reductions_of_two": each(REDUCTIONS, f32(2)),
    "reductions_of_integers": each(REDUCTIONS, i32("A")),
    "range": each("Range", f32(between=(-2, 0)), f32(between=(-1, 3)), f32(between=(0.1, 1))),
    "gemm_without_bias": each("Gemm", f32(1, 1), f32(1, 2), f32(2), beta=0.0),
}


@pytest.mark.default_seeds(1)
@pytest.mark.parametrize("name", CASES)
def test_folded_constants_are_the_runtimes(name, random_seed):
    case = CASES[name]
    rng = np.random.default_rng(random_seed)
    runs = list(case.runs(case.model(), rng, trials=12))
    assert runs
    for feeds, want in runs:
        assert_agrees(case, convert(case.model(constants=feeds)), [({}, want)])
