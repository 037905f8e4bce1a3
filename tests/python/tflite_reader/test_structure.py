"""Control flow, variables and the interface."""

import numpy as np
import pytest

from support import assert_close, convert, expect_refusal
from support.tflite_model import Model, run_litert, table
from tflite_reader.harness import check, floats, i32, run_converted


def add(m, a, b, dtype=np.float32):
    return m.op("ADD", [a, b], (), table("AddOptions"), dtype)


def handle(m, name="total"):
    return m.op("VAR_HANDLE", [], (), table("VarHandleOptions", sharedName=name), type=13)


def with_variable():
    m = Model()
    once = m.subgraph()
    once.add("ASSIGN_VARIABLE", [handle(once), once.random(3)], [])
    m.add("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=once.index))
    return m


def read(m):
    return m.op("READ_VARIABLE", [handle(m)], [3])


def repeat(m, count, states, step):
    """A WHILE of `count` steps over (shape, tensor) pairs; step(body, t, *states) -> states."""
    condition, body = m.subgraph(), m.subgraph()
    for graph in (condition, body):
        graph.input("t", [], np.int32)
        for shape, _ in states:
            graph.input("state", shape)
    condition.output(condition.op("LESS", [0, condition.ints(count)], dtype=bool))
    body.output(add(body, 0, body.ints(1), np.int32), *step(body, *body.graph.inputs))
    results = [m.tensor([], np.int32), *(m.tensor(shape) for shape, _ in states)]
    options = table("WhileOptions", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    m.add("WHILE", [m.ints(0), *(tensor for _, tensor in states)], results, options)
    return results[1:]


def test_variable_that_is_only_read_is_a_constant():
    m = with_variable()
    m.output(add(m, m.input("x", [3]), read(m)))
    assert check(m, [floats(3)]).ops == {"Add": 1}


@pytest.mark.parametrize("reads_first", [False, True])
def test_variable_is_state_if_it_is_read_before_it_is_written(reads_first):
    m = with_variable()
    x = m.input("x", [3])
    if reads_first:
        m.output(read(m))
    m.add("ASSIGN_VARIABLE", [handle(m), x], [])
    if not reads_first:
        m.output(add(m, read(m), x))
    assert bool(check(m, [floats(3)]).report["states"]) == reads_first


def test_variable_in_a_loop():
    def step(body, _, x):
        body.add("ASSIGN_VARIABLE", [handle(body), add(body, read(body), x)], [])
        return [body.op("TANH", [x])]

    m = with_variable()
    repeat(m, 4, [([3], m.input("x", [3]))], step)
    m.output(read(m))
    assert check(m, [floats(3)]).report["states"]


@pytest.mark.parametrize("reads_first", [False, True])
def test_variable_in_a_branch(reads_first):
    m = with_variable()
    then, otherwise = m.subgraph(), m.subgraph()
    then.output(then.op("NEG", [then.input("x", [3])]))
    then.add("ASSIGN_VARIABLE", [handle(then), 0], [])
    otherwise.output(otherwise.op("EXP", [otherwise.input("x", [3])]))
    options = table("IfOptions", thenSubgraphIndex=then.index, elseSubgraphIndex=otherwise.index)
    inputs = [m.input("flag", [1], bool), m.input("x", [3])]
    if reads_first:
        m.output(read(m))
    chosen = m.op("IF", inputs, [3], options)
    if not reads_first:
        m.output(chosen, read(m))
    result = check(m, *([np.array([flag]), floats(3)] for flag in (False, True)))
    assert result.report["states"]


@pytest.mark.parametrize(("steps", "backwards"), [(5, False), (5, True), (3, False)])
def test_loop_that_updates_slices(steps, backwards):
    def step(body, t, xs, h, ys):
        if backwards:
            t = body.op("SUB", [body.ints(4), t], (), table("SubOptions"), np.int32)
        x = body.op("GATHER", [xs, t], (), table("GatherOptions"))
        sums = [
            body.op(
                "FULLY_CONNECTED",
                [value, body.random(4, width), None],
                (),
                table("FullyConnectedOptions"),
            )
            for value, width in [(x, 3), (h, 4)]
        ]
        h = body.op("TANH", [add(body, *sums)])
        starts = body.op(
            "PACK",
            [t, body.ints(0), body.ints(0)],
            (),
            table("PackOptions", valuesCount=3),
            np.int32,
        )
        row = body.op("RESHAPE", [h, body.ints([1, 2, 4])])
        return [xs, h, body.op("DYNAMIC_UPDATE_SLICE", [ys, row, starts])]

    m = Model()
    states = [
        ([5, 2, 3], m.input("x", [5, 2, 3])),
        ([2, 4], m.random(2, 4)),
        ([5, 2, 4], m.random(5, 2, 4)),
    ]
    m.output(*repeat(m, steps, states, step)[1:])
    result = check(m, [floats(5, 2, 3)])
    assert result.fused == {"RNN": 1}
    assert result.loops == 0 or steps < 5


def test_composite_is_its_decomposition():
    m = Model()
    inner = m.subgraph()
    inner.output(inner.op("EXP", [inner.input("x", [3])]))
    options = table(
        "StableHLOCompositeOptions",
        name="my.exp",
        decompositionSubgraphIndex=1,
        compositeAttributes=[],
    )
    m.output(m.tensor([3]))
    m.add(
        "STABLEHLO_COMPOSITE",
        [m.input("x", [3])],
        [0],
        builtinOptions2=options,
        builtinOptions2Type=21,
    )
    x = floats(3)
    assert_close(run_converted(convert(m.bytes()), [x]), [np.exp(x)])


def chain():
    m = Model()
    x = m.op("MyFrontEnd", [m.input("x", [1, 3], shapeSignature=[-1, 3])], [1, 3], name="features")
    m.output(m.op("SKIP_GRAM", [m.op("EXP", [x], name="logits")], name="y"))
    return m.bytes()


def test_unsupported_operators_are_all_named():
    expect_refusal(
        chain(), "unsupported-operator", mentions=["MyFrontEnd, at features", "SKIP_GRAM, at y"]
    )


def test_cuts_leave_unsupported_operators_out():
    result = convert(
        chain(), "--inputs", "features", "--outputs", "logits", "--shape", "features=N,3"
    )
    x = floats(4, 3)
    assert_close(result.run({"features": x}), [np.exp(x)])
    expect_refusal(chain(), "unknown-tensor", "--outputs", "nothing")
    for option in ("--inputs", "--outputs"):
        expect_refusal(chain(), "unknown-tensor", option, "logit", mentions="mean 'logits'?")


def test_cut_that_lacks_an_input():
    m = Model()
    m.output(add(m, m.input("a", [1]), m.input("b", [1])))
    expect_refusal(m.bytes(), "ambiguous-interface", "--inputs", "a", mentions="b")


def test_dynamic_sizes_and_repeated_names():
    m = Model()
    x = m.input("x", [1, 3], shapeSignature=[-1, 3])
    y = m.op("NEG", [x], name="x")
    m.output(y, m.op("SHAPE", [x], (), table("ShapeOptions", outType=2), np.int32, name=""), x, y)
    result = check(m, [floats(4, 3)], [floats(2, 3)])
    assert [port.name for port in result.model.graph.output] == ["x_1", "tensor_2", "x_2", "x_3"]


def test_signatures():
    m = Model()
    m.root.signatureDefs = []
    for graph, name in [(m, "NEG"), (m.subgraph(), "ABS")]:
        graph.output(graph.op(name, [graph.input("x", [2], np.int32)], dtype=np.int32))
        ports = {
            side: [table("TensorMap", name=side, tensorIndex=i)]
            for i, side in enumerate(["inputs", "outputs"])
        }
        m.root.signatureDefs.append(
            table("SignatureDef", signatureKey=name, subgraphIndex=graph.index, **ports)
        )
    expect_refusal(m.bytes(), "ambiguous-interface", mentions="NEG, ABS")
    x = i32([-1, 2, 3])
    assert_close(
        run_converted(convert(m.bytes(), "--signature", "ABS", "--shape", "inputs=3"), [x]),
        [abs(x)],
    )
    assert_close(
        run_converted(convert(m.bytes(), "--signature", "NEG"), [x[:2]]),
        run_litert(m.bytes(), [x[:2]]),
    )


def test_subgraph_that_runs_itself():
    m = Model()
    flag = m.input("flag", [], bool)
    m.output(m.op("IF", [flag, flag], (), table("IfOptions"), bool))
    expect_refusal(m.bytes(), "limit")
