"""A result with a fixed batch size still runs correctly after its user has edited that size."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras

from cntk_reader.recordings import Recording
from keras_reader.harness import randomize, save
from support import Graph, assert_close, convert, evaluate, random_feeds
from support.tflite_model import Model, run_litert, table
from tensorflow_reader.harness import f32, floats, new_graph, new_session, v1

BATCH = 3
fixed_sizes = pytest.mark.parametrize("fixed", [1, 2])


def run_edited(result, fixed, feeds):
    """Edits the one axis of each input and output that has the size `fixed`."""
    model = onnx.ModelProto()
    model.CopyFrom(result.model)
    for port in (*model.graph.input, *model.graph.output):
        (size,) = [d for d in port.type.tensor_type.shape.dim if d.dim_value == fixed]
        size.dim_value = BATCH
    return evaluate(model, dict(zip((p.name for p in model.graph.input), feeds, strict=True)))


def batch_first_rnn(batch):
    """As PyTorch exports it: the state and the reshape take their sizes from the input."""
    g = Graph()
    x = g.input("x", [batch, 5, 4])
    rows = g.unsqueeze(g.size(x, 0), 0)
    first = g.Expand(g.random(6), g.Concat(rows, [6], axis=0))
    w, r = g.random(4, 6), g.random(6, 6)
    steps = g.Transpose(x, perm=[1, 0, 2])
    _, y = g.scan(lambda h, x: [g.Tanh(x @ w + h @ r)] * 2, [first], [steps])
    flat = g.Reshape(g.Transpose(y, perm=[1, 0, 2]), g.Concat(rows, [-1], axis=0))
    g.output("y", flat, [batch, 30])
    return g.model()


@fixed_sizes
def test_onnx(fixed):
    result = convert(batch_first_rnn(fixed))
    assert (result.fused, result.loops) == ({"RNN": 1}, 0)
    source = batch_first_rnn(BATCH)
    feeds = random_feeds(source)
    assert_close(run_edited(result, fixed, feeds.values()), evaluate(source, feeds))


def test_input_that_all_rows_share():
    """At a batch of 1 nothing tells it from an input of each row."""

    def model(batch):
        g = Graph()
        x, w, r = g.input("x", [5, batch, 4]), g.random(4, 6), g.random(6, 6)
        first = g.Expand(g.random(6), g.Concat(g.unsqueeze(g.size(x, 1), 0), [6], axis=0))
        step = lambda h, x, bias: [g.Tanh(x @ w + (h @ r + bias))]  # noqa: E731
        g.output("y", g.scan(step, [first], [x, g.random(5, 6)])[0], [batch, 6])
        return g.model()

    result, feeds = convert(model(1)), random_feeds(model(BATCH))
    assert (result.fused, result.loops) == ({"RNN": 1}, 0)
    assert_close(run_edited(result, 1, feeds.values()), evaluate(model(BATCH), feeds))


@fixed_sizes
@pytest.mark.parametrize("length", [5, None])
def test_stream(fixed, length, tmp_path):
    def build(batch):
        layers = tf_keras.layers
        stack = [layers.Conv1D(7, 5, padding="causal"), layers.LSTM(6, return_sequences=True)]
        return tf_keras.Sequential([tf_keras.Input((length, 4), batch_size=batch), *stack])

    model, twin = randomize(build(fixed)), build(BATCH)
    twin.set_weights(model.get_weights())
    result = convert(save(model, tmp_path, "keras"), "--stream")
    shapes = [[BATCH if n == fixed else n for n in p["shape"]] for p in result.report["inputs"]]
    x, states, chunks = floats(BATCH, 5, 4), [np.zeros(s, np.float32) for s in shapes[1:]], []
    for chunk in np.split(x, [2], axis=1):
        y, *states = run_edited(result, fixed, [chunk, *states])
        chunks.append(y)
    assert_close([np.concatenate(chunks, 1)], [twin(x).numpy()])


def test_an_input_of_one_element_is_not_the_batch():
    def model(batch):
        g = Graph()
        gain, x = g.input("gain", [1]), g.input("x", [batch, 5, 4])
        g.output("y", x * gain / g.Cast(g.size(x, 0), to=1), [batch, 5, 4])
        return g.model()

    edited, feeds = convert(model(1)).model, random_feeds(model(BATCH))
    for port in (edited.graph.input[1], edited.graph.output[0]):
        port.type.tensor_type.shape.dim[0].dim_value = BATCH
    assert_close(evaluate(edited, feeds), evaluate(model(BATCH), feeds))


def test_two_time_major_matrices():
    def model(batch):
        g = Graph()
        x = g.Concat(*(g.unsqueeze(g.input(name, [5, batch]), 2) for name in "ab"), axis=2)
        first = g.Expand(g.random(6), g.Concat(g.unsqueeze(g.size(x, 1), 0), [6], axis=0))
        w, r = g.random(2, 6), g.random(6, 6)
        g.output("y", g.scan(lambda h, x: [g.Tanh(x @ w + h @ r)], [first], [x])[0], [batch, 6])
        return g.model()

    feeds = random_feeds(model(BATCH))
    assert_close(run_edited(convert(model(2)), 2, feeds.values()), evaluate(model(BATCH), feeds))


def test_a_size_that_the_source_fixes_stays():
    g = Graph()
    g.output("y", g.Tanh(g.Reshape(g.input("x", [2, 5, 4]), [2, 20])), [2, 20])
    result, feeds = convert(g.model()), random_feeds(g.model())
    assert result.ops == {"Reshape": 1, "Tanh": 1}
    assert_close(result.run(feeds), evaluate(g.model(), feeds))


def keras_model(batch):
    layers = tf_keras.layers
    return tf_keras.Sequential(
        [
            tf_keras.Input((5, 4), batch_size=batch),
            layers.Masking(),
            layers.Bidirectional(layers.LSTM(4, return_sequences=True)),
            layers.GRU(6, activation="gelu", return_sequences=True),  # It stays a loop.
            layers.Flatten(),
        ]
    )


@fixed_sizes
@pytest.mark.parametrize("kind", ["h5", "keras"])
def test_keras(fixed, kind, tmp_path):
    model, twin = randomize(keras_model(fixed)), keras_model(BATCH)
    twin.set_weights(model.get_weights())
    result = convert(save(model, tmp_path, kind))
    assert (result.fused, result.loops) == ({"LSTM": 1}, 1)
    x = floats(BATCH, 5, 4)
    x[1, :2] = 0
    assert_close(run_edited(result, fixed, [x]), [twin(x).numpy()])


@fixed_sizes
def test_tflite(fixed):
    """The fused operator's state is a variable of the batch's size."""

    def rnn(batch):
        m, rng = Model(), np.random.default_rng(0)
        weights = [m.constant(f32(rng.uniform(-0.5, 0.5, size))) for size in ((6, 4), (6, 6), 6)]
        operands = [m.input("x", [batch, 5, 4]), *weights, m.state(batch, 6)]
        options = table("SequenceRNNOptions", fusedActivationFunction=4)  # tanh
        m.output(m.op("UNIDIRECTIONAL_SEQUENCE_RNN", operands, [batch, 5, 6], options))
        return m.bytes()

    x = floats(BATCH, 5, 4)
    wanted = run_litert(rnn(BATCH), [x])
    assert_close(run_edited(convert(rnn(fixed), "--reset-state"), fixed, [x]), wanted)
    state = np.zeros((BATCH, 6), np.float32)
    assert_close(run_edited(convert(rnn(fixed)), fixed, [x, state])[:1], wanted)


def scanned_rnn(x):
    rng = np.random.default_rng(0)
    w, r = (rng.uniform(-0.5, 0.5, (rows, 6)).astype(np.float32) for rows in (4, 6))
    batch = tf.shape(x)[0]
    first = tf.fill([batch, 6], 0.5)
    y = tf.scan(lambda h, x: tf.tanh(x @ w + h @ r), tf.transpose(x, [1, 0, 2]), first)
    return tf.reshape(tf.transpose(y, [1, 0, 2]), [batch, 30], name="y")


@fixed_sizes
@pytest.mark.parametrize("kind", ["graph", "savedmodel"])
def test_tensorflow(fixed, kind, tmp_path):
    x = floats(BATCH, 5, 4)
    with new_graph(functional=kind == "savedmodel") as graph, new_session() as session:
        placeholder = v1.placeholder(tf.float32, [None, 5, 4], "x")
        y = scanned_rnn(placeholder)
        want = session.run(y, {placeholder: x})
        source = graph.as_graph_def()
        if kind == "savedmodel":
            source = tmp_path / "saved"
            v1.saved_model.simple_save(session, str(source), {"x": placeholder}, {"y": y})
    name, options = ("x:0", ["--outputs", "y:0"]) if kind == "graph" else ("x", [])
    result = convert(source, "--shape", f"{name}={fixed},5,4", *options)
    assert (result.fused, result.loops) == ({"RNN": 1}, 0)
    assert_close(run_edited(result, fixed, [x]), [want])


@pytest.mark.parametrize("fixed", [1, 7])
@pytest.mark.parametrize(
    "name", ["bidirectional_projected_lstm", "states_in_and_out", "stabilized_gru"]
)
def test_cntk(fixed, name):
    recording = Recording(name)
    inputs, outputs = recording.runs[0]
    result = convert(recording.model, *recording.batch_options(fixed))
    feeds = [inputs[port.name] for port in result.model.graph.input]
    assert_close(run_edited(result, fixed, feeds), list(outputs.values()))


def test_a_size_stays_if_the_opset_cannot_leave_it_open():
    """At a fixed size the BitwiseAnd is folded away, and opset 13 does not have it."""
    g = Graph(opset=18)
    x = g.input("x", [5, 4])
    g.output("y", x * g.Cast(g.BitwiseAnd(g.size(x, 0), np.int64(6)), to=1), [5, 4])
    feeds = random_feeds(g.model())
    result = convert(g.model(), "--opset", "13")
    assert [warning["code"] for warning in result.report["warnings"]] == ["opset"]
    assert_close(result.run(feeds), evaluate(g.model(), feeds))
