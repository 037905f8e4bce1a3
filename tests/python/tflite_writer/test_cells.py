"""Recurrent layers as TFLite's fused operators and loops."""

import importlib

import numpy as np
import pytest

from cells.layers import UNROLLED
from cells.respelled import Respelled
from keras_reader.harness import model_of, predict, random_inputs, randomize, save
from keras_reader.test_random_models import RandomModel
from support import Graph, assert_close, convert, evaluate
from support.litert import convert_to_tflite, expect_tflite_refusal
from tflite_writer.layers import cases_of, onnx_layer

LSTM, RNN = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"
PARTS = [
    (),
    ("states",),
    ("learned states",),
    ("lengths",),
    ("lengths", "states", "peepholes"),
]


@pytest.mark.parametrize("parts", PARTS, ids=" ".join)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", ["LSTM", "RNN", "GRU"])
def test_operator(kind, direction, parts):
    parts = [part for part in parts if part != "peepholes" or kind == "LSTM"]
    model = onnx_layer(kind, batch=3, parts=parts, direction=direction)
    result = convert_to_tflite(model)
    ways = 2 if direction == "bidirectional" else 1
    if kind == "GRU":
        assert (result.fused, result.ops["WHILE"]) == ({}, ways)
        assert result.reasons == ["no-fused-operator"] * ways
    elif ways == 2 and "lengths" not in parts:
        assert result.fused == {f"BIDIRECTIONAL_SEQUENCE_{kind}": 1}
    else:
        assert result.fused == {f"UNIDIRECTIONAL_SEQUENCE_{kind}": ways}
    result.check(*cases_of(model))


@pytest.mark.parametrize(
    ("kind", "attributes", "reason"),
    [
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Relu"]}, None),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Tanh"]}, "activation"),
        ("LSTM", {"activations": ["Softsign", "Tanh", "Tanh"]}, "activation"),
        ("LSTM", {"clip": 0.5}, "activation"),
        ("GRU", {"clip": 0.5, "linear_before_reset": 1}, "no-fused-operator"),
        ("RNN", {"activations": ["Relu"]}, None),
        ("RNN", {"activations": ["Sigmoid"]}, None),
        ("RNN", {"activations": ["Softplus"]}, "activation"),
        *(
            ("RNN", {"activations": [f], "activation_alpha": [0.7], "activation_beta": [b]}, why)
            for f, b, why in [
                ("ScaledTanh", 1.5, None),
                ("Affine", 0.0, None),
                ("Affine", 0.2, "activation"),
                ("HardSigmoid", 0.4, "activation"),
            ]
        ),
    ],
)
@pytest.mark.parametrize("parts", [(), ("states", "lengths")], ids=" ".join)
def test_activation(kind, attributes, reason, parts):
    model = onnx_layer(kind, batch=3, parts=parts, **attributes)
    result = convert_to_tflite(model)
    assert result.reasons == ([reason] if reason else [])
    assert (len(result.fused), result.ops["WHILE"]) == ((0, 1) if reason else (1, 0))
    result.check(*cases_of(model))


def test_float16_layer_is_fused_in_float32():
    g = Graph()
    x = g.input("x", [6, 2, 3], np.float16)
    rng = np.random.default_rng(0)
    w, r = (rng.uniform(-0.5, 0.5, (1, 20, width)).astype(np.float16) for width in (3, 5))
    g.output("y", g.op("LSTM", x, w, r, hidden_size=5), [6, 1, 2, 5], np.float16)
    result = convert_to_tflite(g.model())
    assert result.fused == {LSTM: 1}
    feed = rng.standard_normal((6, 2, 3)).astype(np.float16)
    # One step of float16 just below 1.
    result.check(([feed], evaluate(g.model(), {"x": feed})), atol=2**-11)


def test_cell_state_is_held_over_long_padding():
    model = onnx_layer("LSTM", batch=4, parts=["lengths"])
    convert_to_tflite(model).check(*cases_of(model, lengths=[3000]))


def test_values_in_the_padding_do_not_matter():
    model = onnx_layer("LSTM", batch=3, parts=["lengths"], direction="bidirectional")
    [((x, lengths), wanted)] = cases_of(model, lengths=[6])
    x[np.arange(6)[:, None] >= lengths] = np.nan
    convert_to_tflite(model).check(([x, lengths], wanted))


