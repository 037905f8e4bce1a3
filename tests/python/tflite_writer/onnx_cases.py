"""ONNX operators that have no builtin, or one with other options. ONNX Runtime is the oracle."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from support import Graph

F32, I64 = TensorProto.FLOAT, TensorProto.INT64
# Symbolic sizes, and the two sets of values that they are run with.
SIZES = [{"N": 2, "T": 9, "W": 8}, {"N": 3, "T": 12, "W": 7}]
LINE, IMAGE, VOLUME = ["N", 4, "T"], ["N", 4, "T", "W"], ["N", 4, "T", "W", 6]
SPATIAL = {1: LINE, 2: IMAGE, 3: VOLUME}


@dataclass
class Case:
    """`build(g, *inputs)` gives a list of values. The inputs are standard normal floats."""

    build: Callable
    shapes: tuple
    opset: int = 21
    atol: float = 1e-5
    dtypes: tuple = ()  # Of the inputs, if they are not all floats.

    def model(self, sizes=None):
        """With `sizes`, no size is symbolic."""
        g = Graph(self.opset)
        shapes = [[(sizes or {}).get(size, size) for size in shape] for shape in self.shapes]
        types = zip(shapes, self.dtypes or [np.float32] * len(shapes), strict=True)
        results = self.build(g, *(g.input(f"x{i}", *each) for i, each in enumerate(types)))
        model = g.model()
        for i, result in enumerate(results):
            model.graph.node.append(helper.make_node("Identity", [result.name], [f"y{i}"]))
            model.graph.output.append(ValueInfoProto(name=f"y{i}"))
        return model


CASES = {}


def case(*shapes, name=None, **options):
    def register(build):
        CASES[name or build.__name__] = Case(build, shapes, **options)

    return register


def indices(g, x, count):
    """Integers from -count to count - 1."""
    return g.Mod(g.Cast(g.Abs(x) * 1000.0, to=I64), 2 * count) - count


@case(LINE)
def activations(g, x):
    x = x * 6.0
    plain = "Celu Elu Erf Gelu HardSigmoid HardSwish Mish Selu Softplus Softsign ThresholdedRelu"
    return [
        *(g.op(op, x) for op in plain.split()),
        *(g.op(op, x, alpha=0.7) for op in ("Celu", "Elu", "LeakyRelu", "Selu", "ThresholdedRelu")),
        g.HardSigmoid(x, alpha=0.3, beta=0.4),
        g.Shrink(x, lambd=1.5, bias=0.5),
        g.PRelu(x, g.random(4, 1)),
        g.Softplus(x * 100.0),
    ]


@case(LINE, atol=0)
def small_results_keep_their_digits(g, x):
    small = [g.op(op, x * s) for op in ("Sinh", "Asinh", "Atanh", "Asin") for s in (1e-6, 0.1)]
    return [*small, g.Erf(x * 1e-5), g.Softplus(x - 20.0), g.Asinh(x * 1e30)]


@case(LINE, ["T"])
def arithmetic(g, x, y):
    inside, odd = g.Tanh(x), g.Log(g.Round(x))
    whole = g.Cast(x * 9.0, to=I64)
    signed = g.Where(g.Less(y, 0.0), -odd, odd)
    return [
        *(g.op(op, inside * 0.99) for op in ("Acos", "Asin", "Atanh", "Tan")),
        *(g.op(op, x) for op in ("Asinh", "Atan", "Cosh", "Sinh", "Reciprocal", "Sum", "Max")),
        *(g.op(op, x, y, inside) for op in ("Sum", "Max", "Min")),
        g.Mean(x, inside, x),
        g.Acosh(g.Abs(x) + 1.0),
        g.Mod(x, y, fmod=1),
        g.Mod(whole, -4, fmod=1),
        g.IsNaN(odd),
        *(g.IsInf(signed, detect_negative=n, detect_positive=p) for n in (0, 1) for p in (0, 1)),
        g.Xor(g.Less(x, 0.0), g.Less(y, 0.0)),
        g.Clip(x, g.ReduceMean(y, keepdims=0), 2.0),
        g.CastLike(whole, x),
        g.Size(x),
        *g.Dropout(x, outputs=2),
    ]


@case(LINE, ["T"])
def long_division(g, x, y):
    def whole(real, scale):
        return g.Cast(real * scale, to=I64) + g.Cast(real * 999.0, to=I64)

    divisors = [whole(y, scale) * 2 + 1 for scale in (0.0, 1e9, 1e17)]
    return [g.Div(whole(x, s), d) for s in (0.0, 1e12, 1e18) for d in (*divisors, 1, -3)]


@case(["N", 4], [4, "N"], [4], LINE)
def products(g, a, b, v, x):
    return [
        g.Gemm(a, g.random(5, 4), g.random(5), transB=1, alpha=0.5, beta=2.0),
        g.Gemm(b, g.random(4, 5), g.random(1, 5), transA=1),
        g.Gemm(a, b),
        g.Relu((a @ g.random(4, 3) + g.random(3)) * g.random(3) - g.random(1, 3)),
        *(a @ v, v @ b, v @ v, v @ x, g.random(3, 4) @ v, g.random(3, 4) @ x, a @ g.random(4)),
    ]


@case(LINE, ["N", "T", 3], [4, 4])
def einsum(g, x, y, square):
    return [
        g.Einsum(x, y, equation="nct,ntd->ndc"),
        g.Einsum(x, y, equation="nct,ntd->cd"),
        g.Einsum(x, y, equation="nct,msd->cd"),
        g.Einsum(x, x, equation="...t,...t->..."),
        g.Einsum(x, g.random(2, 4, 5), equation="nct,hcd->nhtd"),
        g.Einsum(g.random(4), x, y, equation="c,nct,ntd->dn"),
        g.Einsum(x, equation="nct->tn"),
        g.Einsum(square, equation="ii->i"),
        g.Einsum(x, g.random(1, 2), equation="nct,cd->ntd"),
    ]


@case(LINE)
def reductions(g, x):
    ops = ["ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceSumSquare", "ReduceMax"]
    ties = g.Round(x)
    return [
        *(g.op(op, x, a, keepdims=k) for op in ops for a in ([1], [0, -1], None) for k in (0, 1)),
        g.ReduceLogSum(g.Abs(x), [2]),
        *(g.GlobalLpPool(x, p=p) for p in (2, 3)),
        g.ReduceLogSumExp(x * 200.0, [1]),
        *(g.op(op, ties, axis=1, select_last_index=1) for op in ("ArgMax", "ArgMin")),
        *(g.op(op, x, axis=a) for op in ("Softmax", "LogSoftmax", "Hardmax") for a in (0, 1, 2)),
        *(y for a in (1, 2) for m in (0, 1) for y in g.TopK(x, [3], axis=a, largest=m, outputs=2)),
    ]


@case(["N", 4, "T", 3], opset=23)
def normalizations(g, x):
    variance = g.Abs(g.random(4)) + 0.5
    return [
        g.BatchNormalization(x, g.random(4), g.random(4), g.random(4), variance),
        g.InstanceNormalization(x, g.random(4), g.random(4), epsilon=0.1),
        g.GroupNormalization(x, g.random(4), g.random(4), num_groups=2),
        g.LayerNormalization(x, g.random(3), g.random(3)),
        g.RMSNormalization(x, g.random(3)),
        g.MeanVarianceNormalization(x),
        *(g.LpNormalization(g.Relu(x), p=p) for p in (1, 2)),
        g.LRN(x, size=3, alpha=0.5, beta=0.6, bias=2.0),
    ]


@case(LINE, ["N", 2, "T"], ["T"])
def indexing(g, x, y, v):
    backwards = g.Range(g.size(v, 0) - 1, -1, -2)
    places = indices(g, y, 4)
    first = g.slice(places, 0, 1, 1)
    return [
        g.GatherElements(x, places, axis=1),
        g.GatherElements(v, indices(g, v, 4)),
        g.ScatterElements(x, first, g.slice(y, 0, 1, 1), axis=1),
        g.ScatterElements(x, places, y, axis=1, reduction="add"),
        g.ScatterElements(v, backwards, g.Cast(backwards, to=F32)),
        g.GatherND(x, g.unsqueeze(places, 3), batch_dims=1),
        *(g.OneHot(places, 4, [0.5, 2.0], axis=axis) for axis in (-1, 1)),
        g.Compress(x, g.Less(v, 0.0), axis=2),
        g.Compress(x, g.Less(v, 0.0)),
        *(g.Trilu(x, k, upper=upper) for k in (None, -1, 2) for upper in (0, 1)),
        g.EyeLike(g.Gather(x, 0), k=1),
    ]


@case(LINE)
def padding(g, x):
    computed = g.Concat([0, 0, 2, 0, 0], g.unsqueeze(10 - g.size(x, 2), 0), axis=0)
    modes = ("constant", "reflect", "edge", "wrap")
    return [
        *(g.Pad(x, [0, 1, 2, 0, 3, 0], mode=mode) for mode in modes),
        *(g.Pad(x, [0, -1, 2, 0, 1, -3], mode=mode) for mode in ("constant", "edge")),
        g.Pad(x, [1, 2], 1.5, [-1]),
        g.Pad(x, computed),
    ]


@case(["N", 16, 1], ["N", "T", 6, 2], ["N", 40], atol=1e-4)
def signals(g, real, both, audio):
    audio = g.unsqueeze(audio, 2)
    return [
        *(g.DFT(real, n, 1, onesided=o) for n in (None, 8, 12, 32) for o in (0, 1)),
        *(g.DFT(both, inverse=inverse) for inverse in (0, 1)),
        g.DFT(both, 10, 1),
        g.STFT(audio, 4, g.HannWindow(16)),
        g.STFT(audio, 5, g.HammingWindow(10, periodic=0), onesided=0),
        g.STFT(audio, 3, g.BlackmanWindow(12)),
        g.STFT(audio, 7, None, 8),
    ]


@case(LINE)
def quantized(g, x):
    scales, zeros = [0.02, 0.01, 0.05, 0.1], np.int8([0, 3, -9, 1])
    weights = np.arange(-6, 6, dtype=np.int8).reshape(4, 3) * 9
    rows = g.Transpose(x, perm=[0, 2, 1])
    small, scale, zero = g.DynamicQuantizeLinear(rows, outputs=3)
    return [
        g.DequantizeLinear(g.QuantizeLinear(x, scales, zeros), scales, zeros),
        g.QuantizeLinear(x, 0.01, np.uint8(100)),
        rows @ g.DequantizeLinear(weights, 0.1, np.int8(2)),
        g.Cast(g.MatMulInteger(small, weights, zero), to=F32) * scale,
    ]


def windows(rank):
    """Attributes of a convolution or a pool."""
    for kernel, stride, pads in [
        *((3, 1, pads) for pads in ((0, 0), (1, 1), (2, 0))),
        *((3, 2, pads) for pads in ((1, 1), (0, 1))),
        (2, 3, (1, 0)),
    ]:
        sides = [pads[0]] * rank + [pads[1]] * rank
        yield {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": sides}
    for mode, stride in product(("SAME_UPPER", "SAME_LOWER"), (1, 2)):
        yield {"kernel_shape": [4, 3, 2][:rank], "strides": [stride] * rank, "auto_pad": mode}
    yield {"kernel_shape": [2] * rank, "dilations": [3, 1, 2][:rank], "pads": [1] * 2 * rank}


for rank, shape in SPATIAL.items():

    @case(shape, name=f"conv_{rank}d")
    def _(g, x, rank=rank):
        return [
            g.Conv(x, g.random(8, 4 // groups, *w["kernel_shape"]), g.random(8), group=groups, **w)
            for w in windows(rank)
            for groups in (1, 2, 4)
        ]

    @case(shape, name=f"conv_transpose_{rank}d")
    def _(g, x, rank=rank):
        longer = {"kernel_shape": [3] * rank, "strides": [2] * rank, "output_padding": [1] * rank}
        return [
            g.ConvTranspose(x, g.random(4, 6 // n, *w["kernel_shape"]), g.random(6), group=n, **w)
            for w in [*windows(rank), longer, longer | {"pads": [1] * 2 * rank}]
            for n in (1, 2)
        ]

    @case(shape, name=f"pool_{rank}d", opset=22)
    def _(g, x, rank=rank):
        results = [g.GlobalAveragePool(x), g.GlobalMaxPool(x)]
        for w in windows(rank):
            results.append(g.LpPool(x, **w))
            for ceil in (0, 1) if "pads" in w else (0,):
                results.append(g.MaxPool(x, ceil_mode=ceil, **w))
                results += [
                    g.AveragePool(x, ceil_mode=ceil, count_include_pad=c, **w) for c in (0, 1)
                ]
        return results


@case(IMAGE, LINE)
def resize(g, x, line):
    results = []
    for grid in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"):
        for mode in ("nearest", "linear", "cubic"):
            how = {"mode": mode, "coordinate_transformation_mode": grid}
            results.append(g.Resize(x, None, [1.0, 1.0, 2.0, 3.0], **how))
            results.append(g.Resize(x, None, [1.0, 1.0, 0.7, 1.3], **how))
            results.append(g.Resize(x, None, None, [5, 11], axes=[2, 3], **how))
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return [
        *results,
        g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="cubic", exclude_outside=1),
        *(g.Resize(line, None, [1.0, 1.0, 3.0], **how) for how in (floor, {"mode": "linear"})),
    ]


@case(["N", 8, "T", 6])
def blocks(g, x):
    spread = [g.DepthToSpace(x, blocksize=2, mode=mode) for mode in ("DCR", "CRD")]
    return [*spread, g.SpaceToDepth(spread[0], blocksize=2)]


@case(LINE, atol=5e-3)
def half_precision(g, x):
    half = g.Cast(x, to=TensorProto.FLOAT16)
    y = g.Tanh(g.Conv(half, np.full((3, 4, 2), 0.25, np.float16)) + np.float16(0.5))
    return [y, g.Cast(y, to=F32)]


@case(LINE, opset=17)
def spelled_out_gelu(g, x):
    return [x * (g.Erf(x / 2**0.5) + 1.0) * 0.5]


@case(["N", 4, 5, 6])
def classifier(g, x):
    return [g.Gemm(g.Flatten(g.Relu(convolve(g, x, 2))), g.random(3, 120), g.random(3), transB=1)]


@case(LINE)
def missing_on_micro(g, x):
    powers = [g.Pow(g.Abs(x) + 0.1, p) for p in (0.5, -0.5, 1.5, 3.0, -2.0)]
    gelus = [g.Gelu(x, approximate=how) for how in ("none", "tanh")]
    spectrum = g.DFT(g.unsqueeze(x, 3), 16, 2, onesided=1)
    return [*powers, *gelus, spectrum, g.Sign(g.Round(x)), g.Tile(x, [1, 2, 3])]


def until_large(g, x, write, empty):
    """A loop whose exit depends on the data, and that calls `write` on a sequence."""

    def body(_, __, y, items):
        y = y * 1.7
        return [g.Less(g.ReduceMax(g.Abs(y), keepdims=0), 30.0), y, write(items, y)]

    return g.loop(body, 20, True, [x, empty])[1]


@case(["N", 4])
def sequences(g, x):
    appended = until_large(g, x, g.SequenceInsert, g.SequenceEmpty())
    prepended = until_large(g, x, lambda s, y: g.SequenceInsert(s, y, 0), g.SequenceConstruct(x))
    return [
        g.ConcatFromSequence(appended, axis=1, new_axis=1),
        g.ConcatFromSequence(g.SequenceErase(prepended, 1), axis=-1),
        g.ConcatFromSequence(g.SequenceErase(appended), axis=0),
        g.SequenceAt(appended, -2),
        g.SequenceLength(prepended),
    ]


@case(["N", 1])
def state_that_starts_empty(g, x):
    empty = g.ConstantOfShape(g.Concat(g.Shape(x, end=1), [0], axis=0))
    return [until_large(g, x, lambda tokens, y: g.Concat(tokens, y, axis=1), empty)]


def convolve(g, x, rank, inputs=4, outputs=4, kernel=3):
    weights = g.random(outputs, inputs, *[kernel] * rank, scale=0.2)
    return g.Conv(x, weights, pads=[kernel // 2] * 2 * rank)


def network(g, x, rank):
    """Convolutions with every kind of operator between them that a Transpose has to pass."""
    spatial = list(range(2, 2 + rank))
    statistics = [g.random(4), g.random(4), g.random(4), g.Abs(g.random(4)) + 0.5]
    x = g.Relu(g.BatchNormalization(convolve(g, x, rank), *statistics))
    x = g.Relu(x + convolve(g, x, rank))
    value, gate = g.split(convolve(g, x, rank, outputs=8), [4, 4], 1)
    x = g.Concat(value * g.Sigmoid(gate), x, axis=1)
    excited = g.Sigmoid(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.random(8, 8)))
    x = g.slice(x * g.unsqueeze(excited, *spatial), 1, 7, 1)
    x = g.InstanceNormalization(convolve(g, x, rank, inputs=6), g.random(4), g.random(4))
    x = g.Pad(g.Mish(g.PRelu(x, g.random(4, *[1] * rank))), [1, 2], None, [2], mode="reflect")
    x = g.GroupNormalization(convolve(g, x, rank), g.random(4), g.random(4), num_groups=2)
    x = g.MaxPool(g.Softmax(x, axis=1), kernel_shape=[2] * rank, strides=[2] * rank)
    x = g.Resize(g.flip(x, 2), None, [1.0, 1.0] + [2.0] * rank)
    return g.ConvTranspose(x, g.random(4, 3, *[3] * rank), strides=[2] * rank)


@case(["T", "N", 4, 5, "W"])
def recurrent_convolution(g, frames):
    def step(h, c, x):
        c = c * g.Sigmoid(convolve(g, h, 2)) + g.Tanh(convolve(g, g.Concat(x, h, axis=1), 2, 8))
        return [g.Tanh(c), c, g.Relu(c)]

    def until_done(_, __, y):
        y = g.Relu(convolve(g, y, 2)) + y + 1.0
        return [g.Less(g.ReduceMax(y, keepdims=0), 6.0), y, y]

    first = g.Gather(frames, 0)
    return [*g.scan(step, [first, -first], [frames]), *g.loop(until_done, 9, True, [first])]


for rank in (1, 2):
    case(SPATIAL[rank], name=f"network_{rank}d")(lambda g, x, rank=rank: [network(g, x, rank)])
