"""A name in a file does not prove that two sizes are equal."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support import Graph, assert_close, assert_same, convert, expect_refusal, random_feeds

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def size_names(ports):
    return [[size.dim_param for size in port.type.tensor_type.shape.dim] for port in ports]


def rnn(g, x, first):
    w, r = g.random(3, 4), g.random(4, 4)

    def step(t, go, h):
        h = g.Tanh(g.Gather(x, t) @ w + h @ r)
        return [go, h, h]

    return g.loop(step, g.size(x, 0), None, [first], name=x.name + "_rnn")


def encoder_and_decoder():
    g = Graph()
    x, target = g.input("x", ["T", "B", 3]), g.input("target", ["T", "B", 3])
    state, _ = rnn(g, x, g.Expand(0.0, g.Concat(g.Shape(x, start=1, end=2), [4], axis=0)))
    _, steps = rnn(g, target, state)
    count = g.Cast(g.size(target, 0), to=TensorProto.FLOAT)
    g.output("mean", g.ReduceSum(steps, [0], keepdims=0) / count, ["B", 4])
    g.output("steps", steps, ["T", "B", 4])
    return g.model()


def test_two_lengths_with_one_name_may_differ():
    source = encoder_and_decoder()
    result = convert(source)
    assert result.fused == {"RNN": 2}
    feeds = [{"x": floats(a, 2, 3), "target": floats(b, 2, 3)} for a, b in [(5, 2), (1, 6), (3, 3)]]
    assert_same(source, result.model, *feeds)


def test_the_runtime_is_not_told_that_the_two_lengths_are_equal():
    """It would reuse the first layer's buffers for the second, and find them too small."""
    source = encoder_and_decoder()
    inferred = onnx.shape_inference.infer_shapes(convert(source).model).graph
    sizes = {info.name: size_names([info])[0] for info in inferred.value_info}
    decoder = [node for node in inferred.node if node.op_type == "RNN"][-1]
    assert sizes[decoder.output[0]][0] not in ("T", "")


def test_the_interface_keeps_the_names():
    result = convert(encoder_and_decoder())
    assert size_names(result.model.graph.input) == [["T", "B", ""]] * 2
    assert size_names(result.model.graph.output)[1][0] == "T"
    assert [port["shape"] for port in result.report["inputs"]] == [["T", "B", 3]] * 2


def difference_of_lengths(joins):
    g = Graph()
    x, y = g.input("x", ["N", 2]), g.input("y", ["N", 2])
    g.output("difference", g.size(x, 0) - g.size(y, 0), [], np.int64)
    g.output("both", g.Concat(x, y, axis=1) if joins else x + y, ["N", None])
    return g.model()


@pytest.mark.parametrize(
    "joins, options, is_proven",
    [
        (False, [], False),
        (True, [], True),
        (False, ["--shape", "x=N,2"], False),
        (False, ["--shape", "x=M,2", "--shape", "y=M,2"], True),
    ],
)
def test_sizes_are_equal_if_an_operator_or_the_user_says_so(joins, options, is_proven):
    source = difference_of_lengths(joins)
    result = convert(source, *options)
    assert result.ops["Sub"] == (0 if is_proven else 1)
    assert_same(source, result.model, {"x": floats(3, 2), "y": floats(3 if is_proven else 1, 2)})


def test_entries_of_a_sequence_have_sizes_of_their_own():
    source = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        main (seq(float[N]) xs) => (seq(float[N]) ys, int64[1] first, int64[1] last) {
          count = SequenceLength(xs)
          none = SequenceEmpty<dtype = 1>()
          ys = Loop(count, , none) <body = step (int64 i, bool go, seq(float[N]) so_far) =>
                                                (bool go_on, seq(float[N]) more) {
            go_on = Identity(go)
            x = SequenceAt(xs, i)
            y = Neg(x)
            more = SequenceInsert(so_far, y)
          }>
          zero = Constant<value_int = 0>()
          minus_one = Constant<value_int = -1>()
          a = SequenceAt(xs, zero)
          b = SequenceAt(xs, minus_one)
          first = Shape(a)
          last = Shape(b)
        }""")
    result = convert(source)
    assert result.model.graph.input[0].type == source.graph.input[0].type
    xs = [floats(2), floats(5), floats(1)]
    assert_close(result.run({"xs": xs}), [[-x for x in xs], np.int64([2]), np.int64([1])])


def gemm(opset, shape, **attributes):
    g = Graph(opset)
    weights, bias = floats(3, 4), floats(4)
    given = weights.T.copy() if attributes.get("transB") else weights
    y = g.Gemm(g.input("x", shape), given, bias, **attributes)
    g.output("y", y, [None] * len(shape))
    g.output("sizes", g.Shape(y), [len(shape)], np.int64)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(g.model().graph, opset_imports=opsets), weights, bias


@pytest.mark.parametrize("shape, swaps", [([3], 0), ([3], 1), ([2, 5, 3], 0), (["A", 3, 5], 1)])
def test_gemm_takes_any_rank_since_opset_29(shape, swaps):
    """No runtime has that opset yet, so the oracle is the schema's formula."""
    source, weights, bias = gemm(29, shape, transA=swaps, transB=swaps, alpha=2.0, beta=0.5)
    feeds = random_feeds(source, A=2)
    x = feeds["x"].swapaxes(-1, -2) if swaps and len(shape) > 1 else feeds["x"]
    want = 2 * x @ weights + 0.5 * bias
    assert_close(convert(source, "--opset", 18).run(feeds), [want, np.int64(want.shape)])


def test_gemm_takes_only_matrices_before_opset_29():
    expect_refusal(gemm(18, [2, 5, 3])[0], "malformed-model", mentions="no matrix")
