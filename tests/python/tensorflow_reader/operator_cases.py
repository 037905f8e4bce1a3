"""Cases for the operators without control flow, in groups that are converted together."""

import numpy as np
import tensorflow as tf

from tensorflow_reader.harness import bools, case, f32, floats, i32, ints, v1

raw = tf.raw_ops
SPECIAL = f32([0, -0.0, 1, -1, 0.5, -2.5, 1.5, np.inf, -np.inf, np.nan])


def each(*ops):
    """Applies raw operators whose inputs are named x, or x and y."""
    return lambda *xs: [getattr(raw, op)(**dict(zip("xy", xs, strict=False))) for op in ops]


def complex_of(x):
    return tf.complex(x, tf.reverse(x, [-1]) * 0.5)


def parts(z):
    return [[tf.math.real(t), tf.math.imag(t)] for t in tf.nest.flatten(z)]


ARITHMETIC = [
    case(each("Abs", "Neg", "Sign", "Square", "Exp", "Expm1", "Erf", "Erfc"), floats(3, 4)),
    case(each("Sin", "Cos", "Tan", "Sinh", "Cosh", "Atan", "Asinh"), floats(3, 4)),
    case(each("Asin", "Acos", "Atanh", "Log1p"), floats(3, 4, low=-0.9, high=0.9)),
    case(each("Log", "Sqrt", "Rsqrt", "Acosh", "Inv", "Reciprocal"), floats(5, low=1.1, high=9)),
    case(each("Floor", "Ceil", "Round", "Rint", "IsNan", "IsInf", "IsFinite"), SPECIAL),
    case(each("Log1p", "Expm1"), f32([1e-9, -1e-9, 1e-5, 0, 30, np.inf, -1]), atol=0),
    case(each("Erfc"), f32([*np.linspace(-3, 9, 49), np.inf, -np.inf, np.nan]), atol=0),
    case(lambda x: tf.nn.gelu(x * 3), floats(3, 4)),
    case(lambda n: [tf.cast(n * 65536, tf.int64) - tf.cast(n, tf.int64) * 65536], i32(70_000)),
    case(each("Abs", "Neg", "Sign", "Square"), ints(3, 4)),
    case(each("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv"), floats(2, 3, 4), floats(4)),
    case(each("Maximum", "Minimum", "SquaredDifference"), floats(2, 1, 4), floats(3, 4)),
    case(each("FloorDiv", "FloorMod", "TruncateMod", "Mod", "TruncateDiv"), floats(40), floats(40)),
    case(each("Add", "Sub", "Mul", "Maximum", "Minimum"), ints(3, 4), ints(4)),
    case(
        each("Div", "FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod", "Mod"),
        i32([7, -7, 7, -7, 6, -6, 0]),
        i32([2, 2, -2, -2, 3, 3, 5]),
    ),
    case(each("Pow"), floats(3, 4, low=0.1, high=3), floats(4)),
    case(each("Pow"), ints(6), ints(6, low=0, high=4)),
    case(each("DivNoNan", "MulNoNan"), f32([1, 0, np.inf, 3]), f32([0, 0, 0, 2])),
    case(each("Xdivy", "Xlogy", "Xlog1py"), f32([0, 0, 2, 3]), f32([0, -1, 4, 0.5])),
    case(lambda y, x: tf.atan2(y, x), floats(30), floats(30)),
    case(lambda y, x: tf.atan2(y, x), f32([0, 0, 0, 1, -1, -0.0]), f32([0, 1, -1, 0, 0, -1])),
    case(lambda x, y: tf.add_n([x, y, x]), floats(2, 3), floats(2, 3)),
    case(lambda x: raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.3), floats(3, 4)),
    case(lambda x: [tf.cast(x * 5, t) for t in (tf.int32, tf.bool, tf.float64)], floats(3, 4)),
    case(lambda x: [tf.cast(x, t) for t in (tf.float32, tf.int64, tf.float16)], bools(3, 4)),
    case(lambda x: tf.nn.l2_loss(x), floats(3, 4)),
    case(lambda x, y: x * y + tf.tanh(x), floats(3).astype(float), floats(3).astype(float)),
]