def test_open_batch_becomes_one_with_a_warning():
    model = onnx_layer("LSTM", batch="B", parts=["states"])
    result = convert_to_tflite(model)
    assert (result.fused, set(result.warnings)) == ({LSTM: 1}, {"batch-assumed"})
    assert result.report["inputs"][0]["shape"] == ["T", 1, 3]
    result.check(*cases_of(model))


@pytest.mark.parametrize("shape", [(3, 6, 3), (6, 3, 3)])
def test_larger_batch_than_was_assumed_fails_in_the_runtime(shape):
    g = Graph()
    is_batch_first = shape[0] == 3
    x = g.input("x", ["B", "T", 3] if is_batch_first else ["T", "B", 3])
    x = g.Transpose(x, perm=[1, 0, 2]) if is_batch_first else x
    y = g.op("LSTM", x, g.random(1, 20, 3), g.random(1, 20, 5), hidden_size=5)
    g.output("y", y, ["T", 1, "B", 5])
    runner = convert_to_tflite(g.model()).interpreter().get_signature_runner()
    with pytest.raises(RuntimeError, match="SQUEEZE"):
        runner(x=np.zeros(shape, np.float32))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("target", ["tflite", "tflite-micro"])
def test_states_take_the_batch_of_x(kind, target):
    model = onnx_layer(kind, batch="B", parts=["states"])
    for port in model.graph.input[1:]:
        port.type.tensor_type.shape.dim[1].dim_param = f"{port.name}_rows"
    result = convert_to_tflite(model, "--shape", "x=6,3,3", "--target", target)
    assert {port["shape"][1] for port in result.report["inputs"]} == {3}


def test_shape_of_one_row_for_x_alone(tmp_path):
    def build(L, x, h, c):
        return L.LSTM(5, return_sequences=True, return_state=True)(x, initial_state=[h, c])

    model = randomize(model_of(importlib.import_module("keras"), build, (None, 3), (5,), (5,)))
    result = convert_to_tflite(save(model, tmp_path, "keras"), "--shape", "x0=1,T,3")
    assert (result.fused, result.report["layers"][0]["input_size"]) == ({LSTM: 1}, 3)
    inputs = random_inputs(model, batch=1)
    result.check((inputs, predict(model, inputs)))


def test_directions_of_different_sizes_stay_apart():
    g = Graph()
    x = g.input("x", ["T", 2, 3])
    for units, way in ((5, "forward"), (4, "reverse")):
        weights = (g.random(1, 4 * units, width) for width in (3, units))
        y = g.op("LSTM", x, *weights, hidden_size=units, direction=way)
        g.output(way, y, ["T", 1, 2, units])
    result = convert_to_tflite(g.model())
    assert result.fused == {LSTM: 2}
    result.check(*cases_of(g.model()))


def test_onnx_layer_with_coupled_gates():
    model = onnx_layer("LSTM", parts=["states"], direction="bidirectional", input_forget=1)
    result = convert_to_tflite(model)
    assert result.fused == {"BIDIRECTIONAL_SEQUENCE_LSTM": 1}
    result.check(*cases_of(model))


def test_onnx_layer_with_its_batch_first():
    """ONNX Runtime has no such kernel, so the oracle is the same layer with its time first."""
    plain, model = (
        onnx_layer("LSTM", batch=2, steps=2, parts=["states"], direction="bidirectional", layout=n)
        for n in (0, 1)
    )
    [(inputs, (y, *states))] = cases_of(plain, lengths=[2])
    swapped = [[a.transpose(1, 0, 2).copy() for a in arrays] for arrays in (inputs, states)]
    convert_to_tflite(model).check((swapped[0], [y.transpose(2, 0, 1, 3), *swapped[1]]))


def test_peepholes_of_coupled_gates():
    model = onnx_layer("LSTM", parts=["states", "peepholes"], input_forget=1)
    convert_to_tflite(model).check(*cases_of(model))


def test_loop_keeps_an_open_batch():
    model = onnx_layer("GRU", batch="B", parts=["states"])
    result = convert_to_tflite(model)
    assert result.warnings == []
    result.check(*cases_of(model, batch=1), *cases_of(model, batch=4))


