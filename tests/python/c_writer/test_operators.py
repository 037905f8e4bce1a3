"""What the TFLite writer covers computes in C what it does in the source's framework."""

import numpy as np
import pytest

from c_writer.harness import calls_of, long
from support.c import CResult, expect_c_refusal
from tflite_writer.onnx_cases import CASES as SHARED
from tflite_writer.onnx_cases import F32, I64, LINE, SIZES, Case, convolve, indices


def indexing(g, x, y, v):
    places = indices(g, y, 4)
    backwards = g.Range(g.size(v, 0) - 1, -1, -2)
    lengths = g.Mod(g.Cast(g.Abs(g.reduce("ReduceSum", y, 1, 2)) * 100.0, to=I64), 5)
    start = g.slice(g.Reshape(places, [-1]), 0, 1, 0)
    return [
        g.GatherElements(x, places, axis=1),
        g.ScatterElements(x, g.slice(places, 0, 1, 1), g.slice(y, 0, 1, 1), axis=1),
        *(g.ScatterElements(x, places, y, axis=1, reduction=r) for r in ("add", "mul", "min")),
        g.ScatterElements(v, backwards, g.Cast(backwards, to=F32)),
        g.GatherND(x, g.unsqueeze(places, 3), batch_dims=1),
        g.Gather(x, [[0, 1], [2, 3]], axis=1),
        g.Gather(x, [-1, -3], axis=1),
        g.Gather(x, [3, 0, 1], axis=1),
        g.OneHot(places, 4, [0.5, 2.0]),
        g.Trilu(x, -1),
        g.ReverseSequence(x, lengths, batch_axis=0, time_axis=1),
        g.Slice(x, [-2], [-100], [2], [-3]),
        g.Tile(g.Transpose(x), [2, 1, 3]),
        # Their sizes depend on the data, but the outputs' do not.
        g.reduce("ReduceSum", g.Slice(x, start, [100], [2]), 2),
        g.reduce("ReduceSum", g.Slice(x, start, [-100], [2], [-2]), 2),
    ]


def control_flow(g, x):
    first = g.Gather(x, 0)

    def swap(a, b, count, row):
        return [b, g.flip(a, 0) + row, count + 1, a * b]

    def until_large(_, __, y):
        return [g.Less(g.ReduceMax(y, keepdims=0), 20.0), y * 1.5 + 1.0]

    def prefix_sums(t, going, total):
        prefix = g.Slice(x, [0], g.unsqueeze(t + 1, 0), [2])
        return [going, total + g.reduce("ReduceMax", prefix, 2), total]

    def fill(t, going, rows):
        row = g.unsqueeze(first * g.Cast(t, to=F32), 0)
        return [going, g.ScatterND(rows, g.Reshape(t, [1, 1]), row)]

    is_positive = g.Greater(g.ReduceSum(x, keepdims=0), 0.0)
    [part] = g.branch(is_positive, lambda: [g.slice(x, 0, 1, 1)], lambda: [g.Exp(x)])
    is_long = g.Greater(g.size(x, 2), 10)
    return [
        *g.scan(swap, [first, -first, 0], [x]),
        *g.loop(until_large, None, True, [first]),
        *g.loop(prefix_sums, g.size(x, 2), None, [g.reduce("ReduceSum", x, 2)]),
        *g.loop(fill, g.size(x, 0), None, [x]),
        g.reduce("ReduceSum", part, 1),
        *g.branch(is_long, lambda: [g.slice(x, 0, 10, 2)], lambda: [g.Concat(x, x, axis=2)]),
    ]


def convolutional_scan(g, frames):
    def step(h, x):
        h = g.Tanh(convolve(g, g.Concat(x, h, axis=1), 2, 8))
        return [h, g.Relu(h)]

    return g.scan(step, [g.Gather(frames, 0)], [frames])


def tiles(g, x, y):
    """Each shape of a tile, and a last panel that is not whole."""
    return [
        *(g.Tanh(x @ g.random(19, n, scale=0.2) + g.random(n)) for n in (1, 3, 16, 37, 229)),
        g.MatMul(x, g.Transpose(x)),
        g.MatMul(y, g.Transpose(y, perm=[0, 2, 1])),
    ]