LOGIC = [
    case(each("Less", "LessEqual", "Greater", "GreaterEqual"), ints(5, 6), ints(6)),
    case(each("Less", "LessEqual", "Greater", "GreaterEqual"), SPECIAL, SPECIAL[::-1]),
    case(each("Equal", "NotEqual"), ints(5, 6, low=0, high=3), ints(6, low=0, high=3)),
    case(each("Equal", "NotEqual"), SPECIAL, SPECIAL),
    case(each("Equal", "LogicalAnd", "LogicalOr"), bools(3, 4), bools(4)),
    case(each("LogicalNot"), bools(3, 4)),
    case(lambda x, y: raw.Equal(x=x, y=y, incompatible_shape_error=False), ints(2), ints(3)),
    case(lambda c, x, y: tf.where(c, x, y), bools(3), floats(3, 3), floats()),
    case(lambda c, x, y: tf.where(c, x, y), bools(3, 4), bools(3, 4), bools(4)),
    case(lambda c, x, y: v1.where(c, x, y), np.array([True, False]), floats(2, 2), floats(2, 2)),
    case(lambda c, x, y: v1.where(c, x, y), bools(3, 4), ints(3, 4), ints(3, 4)),
    case(lambda c, x, y: v1.where(c, x, y), bools(), floats(2, 3, 4), floats(2, 3, 4)),
]

MATRICES = [
    case(lambda d: [raw.MatrixDiag(diagonal=d), tf.linalg.diag(d)], floats(2, 3)),
    case(lambda d: tf.linalg.diag(d, num_rows=5, padding_value=7), floats(2, 3)),
    case(lambda n: tf.eye(n, n + 2), i32(3)),
    case(lambda x: [raw.MatrixDiagPart(input=x), tf.linalg.diag_part(x)], floats(2, 4, 3)),
    case(
        lambda x, d: [raw.MatrixSetDiag(input=x, diagonal=d), tf.linalg.set_diag(x, d)],
        floats(2, 4, 3),
        floats(2, 3),
    ),
    case(lambda x, y: tf.matmul(x, y), floats(2, 3), floats(3, 4)),
    case(lambda x, y: tf.matmul(x, y, True, True), floats(3, 2), floats(4, 3)),
    case(lambda x, y: tf.matmul(x, y), ints(2, 3), ints(3, 4)),
    case(lambda x, y: raw.BatchMatMul(x=x, y=y, adj_x=True), floats(5, 3, 2), floats(5, 3, 4)),
    case(lambda x, y: raw.BatchMatMulV2(x=x, y=y, adj_y=True), floats(6, 5, 2, 3), floats(4, 3)),
    case(lambda x, y: raw.BatchMatMulV3(x=x, y=y, Tout=tf.float32), floats(5, 2, 3), floats(3, 4)),
    case(lambda x, y: tf.einsum("bTi,ijK->bKTj", x, y), floats(2, 3, 4), floats(4, 5, 6)),
    case(lambda x, y: tf.einsum("...i,ij->...j", x, y), floats(2, 3, 4), floats(4, 5)),
    case(lambda x: tf.einsum("ii->i", x), floats(3, 3)),
    case(lambda x, y: tf.tensordot(x, y, [[2], [0]]), floats(2, 3, 4), floats(4, 5)),
    case(lambda x: [tf.linalg.band_part(x, *n) for n in ((-1, 0), (1, 2))], floats(2, 4, 5)),
]


def reductions(*ops):
    choices = [(None, False), (1, False), ([0, -1], True), ([], False)]
    return lambda x: [op(x, axis, keep) for op in ops for axis, keep in choices]


REDUCTIONS = [
    case(reductions(tf.reduce_sum, tf.reduce_mean, tf.reduce_prod), floats(2, 3, 4)),
    case(reductions(tf.reduce_max, tf.reduce_min), floats(2, 3, 4)),
    case(reductions(tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_mean), ints(2, 3, 4)),
    case(reductions(tf.reduce_all, tf.reduce_any), bools(2, 3, 2)),
    case(lambda x: tf.math.reduce_euclidean_norm(x, 1), floats(2, 3, 4)),
    case(lambda x: tf.reduce_logsumexp(x, 1), floats(2, 3, 4)),
    case(lambda x, axis: tf.reduce_sum(x, axis, keepdims=True), floats(2, 3, 4), i32([1])),
    case(lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)], floats(2, 3, 4)),
    case(lambda x: [tf.argmax(x, 1), tf.argmin(x, 0)], ints(5, 6, low=0, high=2)),
    case(lambda x: [tf.math.top_k(x, 0), tf.math.cumprod(x[:0])], floats(2, 3)),
    case(lambda x, k: tf.math.top_k(x, k), floats(2, 3, 6), i32(4)),
    case(
        lambda x: [
            op(x, axis, exclusive, reverse)
            for op in (tf.cumsum, tf.math.cumprod)
            for axis, exclusive, reverse in ((0, False, False), (-1, True, False), (1, True, True))
        ],
        floats(2, 3, 4),
    ),
]

