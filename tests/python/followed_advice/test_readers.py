"""The advice of the ONNX, TFLite and CNTK readers."""

import numpy as np
from onnx import helper

from cells.plain import INPUTS, SEQUENCE, UNITS, checked, scanned
from cntk_reader.recording import dictionary
from cntk_reader.recordings import Recording
from cntk_reader.test_files import LOG, RANDOM_DISTRIBUTION, editable, function
from followed_advice.harness import advice, of_x
from support import Graph, assert_close, convert, evaluate
from support.litert import convert_to_tflite
from support.tflite_model import Model, table
from tflite_reader.harness import check, floats
from tflite_reader.test_integers import integer_lstm

X = floats(2, 3)


def test_onnx_node_named_in_place_of_its_output():
    model = of_x(lambda g, x: g.Abs(g.Neg(x, name="minus")), [2, 3])
    [name] = advice("that node's output is '{}'", model, "--outputs", "minus")
    assert_close(convert(model, "--outputs", name).run({"x": X}), [-X])


def test_onnx_input_left_out():
    model = of_x(lambda g, x: x + g.input("z", [2, 3]), [2, 3])
    advice("add it to --inputs", model, "--inputs", "x")
    assert_close(convert(model, "--inputs", "x,z").run({"x": X, "z": X}), [2 * X])


def test_onnx_input_without_a_rank():
    model = of_x(lambda g, x: -x, None)
    for shape in advice("give its shape, as in --shape {}, or --shape {} for a scalar", model):
        convert(model, "--shape", shape)


def test_onnx_scan_over_an_axis_of_unknown_rank():
    def build(g, x):
        return g.scan(lambda s, step: [s + step], [[1.0, 2.0]], [x], scan_input_axes=[1])[0]

    model = of_x(build, None)
    advice("give the shapes of the model's inputs with --shape", model)
    assert_close(convert(model, "--shape", "x=2,T").run({"x": X}), [X.sum(1) + np.float32([1, 2])])


def test_onnx_operator_that_is_not_onnx_own():
    model = of_x(lambda g, x: g.Neg(g.Twist(x)), [2, 3])
    advice("operators of any other domain are passed through", model)
    model.graph.node[0].domain = "own"
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [2, 3]))
    assert convert(model).ops["Twist"] == 1


def test_onnx_normalization_for_training():
    def model(outputs):
        def build(g, x):
            scale, bias, mean = (g.random(3) for _ in range(3))
            return g.BatchNormalization(x, scale, bias, mean, [1.0] * 3, outputs=outputs)[0]

        return of_x(build, [2, 3], opset=13)

    advice("export the model for inference", model(5))
    assert_close(convert(model(1)).run({"x": X}), evaluate(model(1), {"x": X}))


def test_onnx_projection_that_pytorch_leaves_out():
    def broken(g, x):
        weights = (g.random(1, 4 * UNITS, width) for width in (INPUTS, 2))
        return g.LSTM(x, *weights, hidden_size=UNITS)

    advice("write that layer's step with nn.Linear", of_x(broken, SEQUENCE))
    g = Graph()
    w, r, p = g.random(INPUTS, 4 * UNITS), g.random(2, 4 * UNITS), g.random(UNITS, 2)

    def step(x, h, c):
        i, f, n, o = g.split(x @ w + h @ r, [UNITS] * 4, 1)
        c = g.Sigmoid(f) * c + g.Sigmoid(i) * g.Tanh(n)
        return (g.Sigmoid(o) * g.Tanh(c)) @ p, c

    states = [g.input("h", ["B", 2]), g.input("c", ["B", UNITS])]
    g.output("y", scanned(g, step, g.input("x", SEQUENCE), states)[0], ["T", "B", 2])
    assert checked(g).fused == {"LSTM": 1}


def test_one_number_for_open_sizes():
    model = of_x(lambda g, x: x + g.input("z", ["N", 3]), [2, 3])
    [shape] = advice("fix them, as in --shape {}", model, "--set", "z=2")
    assert_close(convert(model, "--set", "z=2", "--shape", shape).run({"x": X}), [X + 2])


def test_branch_that_cannot_run():
    def build(g, x):
        narrow, wide = (lambda n=n: [x @ g.random(n, 2)] for n in (3, 6))
        return g.branch(g.Equal(3, g.input("width", [], np.int64)), narrow, wide)[0]

    model = of_x(build, [2, "N"])
    [setting] = advice("--set {} always takes the other branch", model, "--shape", "x=2,3")
    result = convert(model, "--shape", "x=2,3", "--set", setting)
    assert result.stderr == ""
    assert_close(result.run({"x": X}), evaluate(model, {"x": X, "width": np.array(3)}))


def test_loop_in_a_branch_that_cannot_run():
    def build(g, x):
        def wide():
            return g.loop(lambda _, on, y: [on, y + x @ g.random(6, 1)], 2, True, [x])

        return g.branch(g.input("is_wide", [], np.bool_), wide, lambda: [-x])[0]

    model = of_x(build, [2, "N"])
    text = "give a --shape with which the branch can run, or avoid it with --set"
    advice(text, model, "--shape", "x=2,3", to="tflite")
    convert_to_tflite(model, "--shape", "x=2,6")
    convert_to_tflite(model, "--shape", "x=2,3", "--set", "is_wide=false").check(([X], [-X]))