def test_loop_multiplies_its_input_first_and_copies_no_buffer():
    result = convert_to_tflite(onnx_layer("GRU", linear_before_reset=1))
    main, _, body = result.model.subgraphs
    products = [[result.name_of(op) for op in g.operators] for g in (main, body)]
    assert [names.count("FULLY_CONNECTED") for names in products] == [1, 1]
    [update] = [op for op in body.operators if result.name_of(op) == "DYNAMIC_UPDATE_SLICE"]
    [loop] = [op for op in main.operators if result.name_of(op) == "WHILE"]
    before, after = (list(body.inputs).index(ids[0]) for ids in (update.inputs, update.outputs))
    assert loop.outputs[before] == loop.outputs[after]


def one_step(coupled=False):
    g = Graph()
    x, h, c = g.input("x", [2, 3]), g.input("h", [2, 5]), g.input("c", [2, 5])
    gates = 3 if coupled else 4
    sums = g.Concat(x, h, axis=1) @ g.random(8, 5 * gates) + g.random(5 * gates)
    f, n, o, *i = g.split(sums, [5] * gates, 1)
    keep = g.Sigmoid(f)
    c = keep * c + (1.0 - keep if coupled else g.Sigmoid(i[0])) * g.Tanh(n)
    g.output("next_h", g.Sigmoid(o) * g.Tanh(c), [2, 5])
    g.output("next_c", c * 2.0, [2, 5])
    return g.model()


@pytest.mark.parametrize("coupled", [False, True])
def test_single_step(coupled):
    model = one_step(coupled)
    result = convert_to_tflite(model)
    assert result.fused == {LSTM: 1}
    assert not result.ops.keys() & {"FULLY_CONNECTED", "LOGISTIC", "TANH"}
    [op] = [op for op in result.operators if result.name_of(op) == LSTM]
    assert [op.inputs[i] == -1 for i in (1, 5, 12)] == [coupled] * 3
    result.check(*cases_of(model))


@pytest.mark.parametrize("target", ["tflite", "tflite-micro"])
@pytest.mark.parametrize("peepholes", [False, True])
def test_clipped_cell_state_and_projection(target, peepholes):
    g = Graph()
    kernel, projection = g.random(7, 20, scale=1.0), g.random(5, 4)
    peephole = g.random(5) if peepholes else None

    def step(h, c, x):
        i, n, f, o = g.split(g.Concat(x, h, axis=1) @ kernel, [5] * 4, 1)
        c = g.clip(g.Sigmoid(f + 1.0) * c + g.Sigmoid(i) * g.Tanh(n), -0.4, 0.4)
        h = (g.Sigmoid(o + c * peephole if peepholes else o) * g.Tanh(c)) @ projection
        return [g.Reshape(y, g.Constant(value_ints=[0, 0])) for y in (h, c, h)]

    states = [g.input("h0", [2, 4]), g.input("c0", [2, 5])]
    _, c, y = g.scan(step, states, [g.input("x", [6, 2, 3])])
    g.output("y", y, [6, 2, 4])
    g.output("c", c, [2, 5])
    result = convert_to_tflite(g.model(), "--target", target)
    assert result.fused == ({} if peepholes and target == "tflite-micro" else {LSTM: 1})
    cases = cases_of(g.model())
    result.check(*cases)
    if target == "tflite-micro":
        result.check_on_micro(*cases)
    assert convert(g.model()).reasons == ["cell-clip"]


def test_fused_operator_inside_a_loop():
    g = Graph()
    x = g.input("x", ["T", 2, 3])
    w, r = g.random(1, 12, 3), g.random(1, 12, 3)

    def body(_, condition, sequence):
        return [condition, g.squeeze(g.op("LSTM", sequence, w, r, hidden_size=3), 1) + 0.5]

    [y] = g.loop(body, 3, True, [x])
    g.output("y", y, ["T", 2, 3])
    result = convert_to_tflite(g.model())
    assert (result.fused, result.ops["WHILE"]) == ({LSTM: 1}, 1)
    result.check(*cases_of(g.model()))


def test_loop_that_stops_on_its_state_collects_its_outputs():
    g = Graph()

    def body(_, __, total):
        after = total + g.Abs(total) + 0.1
        return [g.Less(g.reduce("ReduceMax", after, 0, 1), 20.0), after, g.Sin(after)]

    last, steps = g.loop(body, None, True, [g.input("x", ["T", 3])])
    g.output("last", last, ["T", 3])
    g.output("steps", steps, ["N", "T", 3])
    convert_to_tflite(g.model()).check(*cases_of(g.model()))