SHAPES = [
    case(lambda x: [raw.Shape(input=x), raw.Size(input=x), raw.Rank(input=x)], floats(2, 3, 4)),
    case(lambda x, y: raw.ShapeN(input=[x, y], out_type=tf.int64), floats(2, 3), floats(4)),
    case(lambda x: [tf.reshape(x, [-1, 6]), tf.reshape(x, [tf.shape(x)[1], -1])], floats(2, 3, 4)),
    case(lambda x: tf.reshape(x[:0], [3, 0]), floats(2, 3)),
    case(lambda x: [tf.expand_dims(x, 1), tf.expand_dims(x, -1)], floats(2, 3)),
    case(lambda x: [tf.squeeze(x, [1]), tf.squeeze(x, [-1, 1])], floats(2, 1, 3, 1)),
    case(lambda x: tf.reshape(tf.squeeze(x), [3, 2]), floats(2, 1, 3, 1)),
    case(lambda x: [tf.transpose(x), tf.transpose(x, [1, 2, 0])], floats(2, 3, 4)),
    case(lambda x, y: tf.concat([x, y, x], -1), floats(2, 3), floats(2, 4)),
    case(lambda x, y: raw.Concat(concat_dim=0, values=[x, y]), floats(2, 3), floats(4, 3)),
    case(lambda x, y: [tf.stack([x, y], a) for a in (0, 1, -1)], floats(2, 3), floats(2, 3)),
    case(lambda x: [tf.unstack(x, 3, 1), tf.unstack(x, axis=-1)], floats(2, 3, 4)),
    case(lambda x: [tf.split(x, 3, 1), tf.split(x, 2, -1)], floats(2, 6, 4)),
    case(lambda x: [tf.split(x, [1, 5], 1), tf.split(x, [1, -1, 2], 1)], floats(2, 6, 4)),
    case(lambda x, n: tf.tile(x, n), floats(2, 3), i32([2, 3])),
    case(lambda x: tf.tile(x, [1, 3]), bools(2, 1)),
    case(lambda x, s: tf.broadcast_to(x, s), floats(3, 1), i32([2, 3, 4])),
    case(lambda x, y: raw.BroadcastArgs(s0=x, s1=y), i32([2, 1, 3]), i32([4, 1])),
    case(lambda s, x: [tf.fill(s, x), tf.fill(s, 7)], i32([2, 3]), floats()),
    case(lambda x: [raw.ZerosLike(x=x), raw.OnesLike(x=x)], ints(2, 3)),
    case(lambda a, b: [tf.range(a, b, 2), tf.range(b, a, -3), tf.range(a, a)], i32(1), i32(8)),
    case(lambda a, b: tf.range(a, b, 0.25), f32(1), f32(2.1)),
    case(lambda a, b: [tf.range(0.0, a, 0.1), tf.range(0.0, b, 0.1)], f32(0.3), f32(1.2)),
    case(each("FloorDiv"), i32([-(2**31), 2**31 - 1]), i32([3, -3])),
    case(lambda a, n: raw.LinSpace(start=a, stop=3.0, num=n), floats(), i32(5)),
    case(
        lambda x, p: [tf.pad(x, p), tf.pad(x, p, constant_values=2.5)],
        floats(2, 3),
        i32([[1, 0], [2, 3]]),
    ),
    case(
        lambda x: [tf.pad(x, [[1, 0], [2, 3]], m) for m in ("REFLECT", "SYMMETRIC")], floats(3, 4)
    ),
    case(lambda x: [tf.reverse(x, [1]), tf.reverse(x, [0, -1])], floats(2, 3, 4)),
    case(lambda x, n: tf.reverse_sequence(x, n, 1, 0), floats(3, 4, 2), i32([4, 0, 2])),
    case(lambda x, n: tf.reverse_sequence(x, n, 0, 2), floats(4, 2, 3), i32([4, 0, 2])),
    case(lambda x, n: [tf.roll(x, n, 1), tf.roll(x, [1, 7], [0, -1])], floats(3, 4), i32(-1)),
    case(lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)], floats(1, 4, 2, 8)),
    case(lambda x: raw.Snapshot(input=raw.PreventGradient(input=tf.stop_gradient(x))), floats(2)),
    case(lambda x: tf.debugging.check_numerics(tf.ensure_shape(x, [2]), ""), floats(2)),
    case(lambda x: raw.Print(input=x, data=[x], first_n=0), floats(2)),
    case(lambda x, y: tf.identity_n([x, y]), floats(2), ints(3)),
    case(lambda x: x + v1.placeholder_with_default(f32([1, 2]), [2]), floats(2)),
    case(lambda: raw.DeviceIndex(device_names=["GPU", "CPU"]), reference=lambda: tf.constant(1)),
]

