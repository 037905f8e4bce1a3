"""What Micro has no kernel for is written in what the Micro of March 2025 has."""

import numpy as np
import pytest
import tf_keras
from onnx import TensorProto

from keras_reader.harness import predict, randomize, save
from support import Graph, assert_close, evaluate, random_feeds
from support.litert import convert_to_tflite, expect_tflite_refusal
from tflite_writer.layers import cases_of, onnx_layer
from tflite_writer.onnx_cases import Case

MICRO = ("--target", "tflite-micro")
F32 = TensorProto.FLOAT
LATER_OPERATORS = {"DYNAMIC_UPDATE_SLICE", "REDUCE_MIN", "REVERSE_V2"}
RNG = np.random.default_rng(0)


def narrowed(arrays):
    return [array.astype(np.int32) if array.dtype == np.int64 else array for array in arrays]


def check(build, *inputs, **tolerance):
    """Against ONNX Runtime, in Micro and in LiteRT."""
    case = Case(build, [x.shape for x in inputs], dtypes=[x.dtype for x in inputs])
    model = case.model()
    result = convert_to_tflite(model, *MICRO)
    assert not LATER_OPERATORS & set(result.ops)
    run = narrowed(inputs), narrowed(evaluate(model, {f"x{i}": x for i, x in enumerate(inputs)}))
    result.check_on_micro(run, **tolerance)
    result.check(run, **tolerance)
    return result


def floats(*sizes):
    return RNG.standard_normal(sizes).astype(np.float32)


