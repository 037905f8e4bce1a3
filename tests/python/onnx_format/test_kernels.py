"""What is written runs in ONNX Runtime, in every element type, or is refused.

The oracle is ONNX Runtime on the same operator in a type that it has, between casts.
"""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from onnx_format.test_opsets import opset_of
from support import Graph, assert_close, convert, evaluate, expect_refusal
from support.program import ROOT

FLOATS = ["BFLOAT16", "FLOAT16", "DOUBLE"]
INTEGERS = [f"{u}INT{bits}" for u in ("", "U") for bits in (8, 16, 32, 64)]
SHAPE = [1, 4, 2, 2]


def calling(count, *constants, **attributes):
    return lambda op: lambda g, a, b: g.op(op, *[a, b][:count], *constants, **attributes)


def each(names, make):
    return {name: make(name) for name in names.split()}


def matrix(g, x):
    return g.Reshape(x, [4, 4])


OPERATORS = {
    **each("Abs Neg Sign Relu Floor Ceil Round Exp Log Sqrt Reciprocal Erf", calling(1)),
    **each("Sin Cos Tan Sinh Cosh Atan Asinh Sigmoid Tanh Softplus Softsign", calling(1)),
    **each("Elu Selu Celu LeakyRelu ThresholdedRelu HardSigmoid HardSwish Mish", calling(1)),
    **each("Softmax LogSoftmax Hardmax IsNaN IsInf NonZero Trilu Size", calling(1)),
    **each("GlobalAveragePool GlobalMaxPool ArgMax ArgMin", calling(1)),
    **each("ReduceSum ReduceMax ReduceMin ReduceL1 ReduceSumSquare ReduceMean", calling(1)),
    **each("Add Sub Mul Div Max Min Sum Mean PRelu MatMul", calling(2)),
    **each("Equal Less Greater LessOrEqual GreaterOrEqual", calling(2)),
    **each("DepthToSpace SpaceToDepth", calling(1, blocksize=2)),
    **each("MaxPool AveragePool", calling(1, kernel_shape=[2, 1])),
    **each("Tile Expand", calling(1, [2, 1, 1, 1])),
    "Gelu": calling(1, approximate="tanh")("Gelu"),
    "Mod": calling(2, fmod=1)("Mod"),
    "CumSum": calling(1, 1)("CumSum"),
    "Pad": calling(1, [0, 1, 0, 0, 0, 0, 1, 0])("Pad"),
    "Resize": calling(1, None, [1.0, 1.0, 2.0, 2.0])("Resize"),
    "Einsum": calling(2, equation="abcd,abed->ace")("Einsum"),
    "Conv": calling(2)("Conv"),
    "Pow": lambda g, a, b: g.Pow(a, np.int64(2)),
    "TopK": lambda g, a, b: g.TopK(a, [2], axis=1, outputs=2)[0],
    "Unique": lambda g, a, b: g.Unique(a),
    "Clip": lambda g, a, b: g.Clip(a, g.Gather(g.Reshape(b, [-1]), 0)),
    "Where": lambda g, a, b: g.Where(np.array([True, False]), a, b),
    "Gemm": lambda g, a, b: g.Gemm(matrix(g, a), matrix(g, b), matrix(g, a), transB=1),
    "ScatterND": lambda g, a, b: g.ScatterND(a, [[0]], b, reduction="add"),
    "OneHot": lambda g, a, b: g.OneHot([2, 0], 3, g.slice(g.Reshape(a, [-1]), 0, 2, 0)),
}
# No type that has a kernel holds all the values of these.
REFUSED = {
    "DOUBLE": "Erf Atan Asinh Hardmax AveragePool Resize Conv OneHot",
    "INT64": "DepthToSpace SpaceToDepth Resize",
    "UINT32": "Resize",
    "UINT64": "DepthToSpace SpaceToDepth Resize ArgMax ArgMin TopK Unique OneHot ReduceMax "
    "ReduceMin ReduceMean ReduceL1 ReduceSumSquare",
}


def allows(op, name, opset):
    if not onnx.defs.has(op, opset) or (op == "ScatterND" and opset < 16):
        return False
    parameter = onnx.defs.get_schema(op, opset).inputs[{"Where": 1, "OneHot": 2}.get(op, 0)]
    return f"tensor({name.lower()})" in parameter.types