INDEXING = [
    case(
        lambda x, row: raw.TensorStridedSliceUpdate(
            input=x, begin=[0, 1], end=[0, 2], strides=[-2, 1], value=row, begin_mask=1, end_mask=1
        ),
        floats(5, 3, 2),
        floats(3, 1, 2),
    ),
    case(
        lambda x: [raw.Bucketize(input=x, boundaries=b) for b in ([], [0], [-1, 0, 0.5, 0.5, 1])],
        SPECIAL,
    ),
    case(lambda x, p: tf.dynamic_partition(x, p, 3), floats(2, 2, 3), i32([[2, 0], [2, 2]])),
    case(
        lambda i, x, y: tf.dynamic_stitch([i, 1], [x, y]),
        i32([[2, 0], [1, 3]]),
        floats(2, 2, 3),
        floats(3),
    ),
    case(lambda i: tf.nn.embedding_lookup([floats(4, 3), floats(3, 3)], i), i32([[6, 1], [0, 3]])),
    case(
        lambda i, v: raw.SparseToDense(
            sparse_indices=i, output_shape=[3, 4], sparse_values=v, default_value=2.0
        ),
        i32([[0, 1], [2, 3]]),
        floats(2),
    ),
    case(
        lambda x: [tf.slice(x, [0, 1, 1], [-1, 2, 3]), tf.slice(x, [1, 0, 4], [1, -1, 0])],
        floats(2, 3, 4),
    ),
    case(lambda x, b, s: tf.slice(x, b, s), floats(4, 5), i32([1, 2]), i32([-1, 2])),
    case(lambda x: [x[1], x[-1], x[:, -1], x[1, 2, 3], x[:, 1, :2], x[0, :, -2]], floats(3, 4, 5)),
    case(lambda x: [x[1:], x[:-1], x[:, 1:99], x[::2, 1::3], x[2:1], x[-99:2]], floats(3, 4, 5)),
    case(lambda x: [x[::-1], x[:, ::-2], x[2:0:-1], x[:, :1:-1], x[-2::-1]], floats(3, 4, 5)),
    case(lambda x: [x[-9::-1], x[99::-1], x[:-99:-1], x[: 2**31 - 1 : -1]], floats(3, 4)),
    case(lambda x: [x[..., 1], x[0, ..., 1:], x[..., 1, :], x[...]], floats(2, 3, 4, 5)),
    case(
        lambda x: [x[None], x[:, None, 1], x[..., None], x[1, None, ..., None, 2, ::-1]],
        floats(2, 3, 4, 5),
    ),
    case(lambda x, i, j: [x[i], x[:, i:j], x[j:i:-1], x[..., -i]], floats(4, 5, 6), i32(1), i32(3)),
    case(lambda x, i: [tf.gather(x, i), tf.gather(x, i, axis=-1)], floats(3, 4), i32([[2, 0]])),
    case(lambda x, i: raw.Gather(params=x, indices=i), floats(3, 4), i32(2)),
    case(
        lambda x, i: [raw.GatherV2(params=x, indices=i, axis=a, batch_dims=1) for a in (1, 2, 3)],
        floats(2, 3, 4, 5),
        ints(2, 6, 7, low=0, high=3),
    ),
    case(lambda x, i: tf.gather_nd(x, i), floats(3, 4, 5), ints(6, 2, low=0, high=3)),
    case(lambda i, u: tf.scatter_nd(i, u, [4, 3]), i32([[1], [3], [1]]), floats(3, 3)),
    case(
        lambda x, i, u: tf.tensor_scatter_nd_update(x, i, u),
        floats(4, 3),
        i32([[1, 2], [3, 0]]),
        floats(2),
    ),
    case(
        lambda x, i, u: [
            op(x, i, u) for op in (tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub)
        ],
        floats(4, 3),
        i32([[1], [3], [1]]),
        floats(3, 3),
    ),
    case(lambda x, i: tf.math.unsorted_segment_sum(x, i, 4), floats(5, 3), i32([2, 0, -1, 2, 3])),
    case(
        lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, axis=0), tf.one_hot(i, 2, axis=1)],
        ints(3, 5, low=-2, high=5),
    ),
    case(lambda x: [tf.where(x > 0), tf.boolean_mask(x, x[:, 0] > 0)], floats(6, 4)),
    case(lambda x: [tf.unique(x), tf.unique_with_counts(x)], ints(12, low=0, high=5)),
    case(lambda p: tf.math.invert_permutation(p), i32([2, 0, 3, 1])),
    case(lambda: raw.ListDiff(x=[0, 5, 2, 7], y=[5])),
]

