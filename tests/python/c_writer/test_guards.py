"""A call that the model cannot take is reported, and stays within its memory."""

import ctypes
import time

import numpy as np
import pytest

from c_writer.harness import call_of, calls_of
from support import Graph, assert_close, evaluate
from support.c import OPTIMIZED, CResult
from tflite_writer.layers import onnx_layer
from tflite_writer.onnx_cases import Case

BAD_SIZES, BAD_VALUE = 1, 2


def errors_of(result, calls, **options):
    return [error for error, _ in result.run(calls, **options)]


def load(result):
    result.compile(OPTIMIZED, "-shared", "-fPIC", result.path, "-o", "result.so", "-lm")
    return ctypes.CDLL(str(result.folder / "result.so"))


def test_sizes_above_those_of_init_or_that_do_not_fit():
    model = Case(lambda g, x, y: [g.Softmax(x + y)], (["N", 4], ["M", 4])).model()
    result = CResult(model)
    same, broadcast, larger = calls_of(model, {"N": 3, "M": 3}, {"N": 1, "M": 2}, {"N": 4, "M": 4})
    unfit = [same[0][0], broadcast[0][1]], same[1]
    calls = [same, larger, unfit, broadcast]
    assert errors_of(result, calls, largest=[3, 3]) == [0, BAD_SIZES, BAD_SIZES, 0]
    result.check(same, broadcast)

    library = load(result)
    library.result_memory_size.restype = ctypes.c_size_t
    for sizes in ((1 << 62, 1), (1, (1 << 64) - 1), (1 << 63, 0)):
        assert library.result_memory_size(*map(ctypes.c_size_t, sizes)) == 0


def test_indices_and_divisors_from_an_input():
    def build(g, x, i):
        column = g.unsqueeze(i, 1)
        return [
            g.Gather(x, i),
            g.ScatterND(x, column, g.Gather(x, [0, 1]), reduction="add"),
            12 / i,
        ]

    model = Case(build, ([5, 9], [2]), dtypes=(np.float32, np.int64)).model()
    x = np.ones((5, 9), np.float32)
    good = call_of(model, {"x0": x, "x1": np.array([-5, 4])})
    limits = np.iinfo(np.int64)
    bad = [([x, np.array([1, i])], good[1]) for i in (5, -6, limits.max, limits.min, 0)]
    result = CResult(model).check(good)
    assert errors_of(result, [*bad, good]) == [BAD_VALUE] * len(bad) + [0]


@pytest.fixture(scope="module")
def stream():
    g = Graph()
    frames = g.Conv(g.input("x", ["B", 2, "T"]), g.random(3, 2, 4), strides=[2], pads=[2, 0])
    weights = g.random(1, 15, 3), g.random(1, 15, 5), g.random(1, 30)
    y = g.GRU(g.Transpose(frames, perm=[2, 0, 1]), *weights, hidden_size=5)
    g.output("y", g.squeeze(y, 1), ["frames", "B", 5])
    x = np.random.default_rng(0).standard_normal((2, 2, 12), np.float32)
    [y] = evaluate(g.model(), {"x": x})
    calls = [([x[..., 2 * a : 2 * b]], [y[a:b]]) for a, b in ((0, 1), (1, 4), (4, 6))]
    return CResult(g.model(), "--stream"), calls


def test_a_stream_keeps_its_state_until_init(stream):
    result, calls = stream
    assert [port.name for port in result.header.inputs] == ["x"]
    assert [state["input"] for state in result.report["states"]] == [None, None]
    result.check(*calls, *calls, restarts=(0, 3))


def test_a_stream_takes_whole_chunks_of_one_batch(stream):
    result, (first, second, third) = stream
    odd = [second[0][0][..., :3]], second[1]
    narrow = [second[0][0][:1]], [second[1][0][:, :1]]
    runs = result.run([first, odd, narrow, second, third])
    assert [error for error, _ in runs] == [0, BAD_SIZES, BAD_SIZES, 0, 0]
    assert_close(runs[-1][1], third[1])


def test_a_decaying_state_takes_no_longer_and_leaves_the_mode_alone():
    g = Graph()
    decay = (0.999 * np.eye(32, dtype=np.float32))[None]
    x, h = g.input("x", [2000, 1, 1]), g.input("h", [1, 1, 32])
    _, last = g.RNN(x, g.random(1, 32, 1), decay, None, None, h, outputs=2, hidden_size=32)
    g.output("y", last, [1, 1, 32])
    library = load(CResult(g.model()))
    block = np.zeros(library.result_memory_size() + 64, np.uint8)
    arrays = (
        block[-block.ctypes.data % 64 :],
        np.zeros(2000, "f"),
        np.zeros(32, "f"),
        np.zeros(32, "f"),
    )
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    library.result_init(pointers[0])

    def seconds(start):
        arrays[2][:] = start
        before = time.thread_time()
        library.result_run(*pointers)
        return time.thread_time() - before

    assert min(seconds(2e-38) for _ in range(20)) < 3 * min(seconds(0.5) for _ in range(20))
    seconds(2e-38)
    assert not arrays[3].any()
    assert np.float32(2e-38) / np.float32(8) > 0


def test_memory_does_not_grow_with_the_layers():
    def size_of(layers):
        g = Graph()
        x = g.input("x", [100, 64])
        for _ in range(layers):
            x = g.Tanh(x @ g.random(64, 64) + g.random(64)) * 0.5
        g.output("y", x, [100, 64])
        return CResult(g.model()).memory_size

    assert size_of(1) == 64
    assert size_of(9) == size_of(3) == 64 + 2 * 100 * 64 * 4


def test_a_long_sequence_needs_no_more_scratch():
    def size_of(steps):
        return CResult(onnx_layer("LSTM", batch=1, steps=steps)).memory_size

    assert size_of(100) == size_of(100_000)