def model_of(ops, name, opset, computed_in=None):
    """The values are of the type `name`, whichever type the operators compute in."""
    g, own = Graph(opset), getattr(TensorProto, name)
    a, b = (g.Cast(g.Cast(g.input(x, SHAPE), to=own), to=computed_in or own) for x in "ab")
    for op in ops:
        y = OPERATORS[op](g, a, b)
        if computed_in and op not in ("ArgMax", "ArgMin", "NonZero", "Size"):
            y = g.Cast(g.Cast(y, to=TensorProto.INT64) if name in INTEGERS else y, to=own)
        g.output(op, g.Reshape(g.Cast(y, to=TensorProto.FLOAT), [-1]), [None])
    return g.model()


def feeds_for(name):
    rng = np.random.default_rng(0)
    least = 0 if name.startswith(("U", "BOOL")) else -9
    a, b = rng.integers(least, 10, SHAPE), rng.integers(1, 10, SHAPE)
    scale = np.float32(0.3 if name in FLOATS else 1)
    return {"a": a.astype(np.float32) * scale, "b": b.astype(np.float32) * scale}


@pytest.mark.parametrize("opset", [13, 17, 22])
@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "BOOL"])
def test_each_type_runs(name, opset):
    refused = REFUSED.get(name, "").split()
    ops = [op for op in OPERATORS if allows(op, name, opset) and op not in refused]
    result = convert(model_of(ops, name, opset)).model
    assert opset_of(result) == opset
    # With its optimisations, which have their own ideas about casts.
    got = onnxruntime.InferenceSession(result.SerializeToString()).run(None, feeds_for(name))
    want = evaluate(model_of(ops, name, opset, TensorProto.FLOAT), feeds_for(name))
    tolerances = {"atol": 2e-3, "rtol": 4e-3} if name == "FLOAT16" else {}
    for op, ours, theirs in zip(ops, got, want, strict=True):
        assert_close(ours, theirs, op, **tolerances)


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused(name):
    for op in REFUSED[name].split():
        model = model_of([op], name, 17)
        expect_refusal(model, "unsupported-feature", mentions=f"no kernel for {op} on")


def test_formulas_keep_float64():
    g, x = Graph(), np.array([-800, -3.1, 1e-3, 0.7, 800])
    given = g.input("x", [5], np.float64)
    for op in "Softplus", "Elu":
        g.output(op, g.op(op, given), [5], np.float64)
    want = [np.logaddexp(x, 0), np.where(x < 0, np.expm1(np.minimum(x, 0)), x)]
    assert_close(convert(g.model()).run({"x": x}), want, atol=0, rtol=1e-14)


def test_bfloat16_is_rounded_after_each_operator():
    g = Graph()
    a, b = (g.Cast(g.input(x, [1]), to=TensorProto.BFLOAT16) for x in "ab")
    g.output("y", g.Cast(a + b - a, to=TensorProto.FLOAT), [1])
    session = onnxruntime.InferenceSession(convert(g.model()).model.SerializeToString())
    assert session.run(None, {"a": np.float32([256]), "b": np.float32([0.5])}) == [0]


def test_an_empty_maximum_is_the_narrow_types_lowest():
    g = Graph(20)
    g.output("y", g.ReduceMax(g.input("x", ["N"], np.uint32), keepdims=0), [], np.uint32)
    assert convert(g.model()).run({"x": np.zeros(0, np.uint32)}) == [0]


@pytest.mark.parametrize("op", ["RandomUniformLike", "Bernoulli"])
def test_an_older_opset_is_taken_where_only_it_has_a_kernel(op):
    g = Graph(22)
    g.output("y", g.op(op, g.input("x", [50])), [50])
    result = convert(g.model())
    assert opset_of(result.model) == 21
    assert 0.1 < result.run({"x": np.full(50, 0.5, np.float32)})[0].mean() < 0.9
    expect_refusal(g.model(), "opset", "--opset", 22, mentions=["no kernel", "--opset 21"])


def test_an_opset_that_the_runtime_lacks_is_written_only_if_needed():
    g = Graph(29)
    g.output("y", g.Relu(g.input("x", [1])), [1])
    assert convert(g.model()).run({"x": np.float32([-1])}) == [0]
    assert opset_of(convert(g.model(), "--opset", 29).model) == 29
    g.output("z", g.Log1p(g.input("w", [1])), [1])
    assert opset_of(convert(g.model()).model) == 29


def test_the_table_is_the_installed_runtimes():
    script = [sys.executable, ROOT / "scripts/list_kernels.py"]
    printed = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert printed == (ROOT / "src/targets/onnx/kernels.inc").read_text()