OPSET_18 = [
    case(each("BitwiseAnd", "BitwiseOr", "BitwiseXor"), ints(3, 4), ints(4)),
    case(each("Invert"), ints(3, 4)),
    case(
        lambda x, i, u: [
            op(x, i, u) for op in (tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min)
        ],
        floats(4, 3),
        i32([[1], [3], [1]]),
        floats(3, 3),
    ),
]


def in_layout(op, array):
    """A case with channels first, for an operator whose CPU kernel wants them last."""

    def reference(x):
        return tf.transpose(op(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])

    return case(lambda x: op(x, "NCHW"), array, reference=reference)


NORM = {name: floats(3, low=0.5, high=2) for name in ("scale", "offset", "mean", "variance")}
RESIZINGS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]

NETWORK = [
    case(
        lambda x: raw.FakeQuantWithMinMaxArgs(inputs=x, min=-1.1, max=0.9, num_bits=4), floats(9, 5)
    ),
    case(
        lambda x: raw.FakeQuantWithMinMaxVars(inputs=x, min=0.2, max=2.0, narrow_range=True),
        floats(9, 5),
    ),
    case(
        lambda x: raw.FakeQuantWithMinMaxVarsPerChannel(
            inputs=x, min=[-1.3, -2.0], max=[2.0, -0.5]
        ),
        floats(9, 2),
    ),
    case(
        lambda x, p: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=tf.nn.softmax(p)).loss,
        floats(3, 4),
        floats(3, 4),
    ),
    case(
        lambda x, i: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=i).loss,
        floats(3, 4),
        i32([3, 0, 1]),
    ),
    case(lambda x: [tf.nn.relu(x), tf.nn.relu6(x * 5), tf.nn.elu(x), tf.nn.selu(x)], floats(4, 5)),
    case(lambda x: [tf.nn.leaky_relu(x), tf.nn.leaky_relu(x, 0.7), tf.nn.silu(x)], floats(4, 5)),
    case(
        lambda x: [tf.sigmoid(x), tf.tanh(x), tf.nn.softsign(x), tf.nn.softplus(x * 50)],
        floats(4, 5),
    ),
    case(lambda x: [tf.nn.gelu(x), tf.nn.gelu(x, approximate=True)], floats(4, 5)),
    case(lambda x: [tf.nn.softmax(x), tf.nn.log_softmax(x), tf.nn.softmax(x, 1)], floats(2, 3, 4)),
    case(lambda x: tf.nn.relu(x), ints(3, 4)),
    case(
        lambda x, b: [tf.nn.bias_add(x, b), raw.BiasAddV1(value=x, bias=b)],
        floats(2, 3, 4),
        floats(4),
    ),
    case(lambda x, b: tf.nn.bias_add(x, b, "NCHW"), floats(2, 3, 4, 3), floats(3)),
    case(
        lambda x: [
            op(x=x, **NORM, is_training=training, epsilon=0.01).y
            for op in (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
            for training in (False, True)
        ],
        floats(2, 4, 5, 3),
    ),
    in_layout(lambda x, f: raw.FusedBatchNormV3(x=x, **NORM, data_format=f).y, floats(2, 3, 4, 5)),
    case(lambda x: tf.nn.lrn(x, 2, 1.5, 0.3, 0.6), floats(2, 3, 4, 7)),
    case(
        lambda x: [
            op(images=x, size=size, **options)
            for op in (raw.ResizeBicubic, raw.ResizeBilinear, raw.ResizeNearestNeighbor)
            for size in ([9, 4], [2, 14], [1, 5])
            for options in RESIZINGS
        ],
        floats(2, 6, 7, 3),
    ),
]

