"""The container, the choice of inputs and outputs, and what is refused."""

import random

import pytest

from cntk_reader.recording import dictionary
from cntk_reader.recordings import Recording
from support import assert_close, convert, expect_refusal, run

LOG, NO_OP, RANDOM_DISTRIBUTION = 5, 62, 76


def names(ports):
    return [port.name for port in ports]


def shape_of(port):
    return [size.dim_param or size.dim_value for size in port.type.tensor_type.shape.dim]


def editable(name):
    return dictionary.decode(Recording(name).model)


def function(model, prefix):
    return next(f for f in model["primitive_functions"] if f["uid"].startswith(prefix))


def test_interface_has_names_and_symbolic_sizes():
    result = convert(Recording("lstm").model)
    graph = result.model.graph
    assert [(port.name, shape_of(port)) for port in (*graph.input, *graph.output)] == [
        ("x", ["time", "batch", 3]),
        ("scores", ["batch", 2]),
    ]
    assert result.report["source"]["format"] == "cntk"
    assert [layer["name"] for layer in result.report["layers"]] == ["encoder"]


def test_each_sequence_axis_has_its_own_symbol():
    graph = convert(Recording("encoder_decoder").model).model.graph
    assert [shape_of(port)[:2] for port in graph.input] == [["time", "batch"], ["time_1", "batch"]]


def test_outputs_that_share_a_name_go_by_uid():
    recording = Recording("named_layers")
    uids = list(recording.runs[0][1])
    assert names(convert(recording.model).model.graph.output) == [*uids[:2], "hidden", "embedded"]
    expect_refusal(recording.model, "ambiguous-interface", "--outputs", "twin", mentions=uids[:2])


def test_outputs_by_name_or_uid():
    recording = Recording("named_layers")
    inputs, outputs = recording.runs[0]
    tanh, exp, hidden, _ = outputs
    wanted = ["hidden", exp, tanh.removesuffix("_Output_0")]
    result = convert(recording.model, "--outputs", ",".join(wanted))
    assert names(result.model.graph.output) == wanted
    assert_close(result.run(inputs), [outputs[uid] for uid in (hidden, exp, tanh)])
    expect_refusal(
        recording.model, "unknown-tensor", "--outputs", "hiden", mentions="mean 'hidden'?"
    )
    expect_refusal(
        recording.model, "unknown-tensor", "--inputs", "hiden", mentions="mean 'hidden'?"
    )


def test_cut_leaves_out_an_unsupported_primitive():
    model = editable("named_layers")
    first = function(model, "Times")
    first["op"] = RANDOM_DISTRIBUTION
    data = dictionary.encode(model)
    expect_refusal(data, "unsupported-operator", mentions=["RandomDistribution", first["uid"]])
    outputs = list(Recording("named_layers").runs[0][1].values())
    result = convert(data, "--inputs", "embedded", "--outputs", "hidden")
    assert_close(result.run({"embedded": outputs[3]}), [outputs[2]])


def test_cut_where_the_file_declares_no_shape():
    recording = Recording("named_layers")
    outputs = recording.runs[0][1]
    uid = next(iter(outputs))
    result = convert(recording.model, "--inputs", uid, "--outputs", uid)
    assert shape_of(result.model.graph.input[0]) == ["time", "batch", 4]


def test_inputs_must_be_complete():
    model = Recording("states_in_and_out").model
    expect_refusal(model, "ambiguous-interface", "--inputs", "x,h0", mentions="c0")


def test_shape_option():
    recording = Recording("stacked_bidirectional_lstm")
    inputs, outputs = recording.runs[0]
    result = convert(recording.model, "--shape", "x=5,3,3")
    assert shape_of(result.model.graph.output[0]) == [5, 3, 4]
    assert_close(result.run(inputs), list(outputs.values()))
    expect_refusal(recording.model, "malformed-model", "--shape", "x=5,3,4", mentions="Times")


def test_checkpoint_offers_its_prediction_and_converts_its_loss():
    recording = Recording("checkpoint_of_criterion")
    inputs, outputs = recording.runs[0]
    ((uid, prediction),) = outputs.items()
    assert uid in convert(recording.model).stderr
    assert convert(recording.model, "--outputs", uid).stderr == ""
    result = convert(recording.model, "--outputs", "aggregateLoss")
    (loss,) = result.run({**inputs, "labels": prediction + 2})
    assert loss == pytest.approx(4 * prediction.size, rel=1e-4)