def test_arc_tangent():
    sizes = np.concatenate([[0, 1, np.inf], np.logspace(-30, 30, 61), np.linspace(0.1, 4, 200)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    check(lambda g, x: [g.Atan(x)], x, atol=0, rtol=5e-7)


def test_powers():
    def build(g, x):
        size = g.Abs(x)
        powers = [g.Pow(size, each) for each in (0.3, 1.5, -2.5, -0.7)]
        return [*powers, g.Pow(x, 11.0), g.Pow(x, -3.0), g.Pow(np.float32(10), x)]

    check(build, floats(3, 7))
    check(lambda g, x: [g.Pow(x, 0.3)], np.float32([0, 1, 1e-20, 1e20]))


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax", "ReduceProd"])
@pytest.mark.parametrize("sizes", [(3, 2, 5), (2, 3, 1, 2, 2, 3, 2)])
def test_reductions(op, sizes):
    every = list(range(len(sizes)))
    axes = [every, every[::2], every[1:2], every[-1:]]
    x = 1 + floats(*sizes) / 8
    check(lambda g, x: [g.op(op, x, each, keepdims=k) for each in axes for k in (0, 1)], x)


MANY_AXES = {
    "unary": lambda g, x: g.Tanh(g.clip(x, -0.5, 0.7)),
    "select": lambda g, x: g.Where(g.Less(x, g.random(3, 1, 2)), x, g.random(4, 1)),
    "alternating": lambda g, x: g.Max(x, g.random(*[2, 1, 2, 1, 3, 1, 2][-x.rank :])),
    "flip": lambda g, x: g.flip(x, 1),
    "softmax": lambda g, x: g.Softmax(x),
    "running sum": lambda g, x: g.CumSum(x, np.int64(1)),
    "position": lambda g, x: g.ArgMax(x, axis=1, keepdims=0),
    "expand": lambda g, x: g.Expand(x, [2] + [1] * x.rank),
    "tile": lambda g, x: g.Tile(x, [2] + [1] * (x.rank - 2) + [3]),
    "lookup": lambda g, x: g.GatherND(x, [[1, -1, 0, 1, 1, 0, 1][: x.rank], [0] * x.rank]),
    "dense": lambda g, x: g.MatMul(x, g.random(2, 3)),
    "product": lambda g, x: g.MatMul(x, g.slice(x, 0, 2, x.rank - 2)),
}


@pytest.mark.parametrize("rank", [5, 6, 7])
def test_many_axes(rank):
    def build(g, x):
        x.rank = rank
        return [each(g, x) for each in MANY_AXES.values()]

    check(build, floats(*[2, 2, 2, 2, 3, 4, 2][-rank:]))


def test_int32_is_exact_over_its_whole_range():
    def build(g, x, y, rows):
        moved = [g.Transpose(x), g.Gather(x, rows), g.Gather(x, g.Gather(rows, np.int64(1)))]
        moved += [g.Pad(x, [1, 0, 0, 2], mode="reflect"), g.Where(g.Less(y, np.int32(0)), x, y)]
        extremes = [g.op(op, x, [1]) for op in ("ReduceMax", "ReduceMin")]
        extremes += [g.op(op, x, axis=1) for op in ("ArgMax", "ArgMin")]
        eighth = x / np.int32(8)
        sums = [g.CumSum(eighth, np.int64(1)), eighth - y, g.Abs(eighth), g.Neg(eighth)]
        return [*moved, *extremes, *sums, g.Mod(x, y), g.Mod(x, np.int32(7))]

    x = RNG.integers(-(2**31), 2**31, (4, 5), dtype=np.int32)
    x[0] = [2**31 - 2, 2**31 - 1, 2**31 - 3, -(2**31) + 1, -(2**31)]
    y = np.int32([[3, -5, 1000003, -77777, 2]])
    check(build, x, y, np.int32([3, -2, 0]), atol=0, rtol=0)


def test_long_sums_of_integers_are_exact():
    x = RNG.integers(0, 2**21, (2, 1000), dtype=np.int32)
    result = convert_to_tflite(
        Case(lambda g, x: [g.ReduceSum(x, [1], keepdims=0)], [x.shape], dtypes=[x.dtype]).model(),
        *MICRO,
    )
    result.check_on_micro(([x], [x.sum(1, dtype=np.int32)]), atol=0, rtol=0)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("places", [[[1, 1], [1, 2]], [[-1, 0]], [[i % 3, i] for i in range(9)]])
@pytest.mark.parametrize("is_fed", [False, True], ids=["constant", "fed"])
def test_scatter(places, reduction, is_fed):
    places = np.int64(places + places[:1] * (reduction == "add"))

    def build(g, x, updates, fed):
        return [g.ScatterND(x, fed if is_fed else places, updates, reduction=reduction)]

    result = check(build, floats(3, 9, 2), floats(len(places), 2), places)
    assert is_fed or "EQUAL" not in result.ops


@pytest.mark.parametrize("time_axis", [0, 1])
def test_rows_are_reversed_by_their_lengths(time_axis):
    def build(g, x, lengths):
        return [g.ReverseSequence(x, lengths, time_axis=time_axis, batch_axis=1 - time_axis)]

    check(build, np.moveaxis(floats(5, 3, 2), 0, time_axis), np.int64([5, 1, 3]))


@pytest.mark.parametrize(
    "window",
    [
        {},
        {"pads": [2, 0, 1, 0, 1, 1], "strides": [2, 1, 2]},
        {"pads": [2, 0, 1, 2, 1, 1], "dilations": [2, 1, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2, 1]},
    ],
)
def test_convolution_along_three_axes(window):
    def build(g, x):
        return [g.Conv(x, g.random(4, 2, 3, 2, 3), g.random(4), **window)]

    assert check(build, floats(2, 2, 6, 5, 4)).ops["CONV_2D"] == 1


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_sequences_need_no_later_operator(kind):
    model = onnx_layer(kind, batch=2, steps=5, direction="bidirectional")
    result = convert_to_tflite(model, *MICRO)
    assert not LATER_OPERATORS & set(result.ops)
    result.check_on_micro(*cases_of(model, lengths=[5]))


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_masks_of_a_saved_model(library, tmp_path):
    keras = tf_keras if library == "tf_keras" else pytest.importorskip("keras")
    L = keras.layers
    tokens = keras.Input((6,), dtype="int32", name="tokens")
    x = L.Bidirectional(L.LSTM(3, return_sequences=True))(L.Embedding(9, 4, mask_zero=True)(tokens))
    x = L.GlobalAveragePooling1D()(L.GRU(3, return_sequences=True)(L.Masking()(x)))
    model = randomize(keras.Model(tokens, x))
    if library == "keras":
        model.export(tmp_path / "saved", verbose=False)
    path = tmp_path / "saved" if library == "keras" else save(model, tmp_path, "savedmodel")
    inputs = [np.int32([[3, 0, 8, 1, 0, 0], [0, 0, 2, 5, 7, 4]])]
    result = convert_to_tflite(path, *MICRO, "--shape", "tokens=2,6")
    result.check_on_micro((inputs, predict(model, inputs)))


def test_ports_of_int64_are_narrowed_and_named():
    def build(g, ids, x):
        return [g.ArgMax(g.Gather(g.random(9, 4), ids) + x, axis=-1), g.Min(ids, 2**62) + 1]

    result = check(build, np.int64([[8, 0, -2]]), floats(4))
    assert [(each["code"], each["node"]) for each in result.report["warnings"]] == [
        ("narrowed", name) for name in ("x0", "y0", "y1")
    ]
    ports = result.report["inputs"] + result.report["outputs"]
    assert [port["dtype"] for port in ports] == ["i32", "f32", "i32", "i32"]


def test_a_limit_on_what_may_be_fed_is_stated_and_holds():
    result = check(lambda g, x: [g.Mod(x * 1000, 977)], np.int64([2**21 - 1, 1 - 2**21]))
    assert f"a magnitude below {2**21}" in result.stderr


def test_integers_stay_exact_in_an_integer_model(tmp_path):
    def build(g, ids):
        return [g.Tanh(g.Gather(g.random(3000, 4), g.Transpose(ids))), g.ReduceMax(ids, [1])]

    samples = RNG.integers(3000, size=(8, 3, 5))
    np.savez(tmp_path / "samples.npz", x0=samples)
    model = Case(build, [[3, 5]], dtypes=[np.int64]).model()
    options = ("--quantize", "int8", "--calibration", tmp_path / "samples.npz")
    wanted = narrowed(evaluate(model, {"x0": samples[0]}))
    result = convert_to_tflite(model, *MICRO, *options)
    result.check_on_micro((narrowed(samples[:1]), wanted), atol=0.03, rtol=0)


def rolling_hash(g, ids):
    return g.scan(lambda state, each: [state * 31 + each], [np.int64(0)], [ids])


@pytest.mark.parametrize(
    "build",
    [
        lambda g, ids: [g.Mod(ids * 2654435761, 97)],
        lambda g, ids: [g.Cast(ids * ids * ids, to=F32)],
        lambda g, ids: [g.Gather(np.int64([1, 2**40]), ids)],
        rolling_hash,
    ],
)
def test_arithmetic_that_needs_64_bits_is_refused(build):
    model = Case(build, [[12]], dtypes=[np.int64]).model()
    assert "may not fit int32" in expect_tflite_refusal(model, "unsupported-feature", *MICRO)


def test_a_stream_divides_by_its_count_of_steps():
    from tflite_micro import runtime

    g = Graph()
    x = g.input("x", [1, 3, "T"])
    total = g.reduce("ReduceSum", g.Conv(x, g.random(4, 3, 2), pads=[1, 0]), 2)
    g.output("mean", total / g.Cast(g.size(x, 2), to=F32), [1, 4])
    result = convert_to_tflite(g.model(), *MICRO, "--stream", "--shape", "x=1,3,1")
    assert result.warnings == []
    interpreter = runtime.Interpreter.from_bytes(result.content, arena_size=result.arena)
    ports = result.interpreter().get_input_details()[1:]
    states = [np.zeros(port["shape"], port["dtype"]) for port in ports]
    steps = random_feeds(g.model(), T=5)["x"]
    for count in range(1, 6):
        for index, value in enumerate([steps[..., count - 1 : count].copy(), *states]):
            interpreter.set_input(value, index)
        interpreter.invoke()
        mean, *states = (np.array(interpreter.get_output(i)) for i in range(1 + len(states)))
        assert_close([mean], evaluate(g.model(), {"x": steps[..., :count]}))


@pytest.mark.parametrize("options", [(), MICRO])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_pool_longer_than_its_input_is_refused(op, options):
    model = Case(lambda g, x: [g.op(op, x, kernel_shape=[5], strides=[5])], [[1, 2, 3]]).model()
    assert "longer than its input" in expect_tflite_refusal(model, "unsupported-operator", *options)