def test_tflite_operator_to_cut_off():
    m = Model()
    m.output(m.op("Twist", [m.op("NEG", [m.input("x", [2, 3])], [2, 3], name="minus")], [2, 3]))
    advice("--inputs and --outputs can cut them off", m.bytes())
    assert_close(convert(m.bytes(), "--outputs", "minus").run({"x": X}), [-X])


def test_tflite_input_left_out():
    m = Model()
    m.output(m.op("MAXIMUM", [m.input("x", [2, 3]), m.input("z", [2, 3])]))
    advice("add it to --inputs", m.bytes(), "--inputs", "x")
    check(m, [X, -X], options=["--inputs", "x,z"])


def test_tflite_input_without_a_rank():
    m = Model()
    x = m.input("x", [])
    m.output(m.op("REVERSE_V2", [x, m.constant(np.int32([-1]), hasRank=True)], ()))
    [shape] = advice("give the shape of x, as in --shape {}", m.bytes())
    check(m, [floats(2, 3, 40)], options=["--shape", shape])


def test_tflite_signatures():
    m = Model()
    m.root.signatureDefs = []
    for graph, name in [(m, "NEG"), (m.subgraph(), "ABS")]:
        graph.output(graph.op(name, [graph.input("x", [2, 3])]))
        m.root.signatureDefs.append(
            table("SignatureDef", signatureKey=name, subgraphIndex=graph.index)
        )
    advice("pick one with --signature", m.bytes())
    _, key = advice("its signatures are {}, {}", m.bytes())
    assert_close(convert(m.bytes(), "--signature", key).run({"x": X}), [abs(X)])


def test_tflite_integers():
    model = integer_lstm()
    advice("--dequantize gives the plain float model, in which recurrent layers can be", model)
    advice("convert it without --strict, or with --dequantize", model, "--strict")
    assert convert(model).fused == {}
    assert convert(model, "--dequantize", "--strict").fused == {"LSTM": 1}


def test_cntk_name_of_several_variables():
    model = Recording("named_layers").model
    [uid] = advice("give one by its uid: twin ({})", model, "--outputs", "twin")
    assert [port["name"] for port in convert(model, "--outputs", uid).report["outputs"]] == [uid]


def test_cntk_inputs_left_out():
    recording = Recording("states_in_and_out")
    [name] = advice("that --inputs leaves out: {}", recording.model, "--inputs", "x,h0")
    recording.check(convert(recording.model, "--inputs", f"x,h0,{name}").run)


def test_cntk_loss():
    advice("--outputs takes any other variable", Recording("checkpoint_of_criterion").model)
    convert(Recording("checkpoint_of_criterion").model, "--outputs", "aggregateLoss")

    recording, model = Recording("checkpoint_with_own_loss"), editable("checkpoint_with_own_loss")
    (uid,) = recording.runs[0][1]
    for reader in model["primitive_functions"]:
        reader["inputs"] = ["Log0_Output_0" if name == uid else name for name in reader["inputs"]]
        if reader.get("block_function_op_name") == "ClassificationError":
            reader["block_function_op_name"] = "OwnMetric"
    model["primitive_functions"].append(
        {"op": LOG, "attributes": {}, "uid": "Log0", "inputs": [uid]}
    )
    advice("name its prediction with --outputs", dictionary.encode(model))
    recording.check(convert(dictionary.encode(model), "--outputs", uid).run)


def test_cntk_primitive_to_cut_off():
    model = editable("named_layers")
    function(model, "Times")["op"] = RANDOM_DISTRIBUTION
    advice("--inputs and --outputs can cut the graph to leave them out", dictionary.encode(model))
    convert(dictionary.encode(model), "--inputs", "embedded", "--outputs", "hidden")


def test_cntk_input_without_a_shape():
    model = editable("unbound_placeholder")
    hole = next(variable for variable in model["inputs"] if variable.get("name") == "x")
    hole["shape"] = dictionary.shape(-2)
    [shape] = advice("give one, as in --shape {}", dictionary.encode(model))
    result = convert(dictionary.encode(model), "--shape", shape.replace("40", "3"))
    Recording("unbound_placeholder").check(result.run)


def test_cntk_padding_of_an_open_size():
    recording = Recording("windows")
    advice("fix the input's sizes with --shape", recording.model, "--shape", "v=B,2,H,W")
    recording.check(convert(recording.model, "--shape", "v=B,2,7,6").run)


def test_cntk_trainer_state(tmp_path):
    recording = Recording("checkpoint_with_model")
    (tmp_path / "net").write_bytes(recording.model)
    (tmp_path / "net.ckp").write_bytes(recording.arrays["trainer_state"].tobytes())
    advice("the model is the file of the same name without .ckp", tmp_path / "net.ckp")
    recording.check(convert(tmp_path / "net").run)