def fourier(g, x):
    def part(length, parts):
        return g.Reshape(g.slice(x, 0, length * parts, 1), [0, length, parts])

    def matrix(wave):
        return wave(2 * np.pi * np.outer(np.arange(128), np.arange(65)) / 128).astype(np.float32)

    half = g.DFT(part(128, 1), None, 1, onesided=1)
    results = [
        half,
        g.DFT(half, None, 1, onesided=1, inverse=1),
        g.DFT(part(200, 1), 210, 1, onesided=1),
        g.DFT(part(75, 1), None, 1, onesided=1),
        g.DFT(part(96, 2), None, 1, inverse=1),
        g.DFT(part(67, 2), None, 1),
        *(g.slice(x, 0, 128, 1) @ matrix(wave) for wave in (np.cos, np.sin)),
    ]
    return [result / 16.0 for result in results]


def fourier_in_numpy(x):
    """ONNX Runtime loses digits at a length that is no power of two."""

    def pairs(z):
        return np.stack([z.real, z.imag], -1)

    x, fft = x.astype(np.float64), np.fft
    z, half = x[:, ::2] + 1j * x[:, 1::2], fft.rfft(x[:, :128])
    spectra = (
        fft.rfft(x[:, :200], 210),
        fft.rfft(x[:, :75]),
        fft.ifft(z[:, :96]),
        fft.fft(z[:, :67]),
    )
    results = [pairs(half), x[:, :128, None], *map(pairs, spectra), half.real, -half.imag]
    return [(result / 16).astype(np.float32) for result in results]


def calls_for(name, model, sizes):
    calls = calls_of(model, *sizes)
    return [(x, fourier_in_numpy(*x)) for x, _ in calls] if name == "fourier" else calls


OWN = {
    "indexing": Case(indexing, (LINE, ["N", 2, "T"], ["T"])),
    "control_flow": Case(control_flow, (LINE,)),
    "recurrent_convolution": Case(convolutional_scan, (["N", 2, 4, "T", "W"],)),
    "tiles": Case(tiles, (["T", 19], ["N", "W", "T"])),
    "fourier": Case(fourier, (["N", 256],)),
}
CASES = SHARED | OWN
OF_THE_DATA = ("sequences", "state_that_starts_empty")
QUICK = (
    *OWN,
    "activations",
    "arithmetic",
    "reductions",
    "padding",
    "network_1d",
    "conv_transpose_1d",
)


def mode(name, sizes):
    is_quick = sizes == "open" and name in QUICK
    return pytest.param(name, sizes, marks=() if is_quick else long)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        mode(name, sizes)
        for name in CASES
        for sizes in ("open", "fixed")
        # A scale that is no whole number needs a fixed size.
        if name not in OF_THE_DATA and (name, sizes) != ("resize", "open")
    ],
)
def test_onnx(name, sizes):
    model = CASES[name].model(None if sizes == "open" else SIZES[0])
    calls = calls_for(name, model, SIZES if sizes == "open" else SIZES[:1])
    result = CResult(model).check(*calls, atol=CASES[name].atol)
    assert ("cf_fourier_pass" in result.text) == (name == "fourier")


@pytest.mark.parametrize("name", OF_THE_DATA)
def test_a_list_that_grows_until_the_data_ends_it_is_refused(name):
    assert "Loop_" in expect_c_refusal(CASES[name].model(), "unsupported-feature")


def test_a_size_that_depends_on_the_data_is_refused_by_name():
    model = Case(lambda g, x: [g.NonZero(x, name="culprit")], ([3],)).model()
    message = expect_c_refusal(model, "unsupported-feature")
    assert "culprit" in message
    assert "depends on the data" in message


def test_an_operator_without_a_kernel_is_refused_by_name():
    model = Case(lambda g, x: [g.Det(x, name="culprit")], ([3, 3],)).model()
    assert "culprit" in expect_c_refusal(model, "unsupported-operator")


def test_random_numbers_have_the_parameters_asked_for():
    def build(g, x):
        return [
            g.RandomNormalLike(x, mean=1.0, scale=2.0),
            g.RandomUniformLike(x, low=-1.0, high=3.0),
        ]

    x = np.zeros(40_000, np.float32)
    runs = CResult(Case(build, (["N"],)).model()).run([([x], [x, x])] * 2)
    (_, (normal, uniform)), (_, (later, _)) = runs
    # Each bound is at least six standard errors.
    assert (normal.mean(), normal.std()) == pytest.approx((1, 2), abs=0.06)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 1, 3), abs=0.04)
    assert abs(np.corrcoef(normal, later)[0, 1]) < 0.03
