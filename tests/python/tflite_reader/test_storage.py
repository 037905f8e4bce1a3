"""Quantised, sparse and outlying weights, and damaged files."""

import numpy as np
import pytest

from support import assert_close, convert, expect_refusal, run
from support.tflite_model import Model, run_litert, table
from tflite_reader.harness import check, floats, run_converted, warnings_of
from tflite_reader.test_recurrent import lstm
from tflite_reader.test_structure import add, read, repeat, with_variable

LEVELS = np.random.default_rng(0).integers(-7, 8, (4, 32)).astype(np.int8)
SCALES = np.float32([0.01, 0.02, 0.03, 0.04])


def dense(make_weights):
    m = Model()
    inputs = [m.input("x", [2, 32]), make_weights(m), None]
    m.output(m.op("FULLY_CONNECTED", inputs, (), table("FullyConnectedOptions")))
    return m


def nibbles(m, **fields):
    flat = LEVELS.view(np.uint8).ravel()
    return m.constant(flat[::2] & 15 | flat[1::2] << 4, shape=LEVELS.shape, type=17, **fields)


@pytest.mark.parametrize(
    "weights",
    [
        lambda m: m.constant(LEVELS, scale=SCALES),
        lambda m: m.constant(LEVELS.view(np.uint8), scale=0.02),
        lambda m: nibbles(m, scale=SCALES),
    ],
    ids=["per channel", "int8 as uint8", "int4"],
)
def test_dynamic_range(weights):
    model = dense(weights).bytes()
    # Inputs on the grid that the kernel rounds them to.
    x = np.float32(np.random.default_rng(1).integers(-127, 128, (2, 32)) / 127)
    x[:, 0] = 1
    assert warnings_of(check(model, [x])) == {"dequantized"}
    expect_refusal(model, "dequantized", "--strict")


def test_blockwise():
    scales = np.float16(np.arange(1, 9).reshape(4, 2) / 64)

    def weights(m):
        blocks = table(
            "BlockwiseQuantization", scales=m.constant(scales), zeroPoints=-1, blockSize=16
        )
        return nibbles(
            m, quantization=table("QuantizationParameters", detailsType=2, details=blocks)
        )

    x = floats(2, 32)
    want = x @ (LEVELS * np.float32(scales).repeat(16, 1)).T
    assert_close(run_converted(convert(dense(weights).bytes()), [x]), [want])


@pytest.mark.parametrize(
    "stored",
    [
        lambda m: m.constant(LEVELS / 7, np.float16),
        lambda m: m.constant(LEVELS + 9, np.uint8, scale=0.1, zero=9),
        lambda m: m.constant(LEVELS, scale=np.linspace(0.1, 1, 32), axis=1),
    ],
    ids=["float16", "uint8", "per column"],
)
def test_weights_that_are_dequantised_first_are_exact(stored):
    m = dense(lambda m: m.op("DEQUANTIZE", [stored(m)], LEVELS.shape))
    assert warnings_of(check(m, [floats(2, 32)], options=["--strict"])) == set()


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -128), (np.uint8, 0)])
def test_range_that_stands_for_a_relu(dtype, zero):
    m = Model()
    x = m.input("x", [40], dtype, scale=0.05, zero=zero + 128)
    y = m.op("ADD", [x, x], (), table("AddOptions"), dtype, scale=0.02, zero=zero)
    m.output(m.op("ADD", [y, x], (), table("AddOptions"), dtype, scale=0.1, zero=zero + 100))
    check(m, [dtype(np.arange(40) * 6 + zero)], atol=1)


def test_sixteen_bit_interface():
    m = Model()
    m.output(m.op("QUANTIZE", [m.input("x", [9], np.int16, scale=0.3)], dtype=np.int16, scale=0.07))
    check(m, [np.int16(np.arange(-4, 5) * 3000)], atol=1)


def sparse_weights(m):
    def level(size=0, **lists):
        fields = {name: table("Int32Vector", values=values) for name, values in lists.items()}
        types = {name + "Type": 1 for name in lists}
        return table(
            "DimensionMetadata", format=int(bool(lists)), denseSize=size, **fields, **types
        )

    levels = [level(2), level(arraySegments=[0, 2, 3], arrayIndices=[1, 7, 4]), level(2), level(4)]
    sparsity = table(
        "SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels
    )
    return m.op("DENSIFY", [m.constant(floats(24), shape=[4, 32], sparsity=sparsity)], [4, 32])


def test_sparse_blocks():
    check(dense(sparse_weights), [floats(2, 32)])


def test_buffer_after_the_flatbuffer():
    m = dense(lambda m: m.random(4, 32))
    buffer = m.root.buffers[1]
    data, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, 512
    model = m.bytes().ljust(4096, b"\0") + data
    check(model, [floats(2, 32)])
    expect_refusal(model[:-1], "malformed-model", mentions="cut short")


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: m.graph.operators[0].inputs.append(99),
        lambda m: m.graph.operators[0].inputs.pop(1),
        lambda m: m.graph.outputs.append(-1),
        lambda m: m.root.operatorCodes.clear(),
        lambda m: m.root.buffers.pop(),
        lambda m: m.root.subgraphs.clear(),
        lambda m: m.graph.tensors[1].shape.append(2),
        lambda m: m.graph.operators.clear(),
    ],
)
def test_wrong_index(damage):
    m = dense(lambda m: m.random(4, 32))
    run_litert(m.bytes(), [floats(2, 32)])
    damage(m)
    expect_refusal(m.bytes(), "malformed-model")


def looping():
    m = with_variable()
    m.output(*repeat(m, 3, [([3], m.input("x", [3]))], lambda g, _, x: [add(g, x, read(g))]))
    return m


@pytest.mark.default_seeds(45)
def test_damaged_bytes_never_crash(random_seed, tmp_path):
    rng = np.random.default_rng(random_seed)
    makers = [lambda: lstm(peepholes=True)[0], looping, lambda: dense(sparse_weights)]
    model = bytearray(makers[random_seed % 3]().bytes())
    words = np.frombuffer(model, np.int32, len(model) // 4)
    # Small numbers are indices and sizes, whose damage the verifier cannot see.
    words[rng.choice(np.flatnonzero((words >= -1) & (words < 8)), 2)] = rng.integers(-2, 9, 2)
    if rng.random() < 0.3:
        model[rng.integers(8, len(model))] = rng.integers(256)
    (tmp_path / "model").write_bytes(model)
    done = run("convert", tmp_path / "model", "-o", tmp_path / "out.onnx")
    assert done.returncode in (0, 1)
    assert "[internal]" not in done.stderr
