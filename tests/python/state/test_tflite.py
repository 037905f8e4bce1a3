"""TFLite's variable tensors and resource variables, call for call against LiteRT."""

import numpy as np
import pytest
import tensorflow as tf

from state.harness import (
    TARGETS,
    WITHOUT_MICRO,
    LiteCaller,
    check,
    check_reset,
    layers_of,
    play,
    random_calls,
)
from support import assert_close, expect_refusal
from support.litert import RESOLVERS, Lite, convert_to_tflite
from support.tflite_model import Model, run_litert, table
from tflite_reader.test_recurrent import TANH, B, H, I, T, lstm, lstm_weights
from tflite_reader.test_structure import add, handle, read, repeat, with_variable


def as_result(content):
    return Lite(content, {}, "", "")


def outputs_of(content, calls):
    caller = LiteCaller(as_result(content), RESOLVERS[1])
    return [caller(arrays) for arrays in calls]


def check_model(m, calls, **options):
    content = m.bytes()
    wanted = outputs_of(content, calls)
    alone = [run_litert(content, arrays) for arrays in calls]
    assert not np.allclose(wanted[-1][0], alone[-1][0], atol=1e-3), "the source keeps no state"
    check_reset(content, calls, alone, **options)
    return check(content, calls, wanted, **options)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"name": "LSTM"},
        {"fields": {"timeMajor": True}},
        {"fields": {"cellClip": 0.3}},
        {"peepholes": True, "projection": True},
        {"coupled": True},
        {"norm": True},
    ],
    ids=str,
)
def test_lstm(form):
    m, shape, _ = lstm(**form)
    results = check_model(m, random_calls(shape))
    assert len(layers_of(results["onnx"])) == 2
    assert results["tflite"].fused or form.get("name") or form.get("norm")


def rnn(m, x, state=None, width=I):
    state = m.state(B, H) if state is None else state
    inputs = [x, m.random(H, width), m.random(H, H), m.random(H), state]
    return m.op("RNN", inputs, [B, H], table("RNNOptions", fusedActivationFunction=TANH))


def test_rnn():
    m = Model()
    m.output(rnn(m, m.input("x", [B, I])))
    check_model(m, random_calls([B, I]))


def test_two_operators_on_one_variable_tensor():
    m = Model()
    state = m.state(B, H)
    m.output(rnn(m, rnn(m, m.input("x", [B, I]), state), state, H))
    check_model(m, random_calls([B, I]))


def test_variable_tensor_that_is_read_before_and_after():
    m = Model()
    state = m.state(B, H)
    before = m.op("TANH", [state], [B, H])
    m.output(add(m, rnn(m, m.input("x", [B, I]), state), before), state)
    check_model(m, random_calls([B, I]))


def test_svdf():
    m = Model()
    inputs = [m.input("x", [B, I]), m.random(H, I), m.random(H, T), None, m.state(B, H * T)]
    m.output(m.op("SVDF", inputs, (), table("SVDFOptions", rank=2)))
    check_model(m, random_calls([B, I], count=T + 1))


def test_bidirectional_lstm():
    m = Model()
    inputs = [m.input("x", [T, B, I]), *lstm_weights(m), *lstm_weights(m)]
    inputs += [*(m.state(B, H) for _ in range(4)), *[None] * 9]
    fields = {"fusedActivationFunction": TANH, "timeMajor": True, "mergeOutputs": True}
    options = table("BidirectionalSequenceLSTMOptions", **fields)
    m.output(m.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, (), options))
    assert check_model(m, random_calls([T, B, I]))["onnx"].bidirectional == 1


def open_lstm():
    m, _, _ = lstm()
    m.graph.tensors[m.graph.inputs[0]].shapeSignature = [B, -1, I]
    return m.bytes()


def test_variable_tensors_start_again_at_a_resize_as_the_source_s_do():
    calls = [random_calls([B, steps, I], seed=at)[0] for at, steps in enumerate((T, T, 2, 2, T))]
    check(open_lstm(), calls, outputs_of(open_lstm(), calls), targets=["tflite"])


def test_variable_tensors_with_an_open_length():
    calls = random_calls([B, 2, I])
    check(open_lstm(), calls, outputs_of(open_lstm(), calls), targets=WITHOUT_MICRO)


