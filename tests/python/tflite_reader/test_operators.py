"""Every builtin that has no state, alone in a model."""

from pathlib import Path

import numpy as np
import pytest

from support import convert, run
from support.tflite_model import Model, table
from tflite_reader.harness import check, floats, i32, run_converted

F, I, L, B = np.float32, np.int32, np.int64, np.bool_  # noqa: E741
x, y, image, volume = floats(2, 3, 4), floats(3, 1), floats(2, 7, 6, 4), floats(1, 4, 5, 6, 2)
positive, flags, counts = np.abs(x) + F(0.5), x > 0, i32(x * 9)
RELU, RELU1, RELU6 = ({"fusedActivationFunction": code} for code in (1, 2, 3))
STRIDES = {"strideH": 2, "strideW": 1}
POOL = {"filterHeight": 3, "filterWidth": 2, **STRIDES}


class Const:
    def __init__(self, values, dtype=None):
        self.values = np.asarray(values, dtype or getattr(values, "dtype", I))


def case(name, *inputs, options=None, to=None, **fields):
    """Arrays are the model's inputs. `to` has the results' types, unless one has the first's."""
    options = options and table(options + "Options", **fields)
    return pytest.param(name, inputs, options, to, id=name)


CASES = [
    *(
        case(name, x * 3)
        for name in ["ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG"]
    ),
    *(
        case(name, x * 5)
        for name in ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN"]
    ),
    *(case(name, x) for name in ["LOG_SOFTMAX", "SQUARE", "TANH", "ZEROS_LIKE", "MATRIX_DIAG"]),
    *(case(name, positive) for name in ["LOG", "RSQRT", "SQRT"]),
    *(case(name, x, y) for name in ["FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "PRELU"]),
    *(case(name, counts, i32([3, -2, 5, -7])) for name in ["FLOOR_DIV", "FLOOR_MOD", "DIV"]),
    *(case(name, x * 4, y, options=name.title(), **RELU6) for name in ["ADD", "SUB", "MUL", "DIV"]),
    *(case(name, counts, i32(3), to=[B]) for name in ["EQUAL", "NOT_EQUAL", "LESS", "GREATER"]),
    *(case(name, counts, i32(3), to=[B]) for name in ["LESS_EQUAL", "GREATER_EQUAL"]),
    *(case(name, flags, y > 0) for name in ["LOGICAL_AND", "LOGICAL_OR"]),
    *(
        case(name, values, Const(axes), options="Reducer", keepDims=len(axes) == 1)
        for names, values in [
            ("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD", x),
            ("REDUCE_ALL REDUCE_ANY", flags),
        ]
        for name in names.split()
        for axes in ([1], [0, -1, 2])
    ),
    case("ADD", counts, i32(-2), options="Add", **RELU),
    case("ADD_N", x, positive, x),
    case("ARG_MAX", x, Const([1]), options="ArgMax", outputType=2, to=[I]),
    case("ARG_MIN", x, Const(-1), options="ArgMin", outputType=4, to=[L]),
    case("ATAN2", x, floats(2, 3, 4)),
    case("BITWISE_XOR", counts, i32([5])),
    case("BUCKETIZE", F([-3, 0, 0.5, 1, 9]), options="Bucketize", boundaries=[0, 1, 2], to=[I]),
    case("CAST", x * 3, to=[I]),
    case("CUMSUM", x, Const(1), options="Cumsum", exclusive=True, reverse=True),
    case("FAKE_QUANT", x, options="FakeQuant", min=-1, max=1.5, numBits=4),
    case("GELU", x, options="Gelu"),
    case("GELU", x, options="Gelu", approximate=True),
    case("LEAKY_RELU", x, options="LeakyRelu", alpha=0.3),
    case("LOGICAL_NOT", flags),
    case("POW", positive, y),
    case("SEGMENT_SUM", floats(4, 2), i32([0, 0, 1, 2])),
    case("UNSORTED_SEGMENT_MAX", floats(4), i32([2, -1, 2, 0]), Const([3])),
    case("UNSORTED_SEGMENT_PROD", floats(4, 2), Const([2, -1, 2, 0]), Const([3])),
    case("UNSORTED_SEGMENT_SUM", floats(4, 2), i32([2, -1, 2, 0]), Const([3])),
    case("SELECT", np.array([True, False]), x, positive, to=[F]),
    case("SELECT_V2", y > 0, x, floats(4), to=[F]),
    case("SQUARED_DIFFERENCE", x, y),
    case("TOPK_V2", x, Const(2), to=[F, I]),
    # Shapes and indexing.
    case("BATCH_TO_SPACE_ND", image, Const([2, 1]), Const([[1, 0], [0, 2]])),
    case("SPACE_TO_BATCH_ND", image, Const([2, 3]), Const([[1, 0], [2, 1]])),
    case("BROADCAST_ARGS", Const([3, 1]), i32([2, 1, 4])),
    case("BROADCAST_TO", y, Const([2, 3, 4])),
    case("CONCATENATION", x, positive, options="Concatenation", axis=-2),
    case("DEPTH_TO_SPACE", floats(1, 2, 3, 8), options="DepthToSpace", blockSize=2),
    case("SPACE_TO_DEPTH", floats(1, 4, 6, 3), options="SpaceToDepth", blockSize=2),
    case("DYNAMIC_UPDATE_SLICE", x, floats(1, 3, 2), i32([-1, 1, 1])),
    case("DYNAMIC_UPDATE_SLICE", x, floats(2, 2, 4), i32([0, 9, 0])),
    case("EMBEDDING_LOOKUP", i32([2, 0, 2]), Const(floats(3, 4)), to=[F]),
    case("EXPAND_DIMS", x, Const(-2)),
    case("FILL", i32([2, 3]), floats(), to=[F]),
    case("GATHER", x, i32([[3, 0], [1, 1]]), options="Gather", axis=2, batchDims=1),
    case("GATHER_ND", x, i32([[1, 2], [0, 0]])),
    case("MATRIX_SET_DIAG", x, floats(2, 3)),
    *(
        case("MIRROR_PAD", x, Const([[0, 1], [2, 0], [1, 2]]), options="MirrorPad", mode=mode)
        for mode in (0, 1)
    ),
    case("ONE_HOT", i32([2, -1]), Const(3), floats(), floats(), options="OneHot", axis=0, to=[F]),
    case("PACK", x, positive, options="Pack", valuesCount=2, axis=-2),
    case("PAD", y, Const([[1, 0], [2, 3]])),
    case("PADV2", y, Const([[1, 0], [2, 3]]), floats(1)),
    case("RANGE", i32(9), i32(1), i32(-3)),
    case("RANK", x, to=[I]),
    case("RESHAPE", x, Const([-1, 6])),
    case("RESHAPE", x, options="Reshape", newShape=[4, -1]),
    case("RESHAPE", floats(1, 1), options="Reshape", newShape=[0]),
    case("REVERSE_SEQUENCE", x, i32([0, 3]), options="ReverseSequence", seqDim=2),
    case("REVERSE_V2", x, Const([1])),
    case("SCATTER_ND", i32([[1], [3], [1]]), y, Const([4, 1]), to=[F]),
    case("SHAPE", x, options="Shape", outType=4, to=[L]),
    case("SLICE", x, i32([1, 0, 1]), i32([1, -1, 2])),
    case(
        "SPARSE_TO_DENSE",
        i32([[0, 1], [1, 2]]),
        Const([2, 3]),
        floats(2),
        floats(),
        options="SparseToDense",
        to=[F],
    ),
    case("SPLIT", Const(-1), x, options="Split", numSplits=2, to=[F, F]),
    case("SPLIT_V", x, Const([1, -1]), Const(2), options="SplitV", numSplits=2, to=[F, F]),
    case("SQUEEZE", floats(1, 3, 1), options="Squeeze", squeezeDims=[-1]),
    case(
        "STRIDED_SLICE",
        x,
        *map(Const, ([1, 0, 3], [0, 0, 0], [1, 1, -2])),
        options="StridedSlice",
        shrinkAxisMask=1,
        endMask=2,
    ),
    case(
        "STRIDED_SLICE",
        x,
        *map(Const, ([0, 1, 1], [1, 2, 2], [1, 1, 1])),
        options="StridedSlice",
        offset=True,
    ),
    case("TILE", y, Const([2, 3])),
    case("TRANSPOSE", x, Const([2, 0, 1])),
    case("UNIQUE", i32([4, 1, 4, 2]), options="Unique", to=[I, I]),
    case("UNPACK", x, options="Unpack", num=3, axis=1, to=[F] * 3),
    case("WHERE", flags, to=[L]),
    # Layers.
    *(
        case(name, image, options="Pool2D", padding=padding, **POOL, **RELU1)
        for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]
        for padding in (0, 1)
    ),
    case("BATCH_MATMUL", x, floats(5, 3), options="BatchMatMul", adjX=True, adjY=True),
    case(
        "CONV_2D",
        image,
        Const(floats(5, 2, 3, 4)),
        Const(floats(5)),
        options="Conv2D",
        dilationWFactor=2,
        **STRIDES,
        **RELU,
    ),
    case(
        "CONV_2D",
        image,
        Const(floats(6, 2, 3, 2)),
        Const(floats(6)),
        options="Conv2D",
        padding=1,
        **STRIDES,
    ),
    case(
        "DEPTHWISE_CONV_2D",
        image,
        Const(floats(1, 3, 2, 8)),
        Const(floats(8)),
        options="DepthwiseConv2D",
        depthMultiplier=2,
        **STRIDES,
        **RELU6,
    ),
    case(
        "TRANSPOSE_CONV",
        Const([2, 14, 6, 3]),
        Const(floats(3, 3, 2, 4)),
        image,
        Const(floats(3)),
        options="TransposeConv",
        to=[F],
        **STRIDES,
        **RELU,
    ),
    case(
        "CONV_3D",
        volume,
        Const(floats(2, 3, 1, 2, 3)),
        Const(floats(3)),
        options="Conv3D",
        strideD=3,
        **STRIDES,
    ),
    case(
        "CONV_3D_TRANSPOSE",
        Const([1, 4, 10, 6, 3]),
        Const(floats(2, 3, 1, 3, 2)),
        volume,
        options="Conv3D",
        strideD=1,
        to=[F],
        **STRIDES,
    ),
    case(
        "FULLY_CONNECTED",
        x,
        Const(floats(5, 12)),
        Const(floats(5)),
        options="FullyConnected",
        **RELU,
    ),
    case("FULLY_CONNECTED", x, floats(5, 4), None, options="FullyConnected", keepNumDims=True),
    case("L2_NORMALIZATION", x * F([[1], [0], [1e-7]]), options="L2Norm"),
    case(
        "LOCAL_RESPONSE_NORMALIZATION",
        image,
        options="LocalResponseNormalization",
        radius=1,
        bias=2,
        alpha=0.3,
        beta=0.7,
    ),
    *(
        case(name, image, Const([10, 4]), options=name.title().replace("_", ""), **mode)
        for name in ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]
        for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ),
    case("SOFTMAX", x, options="Softmax", beta=0.4),
]