PADDINGS = ("VALID", "SAME")
FILTER = floats(3, 2, 4, 6)


def transposed(x, strides, padding, kernel=FILTER):
    y = tf.nn.conv2d(x, kernel, strides, padding)
    return tf.nn.conv2d_transpose(y, kernel, tf.shape(x), strides, padding)


def transposed_3d(x, kernel):
    return tf.nn.conv3d_transpose(
        tf.nn.conv3d(x, kernel, [1, 2, 1, 2, 1], "SAME"), kernel, tf.shape(x), [2, 1, 2]
    )


CONVOLUTIONS = [
    case(
        lambda x: [tf.nn.conv2d(x, FILTER, s, p) for s in (1, 2, [3, 4]) for p in PADDINGS],
        floats(2, 8, 9, 4),
    ),
    case(
        lambda x: [tf.nn.conv2d(x, FILTER, 1, p, dilations=[2, 3]) for p in PADDINGS],
        floats(2, 8, 9, 4),
    ),
    case(
        lambda x: tf.nn.conv2d(x, FILTER, 2, [[0, 0], [1, 2], [3, 0], [0, 0]]), floats(2, 8, 9, 4)
    ),
    case(lambda x: tf.nn.conv2d(x, FILTER, 1, "SAME"), floats(2, 5, 6, 8)),
    case(
        lambda x: raw.Conv(input=x, filter=FILTER, strides=[1, 2, 1, 1], padding="SAME"),
        floats(2, 5, 6, 4),
    ),
    case(lambda x: [tf.nn.conv1d(x, FILTER[:, 0], 2, p) for p in PADDINGS], floats(2, 8, 4)),
    case(
        lambda x: tf.nn.conv3d(x, floats(2, 3, 2, 3, 4), [1, 1, 2, 1, 1], "SAME"),
        floats(2, 4, 5, 6, 3),
    ),
    case(
        lambda x: [tf.nn.depthwise_conv2d(x, FILTER, [1, 2, 2, 1], p) for p in PADDINGS],
        floats(2, 8, 9, 4),
    ),
    case(lambda x: [tf.nn.atrous_conv2d(x, FILTER, 2, p) for p in PADDINGS], floats(2, 8, 9, 4)),
    case(
        lambda x: [v1.nn.convolution(x, FILTER[:, 0], p, dilation_rate=[3]) for p in PADDINGS],
        floats(2, 11, 4),
    ),
    case(
        lambda x: [transposed(x, s, p) for s in (1, 2, [3, 4]) for p in PADDINGS],
        floats(2, 8, 9, 4),
        atol=1e-4,
    ),
    case(lambda x: transposed_3d(x, floats(2, 3, 2, 3, 4) * 0.3), floats(2, 4, 5, 5, 3)),
    in_layout(lambda x, f: tf.nn.conv2d(x, FILTER, [2, 1], "SAME", f), floats(2, 4, 8, 9)),
    case(
        lambda x: [
            op(x, size, strides, p)
            for op in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
            for size, strides in ((2, 2), (3, 1), ([3, 2], [2, 1]), (2, 3), (1, 2))
            for p in PADDINGS
        ],
        floats(2, 7, 9, 3),
    ),
    case(
        lambda x: [op(x, 2, [1, 2, 2], "SAME") for op in (tf.nn.max_pool3d, tf.nn.avg_pool3d)],
        floats(2, 3, 4, 5, 2),
    ),
    case(
        lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="SAME"),
        floats(2, 5, 6, 3),
    ),
    in_layout(lambda x, f: tf.nn.max_pool2d(x, [2, 3], 2, "SAME", f), floats(2, 3, 7, 8)),
    in_layout(lambda x, f: tf.nn.avg_pool2d(x, [2, 3], 2, "SAME", f), floats(2, 3, 7, 8)),
    case(lambda x: tf.space_to_batch(x, [2, 3], [[1, 0], [0, 2]]), floats(2, 5, 4, 3)),
    case(lambda x: tf.batch_to_space(x, [2, 3], [[1, 0], [0, 2]]), floats(12, 2, 3, 2)),
]


