"""The interpreter folds constants and checks fusions. ONNX Runtime is its oracle."""

import numpy as np
import onnx
import pytest

from support import Graph, assert_same, convert

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-2, 2, shape).astype(np.float32)


X, POSITIVE, INTS = floats(2, 3, 4), np.abs(floats(3, 4)) + 0.1, np.array([[-7, 7, 0, 2**40]])
FLAGS = X > 0
UNARY = "Abs Ceil Cos Elu Erf Exp Floor HardSigmoid LeakyRelu Neg Relu Round Sigmoid Sign Sin "
UNARY += "Softplus Softsign Tanh ThresholdedRelu Shape Size Flatten Transpose"
BINARY = "Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual"
CASES = [
    *((op, [X], {}) for op in UNARY.split()),
    *((op, [POSITIVE], {}) for op in ("Log", "Sqrt", "Reciprocal")),
    *((op, [X, floats(3, 1)], {}) for op in [*BINARY.split(), "PRelu", "Sum", "Mean"]),
    *((op, [INTS, np.array([[2], [-3]])], {}) for op in [*BINARY.split(), "Mod"]),
    *((op, [FLAGS, FLAGS[0]], {}) for op in ("And", "Or", "Xor")),
    *((f"Reduce{op}", [X, [0, -1]], {"keepdims": 0}) for op in ("Max", "Min", "Mean", "Prod")),
    ("ReduceSum", [X], {}),
    ("Round", [np.float32([0.5, 1.5, -2.5])], {}),
    ("Mod", [X, POSITIVE], {"fmod": 1}),
    ("Mod", [INTS, np.array(-3)], {"fmod": 1}),
    ("Pow", [POSITIVE, X], {}),
    ("Not", [FLAGS], {}),
    ("Clip", [X, None, 0.5], {}),
    ("Where", [FLAGS[:, :, :1], X, 0.0], {}),
    ("Cast", [X * 3], {"to": onnx.TensorProto.INT32}),
    ("Cast", [INTS], {"to": onnx.TensorProto.UINT8}),
    ("Cast", [X], {"to": onnx.TensorProto.FLOAT16}),
    ("BatchNormalization", [X, floats(3), floats(3), floats(3), POSITIVE[:, 0]], {}),
    ("Shape", [X], {"start": -2, "end": 9}),
    ("Reshape", [X, [0, -1, 2]], {}),
    ("Squeeze", [floats(1, 3, 1)], {}),
    ("Unsqueeze", [X, [-1, 1]], {}),
    ("Transpose", [X], {"perm": [1, 2, 0]}),
    ("Slice", [X, [-1, 1], [-9, 99], [2, 0], [-2, 1]], {}),
    ("Slice", [X, [3], [1], [2]], {}),
    ("Split", [floats(2, 7)], {"axis": 1, "num_outputs": 3, "outputs": 3}),
    ("Split", [X, [1, 3]], {"axis": -1, "outputs": 2}),
    ("Concat", [X, floats(2, 1, 4)], {"axis": 1}),
    ("Gather", [X, [[-1, 0]]], {"axis": 1}),
    ("Expand", [floats(3, 1), [2, 1, 4]], {}),
    ("Tile", [X, [1, 2, 3]], {}),
    ("ConstantOfShape", [[2, 3]], {}),
    ("Range", [9, -2, -4], {}),
    ("Range", [0.5, 2.0, 0.1], {}),
    ("ReverseSequence", [X, [3, 2]], {"batch_axis": 0, "time_axis": 1}),
    ("MatMul", [X, floats(4, 5)], {}),
    ("MatMul", [floats(3), X], {}),
    ("MatMul", [floats(5, 1, 2, 3), X], {}),
    ("Gemm", [floats(3, 2), floats(4, 3), floats(4)], {"transA": 1, "transB": 1, "beta": 0.5}),
    ("Einsum", [X, floats(4, 5)], {"equation": "...i,ij->j..."}),
    ("Einsum", [floats(3, 3), POSITIVE], {"equation": "ii,ij"}),
]


@pytest.mark.parametrize("op, operands, attributes", CASES, ids=[case[0] for case in CASES])
def test_operator_on_constants_is_folded_as_the_runtime_computes_it(op, operands, attributes):
    g = Graph(opset=18)
    results = g.op(op, *operands, **attributes)
    model = g.model()
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    names = [result.name for result in (results if isinstance(results, list) else [results])]
    model.graph.output.extend(info for info in inferred if info.name in names)
    assert len(model.graph.output) == len(names)
    result = convert(model)
    assert result.ops.keys() <= {"Identity", "Constant"}
    assert_same(model, result.model, {})


@pytest.mark.parametrize(
    "op, operands", [("Expand", [1.0, [1000, 1000]]), ("Gather", [floats(3, 2), [[3]]])]
)
def test_what_would_swell_or_fail_is_left_to_the_runtime(op, operands):
    g = Graph()
    g.output("y", g.ReduceSum(g.op(op, *operands), keepdims=0), [])
    assert convert(g.model()).ops[op] == 1