@pytest.mark.parametrize(("name", "inputs", "options", "to"), CASES)
def test_builtin(name, inputs, options, to):
    m = Model()
    operands, feeds = [], []
    for values in inputs:
        if values is None or isinstance(values, Const):
            operands.append(values and m.constant(values.values))
        else:
            feeds.append(np.asarray(values))
            operands.append(m.input(f"x{len(feeds)}", values.shape, values.dtype))
    results = [m.tensor([], dtype) for dtype in to or [feeds[0].dtype]]
    m.add(name, operands, results, options)
    m.output(*results)
    check(m, feeds)


@pytest.mark.parametrize("lengths", [[1, 8], [4, 4]])
def test_fourier_transform(lengths):
    m = Model()
    spectrum = m.op("RFFT2D", [m.input("x", [2, 3, 6]), m.ints(lengths)], dtype=np.complex64)
    spectrum = m.op("RESHAPE", [spectrum, m.ints([2, -1])], dtype=np.complex64)
    m.output(*(m.op(name, [spectrum]) for name in ["REAL", "IMAG", "COMPLEX_ABS"]))
    check(m, [floats(2, 3, 6)])


def test_random_numbers_have_their_distributions():
    m = Model()
    m.output(
        *(m.op(name, [m.ints([4000])]) for name in ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
    )
    m.output(m.op("MULTINOMIAL", [m.input("logits", [1, 2]), m.ints(4000)], dtype=I))
    uniform, normal, classes = run_converted(convert(m.bytes()), [np.log(F([[0.2, 0.8]]))])
    assert [uniform.mean(), normal.mean(), normal.std(), classes.mean()] == pytest.approx(
        [0.5, 0, 1, 0.8], abs=0.1
    )


def test_every_listed_builtin_has_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    names = run("ops", "tflite").stdout.split()
    assert len(names) > 100
    assert [name for name in names if name not in tests] == []