@pytest.mark.parametrize("parts", [(), ("lengths", "states")], ids=" ".join)
def test_unroll(parts):
    model = onnx_layer("GRU", steps=12, parts=parts, direction="bidirectional")
    result = convert_to_tflite(model, "--unroll")
    assert (len(result.model.subgraphs), result.ops["TANH"]) == (1, 24)
    assert "is unrolled" in result.stdout
    products = [op for op in result.operators if result.name_of(op) == "FULLY_CONNECTED"]
    assert len({op.inputs[1] for op in products}) == 6
    result.check(*cases_of(model, lengths=[12]))


def test_unroll_keeps_what_is_fused_and_needs_a_length():
    assert convert_to_tflite(onnx_layer("LSTM"), "--unroll").fused == {LSTM: 1}
    assert "--shape" in expect_tflite_refusal(onnx_layer("GRU"), "unsupported-feature", "--unroll")
    expect_tflite_refusal(onnx_layer("GRU", steps=10**8), "limit", "--unroll")


@pytest.mark.parametrize("kind", ["LSTM", "RNN", "GRU"])
@pytest.mark.parametrize("parts", [("states",), ("learned states", "lengths")], ids=" ".join)
def test_result_reads_back(kind, parts):
    model = onnx_layer(kind, batch=3, steps=6, parts=parts, direction="bidirectional")
    lite = convert_to_tflite(model)
    again = convert(lite.content)
    assert (again.fused.keys(), again.loops, again.report["warnings"]) == ({kind}, 0, [])
    [(inputs, wanted)] = cases_of(model, lengths=[6])
    names = [port.name for port in model.graph.input]
    assert_close(again.run(dict(zip(names, inputs, strict=True))), wanted)
    assert all(layer["fused"] for layer in again.report["layers"])
    second = convert_to_tflite(lite.content)
    assert (second.fused, second.ops["WHILE"]) == (lite.fused, lite.ops["WHILE"])
    second.check((inputs, wanted))


@pytest.mark.default_seeds(30)
def test_respelled_cell(random_seed):
    case = Respelled(random_seed)
    # With --shape, a learned state would fold into the first unrolled step; see docs/fusion.md.
    batch = 1 if case.form in UNROLLED else 3
    feeds = [case.feed(steps, batch) for steps in (case.steps, 1, 7)]
    shapes = []
    for port in case.model.graph.input if batch > 1 else ():
        sizes = [d.dim_param or str(d.dim_value) for d in port.type.tensor_type.shape.dim]
        shapes += ["--shape", f"{port.name}={','.join(sizes).replace('B', '3')}"]
    result = convert_to_tflite(case.model, *shapes)
    assert set(result.reasons) <= {"activation", "no-fused-operator"}, case
    assert len(result.fused) + result.ops["WHILE"] == 1, case
    result.check(*((list(feed.values()), evaluate(case.model, feed)) for feed in feeds))


@pytest.mark.default_seeds(6)
def test_random_keras_model(random_seed, tmp_path):
    keras = importlib.import_module("keras" if random_seed % 2 else "tf_keras")
    keras.backend.clear_session()
    model = RandomModel(keras, random_seed).model
    shape = "x0=4,T" + ",4" * (len(model.inputs[0].shape) - 2)
    result = convert_to_tflite(save(model, tmp_path, "keras"), "--shape", shape)
    assert set(result.reasons) <= {"activation", "no-fused-operator"}
    inputs = [random_inputs(model, 4, length, random_seed) for length in (1, 9, 4)]
    result.check(*((arrays, predict(model, arrays)) for arrays in inputs))


def test_masked_keras_layers_with_their_states(tmp_path):
    keras = importlib.import_module("tf_keras")

    def build(L, tokens):
        x = L.Embedding(7, 4, mask_zero=True)(tokens)
        x = L.Bidirectional(L.LSTM(5, return_sequences=True))(x)
        return L.LSTM(3, return_sequences=True, return_state=True, go_backwards=True)(x)

    model = randomize(model_of(keras, build, (None,), dtype="int32"))
    result = convert_to_tflite(save(model, tmp_path, "h5"), "--shape", "x0=4,T")
    assert (result.fused, result.ops["WHILE"]) == ({LSTM: 3}, 0)
    inputs = [random_inputs(model, 4, length) for length in (8, 3)]
    result.check(*((arrays, predict(model, arrays)) for arrays in inputs))