def spectrogram_and_back(x):
    spectrum = tf.signal.stft(x, 16, 8)
    polar = tf.cast(tf.abs(spectrum), tf.complex64) * tf.exp(
        1j * tf.cast(tf.math.angle(spectrum), tf.complex64)
    )
    return tf.signal.inverse_stft(polar, 16, 8)


def rearranged(z):
    return [
        z[:, 1:],
        tf.transpose(z),
        tf.concat([z, z], -1),
        tf.reshape(z, [-1]),
        tf.reduce_sum(z, -1),
    ]


def mfcc(x, rate, **options):
    power = raw.AudioSpectrogram(input=x, window_size=200, stride=80, magnitude_squared=True)
    return raw.Mfcc(spectrogram=power, sample_rate=rate, **options)


SIGNALS = [
    case(
        lambda x: [
            raw.AudioSpectrogram(input=x, window_size=width, stride=stride)
            for width, stride in ((16, 8), (10, 13), (50, 1), (51, 7))
        ],
        floats(50, 2),
    ),
    case(mfcc, floats(500, 2), i32(8000)),
    case(lambda x: mfcc(x, 8000), floats(300, 1) * 0),
    case(
        lambda x: mfcc(
            x,
            16000,
            lower_frequency_limit=125,
            upper_frequency_limit=7500,
            filterbank_channel_count=12,
            dct_coefficient_count=10,
        ),
        floats(400, 1),
    ),
    case(lambda x: parts([tf.signal.rfft(x, [n]) for n in (12, 9, 16)]), floats(2, 3, 12)),
    case(lambda x: [tf.signal.irfft(complex_of(x), [n]) for n in (12, 13, 8, 16)], floats(2, 7)),
    case(
        lambda x: parts([tf.signal.fft(complex_of(x)), tf.signal.ifft(complex_of(x))]), floats(2, 6)
    ),
    case(lambda x: [tf.abs(complex_of(x)), tf.math.angle(complex_of(x))], floats(3, 4)),
    case(
        lambda x: parts(tf.complex(x, 1.0) * tf.math.conj(complex_of(x)) / (2 + 1j)), floats(3, 4)
    ),
    case(lambda x: parts([tf.exp(complex_of(x)) + 1j, tf.square(complex_of(x)) - 2]), floats(3, 4)),
    case(lambda x: parts(rearranged(complex_of(x))), floats(3, 4)),
    case(lambda x: tf.cast(complex_of(x), tf.float32), floats(3, 4)),
    case(spectrogram_and_back, floats(2, 64)),
]

LONG_SIGNALS = [
    case(lambda x: parts(tf.signal.rfft(x / 64, [2048])), floats(2, 2000)),
    case(lambda x: tf.signal.irfft(complex_of(x)), floats(2, 1025)),
    case(
        lambda x: parts([tf.signal.fft(complex_of(x / 64)), tf.signal.ifft(complex_of(x))]),
        floats(2048),
    ),
]

GROUPS = {
    "arithmetic": ARITHMETIC,
    "logic": LOGIC,
    "matrices": MATRICES,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "indexing": INDEXING,
    "opset_18": OPSET_18,
    "network": NETWORK,
    "convolutions": CONVOLUTIONS,
    "signals": SIGNALS,
    "long_signals": LONG_SIGNALS,
}

# Each draws many numbers. They are compared with TensorFlow's by their distribution.
RANDOM = [
    lambda n: tf.random.uniform([n], -1, 3),
    lambda n: tf.random.uniform([n], -2, 5, tf.int32),
    lambda n: tf.random.normal([n], 1, 2),
    lambda n: tf.random.truncated_normal([n]),
    lambda n: tf.random.stateless_normal([n], tf.random.uniform([2], 0, 99, tf.int32)),
    lambda n: tf.random.stateless_uniform(
        [n], tf.random.uniform([2], 0, 99, tf.int32), 2, 6, tf.int32
    ),
    lambda n: tf.random.categorical([[0.0, 1.0, -1.0, 0.5]], n)[0],
]