def test_variable_tensor_in_a_loop_is_refused():
    m = Model()
    states = [([B, I], m.input("x", [B, I])), ([B, H], m.random(B, H))]
    m.output(repeat(m, 2, states, lambda body, t, x, h: [x, rnn(body, x)])[1])
    expect_refusal(m.bytes(), "state-reset", mentions="WHILE")
    calls = random_calls([B, I])
    check_reset(m.bytes(), calls, outputs_of(m.bytes(), calls))


def test_variable_tensor_in_a_branch_starts_again_each_time():
    m = Model()
    then, otherwise = m.subgraph(), m.subgraph()
    for branch in (then, otherwise):
        branch.output(rnn(branch, branch.input("x", [B, I])))
    options = table("IfOptions", thenSubgraphIndex=then.index, elseSubgraphIndex=otherwise.index)
    m.output(m.op("IF", [m.input("flag", [1], bool), m.input("x", [B, I])], [B, H], options))
    flags = [True, True, False, True, False, False]
    rows = random_calls([B, I], count=len(flags))
    calls = [[np.array([flag]), x] for flag, [x] in zip(flags, rows, strict=True)]
    assert not layers_of(check(m.bytes(), calls, outputs_of(m.bytes(), calls))["onnx"])


@pytest.mark.parametrize("is_first_run", [False, True])
def test_resource_variable(is_first_run):
    m = with_variable()
    x = m.input("x", [3])
    before = read(m)
    m.add("ASSIGN_VARIABLE", [handle(m), add(m, before, x)], [])
    m.output(before if is_first_run else read(m))
    assert set(layers_of(check_model(m, random_calls([3]))["tflite"])) == {"total"}


def test_resource_variable_in_a_loop_whose_results_are_unused():
    def step(body, _, x):
        body.add("ASSIGN_VARIABLE", [handle(body), add(body, read(body), x)], [])
        return [body.op("TANH", [x])]

    m = with_variable()
    m.output(read(m))
    repeat(m, 3, [([3], m.input("x", [3]))], step)
    check_model(m, random_calls([3]))


@pytest.mark.parametrize("first", TARGETS[1:])
def test_result_converts_again(first):
    m = with_variable()
    m.add("ASSIGN_VARIABLE", [handle(m), add(m, read(m), m.input("x", [3]))], [])
    m.output(read(m))
    calls = random_calls([3])
    result = convert_to_tflite(m.bytes(), "--target", first)
    check(result.content, calls, outputs_of(m.bytes(), calls))


class Account(tf.Module):
    def __init__(self):
        self.total = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")], autograph=False)
    def add(self, x):
        return {"y": self.total.assign_add(x) + x}

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")], autograph=False)
    def scale(self, x):
        return {"y": self.total * x}

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")], autograph=False)
    def overwrite(self, x):
        self.total.assign(x)
        return {"y": x + 1}


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    module, folder = Account(), tmp_path_factory.mktemp("account")
    keys = ("add", "scale", "overwrite")
    tf.saved_model.save(module, folder, {key: getattr(module, key) for key in keys})
    return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()


@pytest.mark.parametrize("resolver", RESOLVERS)
@pytest.mark.parametrize("first", ["add", "scale", "overwrite"])
def test_signatures_share_a_variable(account, first, resolver):
    keys = [first, "scale", "add", "add", "scale", "overwrite", "add", "scale"]
    both = [each.interpreter(resolver) for each in (as_result(account), convert_to_tflite(account))]
    for key, [x] in zip(keys, random_calls([2], count=len(keys)), strict=True):
        want, got = (each.get_signature_runner(key)(x=x)["y"] for each in both)
        assert_close(got, want, key)


def test_one_of_the_signatures_that_share_a_variable(account):
    calls = random_calls([2])
    for key in ("add", "scale"):
        interpreter = as_result(account).interpreter()
        wanted = [[interpreter.get_signature_runner(key)(x=x)["y"]] for [x] in calls]
        results = check(account, calls, wanted, "--signature", key)
        assert bool(layers_of(results["onnx"])) == (key == "add")


def test_signature_runner_keeps_the_state():
    m, shape, _ = lstm()
    calls = random_calls(shape)
    runner = convert_to_tflite(m.bytes()).interpreter().get_signature_runner()

    def caller(arrays):
        return list(runner(x=arrays[0]).values())

    caller.name = "the signature"
    play(caller, calls, outputs_of(m.bytes(), calls))