def test_logarithm_before_a_loss_by_hand_may_belong_to_either():
    model = editable("checkpoint_with_own_loss")
    (uid,) = Recording("checkpoint_with_own_loss").runs[0][1]
    for reader in model["primitive_functions"]:
        reader["inputs"] = ["Log0_Output_0" if name == uid else name for name in reader["inputs"]]
        if reader.get("block_function_op_name") == "ClassificationError":  # It would settle it.
            reader["block_function_op_name"] = "OwnMetric"
    model["primitive_functions"].append(
        {"op": LOG, "attributes": {}, "uid": "Log0", "inputs": [uid]}
    )
    expect_refusal(dictionary.encode(model), "ambiguous-interface", mentions=["Log0", uid])


def test_trainer_state_points_to_the_model():
    state = Recording("checkpoint_with_model").arrays["trainer_state"].tobytes()
    expect_refusal(state, "unknown-format", mentions=".ckp")


def test_framing_of_large_files():
    framed = dictionary.with_trailing_data(editable("lstm"))
    Recording("lstm").check(convert(framed).run)
    expect_refusal(framed[:-4], "malformed-model", mentions="bytes")
    expect_refusal(framed + bytes(4), "malformed-model", mentions="4 bytes")


def test_legacy_format_is_named():
    expect_refusal("BCN\0".encode("utf-16-le") + bytes(40), "unknown-format", mentions="legacy v1")


def test_unknown_and_user_functions_are_named():
    model = editable("lstm")
    function(model, "Tanh")["op"] = 203
    function(model, "Dropout")["type"] = "UserDefinedFunction"
    mentions = ["primitive 203", "UserDefinedFunction", "encoder/Tanh"]
    expect_refusal(dictionary.encode(model), "unsupported-operator", mentions=mentions)


def test_cycle_without_delay():
    model = editable("lstm")
    delay = function(model, "PastValue")
    delay |= {"op": NO_OP, "inputs": delay["inputs"][:1]}
    expect_refusal(dictionary.encode(model), "malformed-model", mentions="PastValue")


def test_delay_past_the_limit():
    model = editable("lstm")
    function(model, "PastValue")["attributes"]["offset"] = 10**9
    expect_refusal(dictionary.encode(model), "limit", mentions="256")


def test_rnn_stack_with_too_few_weights():
    model = editable("rnn_stack_lstm")
    function(model, "OptimizedRNNStack")["attributes"]["numLayers"] = 2**31 - 1
    expect_refusal(dictionary.encode(model), "malformed-model", mentions="weights")


def test_long_chain_needs_no_deep_stack():
    model = editable("lstm")
    link = {"op": NO_OP, "attributes": {}}
    for index in range(30000):
        uid = f"Link{index}"
        model["primitive_functions"].append(
            {**link, "uid": uid, "inputs": [model["root"] + "_Output_0"]}
        )
        model["root"] = uid
    Recording("lstm").check(convert(dictionary.encode(model)).run)


def damaged(rng):
    """Changed bytes mostly hit names, so this changes the structure too."""
    name = rng.choice(
        [
            "tagger",
            "windows",
            "shapes",
            "sequence_operations",
            "attention",
            "products",
            "reductions",
            "rnn_stack_gru",
        ]
    )
    data = bytearray(Recording(name).model)
    if rng.random() < 0.3:
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])
    model = dictionary.decode(bytes(data))
    functions = model["primitive_functions"]
    target, other = rng.choice(functions), rng.choice(functions)
    sizes = [rng.choice([0, 1, 2, 3, -1, -3]) for _ in range(rng.randrange(4))]
    change = rng.randrange(5)
    if change == 0:
        target["op"] = rng.randrange(98)
    elif change == 1:
        target["inputs"][rng.randrange(len(target["inputs"]))] = rng.choice(other["inputs"])
    elif change == 2:
        target |= {"op": other["op"], "attributes": other["attributes"]}
    elif change == 3:
        rng.choice(model["inputs"])["shape"] = dictionary.shape(*sizes)
    else:
        attributes = rng.choice([f["attributes"] for f in functions if f["attributes"]])
        values = [0, 7, -5, 2**31 - 1, dictionary.shape(*sizes), [], *other["attributes"].values()]
        attributes[rng.choice(sorted(attributes))] = rng.choice(values)
    return dictionary.encode(model)


@pytest.mark.default_seeds(40)
def test_damage_never_crashes(random_seed, tmp_path):
    path = tmp_path / "model"
    path.write_bytes(damaged(random.Random(random_seed)))
    done = run("inspect", path)
    assert done.returncode in (0, 1), done.stderr
    assert "[internal]" not in done.stderr
