"""Functions, subgraphs, initializers, foreign operators and the interface."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import assert_close, assert_same, convert, expect_refusal, random_feeds, session


def parse(graph, opset=18):
    header = f'<ir_version: 9, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(header + graph)


def round_trip(model, *options, **sizes):
    result = convert(model, *options)
    assert_same(model, result.model, *(random_feeds(model, seed, **sizes) for seed in range(4)))
    return result


def shape_of(port):
    return [d.dim_param or d.dim_value or None for d in port.type.tensor_type.shape.dim]


FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def test_functions_are_inlined():
    model = parse(f"""
        main (float[N] x, bool c) => (float[N] y, float[N] z) {{
            y, _unused = local.Outer <slope = 0.5> (x, c)
            z = local.Leak (x)
        }}
        {FUNCTION} Outer <slope> (x, c) => (y, z) {{
            y = If (c) <
                then_branch = a () => (r) {{ r = local.Leak <alpha: float = @slope> (x) }},
                else_branch = b () => (r) {{ r = Elu <alpha: float = @slope> (x) }}>
            z = Neg (x)
        }}
        {FUNCTION} Leak <alpha: float = 0.25> (x, top) => (y) {{
            z = LeakyRelu <alpha: float = @alpha> (x)
            y = Clip (z, , top)
        }}""")
    result = convert(model)
    x = np.array([-2, 3], np.float32)
    for c, y in [(True, [-1, 3]), (False, [0.5 * np.expm1(-2), 3])]:
        assert_close(result.run({"x": x, "c": np.array(c)}), [np.float32(y), np.float32([-0.5, 3])])
    assert not result.model.functions


def test_recursive_function():
    model = parse(f"""
        main (float[N] x) => (float[N] y) {{ y = local.A (x) }}
        {FUNCTION} A (x) => (y) {{ y = local.B (x) }}
        {FUNCTION} B (x) => (y) {{ y = local.A (x) }}""")
    expect_refusal(model, "malformed-model", mentions="recursive")


def test_functions_that_expand_without_bound():
    doubling = "".join(
        f"{FUNCTION} F{i} (x) => (y) {{ t = local.F{i + 1} (x) y = local.F{i + 1} (t) }}"
        for i in range(40)
    )
    last = f"{FUNCTION} F40 (x) => (y) {{ y = Neg (x) }}"
    main = "main (float[N] x) => (float[N] y) { y = local.F0 (x) }"
    expect_refusal(parse(main + doubling + last), "limit")


def test_captures_and_shadowing():
    model = parse("""
        main (float[3] x, float[3] w) => (float[3] y, float[N,3] all, float[N,3] same) {
            n = Constant <value_int = 3> ()
            y, all, same = Loop (n, , x) <body = body (int64 i, bool go, float[3] x)
                    => (bool on, float[3] next, float[3] copy, float[3] outer) {
                on = Identity (go)
                next = Mul (x, w)
                copy = Identity (next)
                outer = Identity (w)
            }>
        }""")
    round_trip(model)


def test_loop_with_a_counter_of_rank_one_and_a_state_that_changes_rank():
    model = parse(
        """
        main (float[2,3,2] x, float s) => (float[2,3,2] y, int64[N,1] steps)
                <int64[1] n = {2}, bool[1] start = {1}> {
            y, steps = Loop (n, start, s) <body = body (int64[1] i, bool[1] go, float[] state)
                    => (bool[1] on, float[] next, int64[1] step) {
                on = Identity (go)
                sum = Add (state, x)
                next = Softmax <axis = 1> (sum)
                step = Identity (i)
            }>
        }""",
        opset=11,
    )
    round_trip(model)


def test_sequences_and_optionals():
    model = parse("""
        main (seq(float[N]) xs, optional(float[2]) maybe, float[2] x)
                => (seq(float[N]) ys, bool has) {
            more = SequenceInsert (xs, x)
            ys = SequenceMap (more) <body = body (float[N] a) => (float[N] b) { b = Neg (a) }>
            has = OptionalHasElement (maybe)
        }""")
    feeds = {"xs": [np.ones(3, np.float32)], "x": np.ones(2, np.float32)}
    assert_same(model, convert(model).model, feeds, feeds | {"maybe": feeds["x"]})


def test_outputs_that_are_inputs_constants_or_each_other():
    model = parse("""
        main (float[2] x, float[2] unused)
                => (float[2] x, float[2] a, float[2] b, float[2] w, float[2] c)
                <float[2] w = {1, 2}> {
            a = Neg (x)
            b = Neg (x)
            c = Identity (x)
        }""")
    round_trip(model)


def test_nodes_out_of_order():
    round_trip(parse("main (float[2] x) => (float[2] y) { y = Neg (t) t = Exp (x) }"))


def test_initializers_that_callers_may_override():
    model = parse("""main (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {
        t = Neg (w) y = Add (x, t) }""")
    feeds = random_feeds(model)
    assert_same(model, convert(model).model, feeds, feeds | {"w": np.float32([5, 6])})

    model.ir_version, model.opset_import[0].version = 3, 8
    assert [port.name for port in convert(model).model.graph.input] == ["x"]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    model = parse("main (float[2,3] x) => (float[2,3] y) { y = Add (x, w) }")
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    round_trip(model)


@pytest.mark.parametrize(
    "dtype", ["BOOL", "INT8", "UINT16", "INT32", "UINT32", "INT64", "UINT64", "FLOAT16", "DOUBLE"]
)
def test_tensors_in_typed_lists(dtype):
    model = parse("main (int64[2] i) => (float[2] y) { t = Gather (w, i) y = Cast <to = 1> (t) }")
    values = [1, 0, 1] if dtype == "BOOL" else [100, 3, 7]
    model.graph.initializer.append(
        helper.make_tensor("w", getattr(TensorProto, dtype), [3], values)
    )
    round_trip(model)


def test_foreign_operators_come_through():
    model = parse("""main (float[N,4] x) => (float[N,4] y) <float[1,4] t> {
        t = com.microsoft.QuickGelu <alpha = 1.25> (x)
        s = Shape (t)
        y = Reshape (t, s)
    }""")
    result = convert(model)
    del model.graph.value_info[:]  # Its batch size is wrong, and must not be relied on.
    assert_same(model, result.model, random_feeds(model, N=3))
    assert [entry.domain for entry in result.model.opset_import] == ["", "com.microsoft"]


def test_foreign_operator_with_a_subgraph():
    model = parse("""main (float[2] x) => (float[2] y) {
        t = Exp (x)
        y, "", z = local.Mystery <tags = ["a"], step = g (float[2] a) => (float[2] b) {
            b = Add (a, t) }> (x, , x)
    }""")
    exp, mystery = convert(model).model.graph.node
    attributes = {a.name: helper.get_attribute_value(a) for a in mystery.attribute}
    assert (list(mystery.input), [bool(name) for name in mystery.output]) == (
        ["x", "", "x"],
        [True, False, True],
    )
    assert attributes.keys() == {"tags", "step"}
    assert exp.output[0] in attributes["step"].node[0].input


def test_maps_come_through():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        main (float[N,2] x) => (seq(map(int64, float)) y) {
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5]> (x) }""")
    feeds = random_feeds(model, N=2)
    assert convert(model).run(feeds) == session(model).run(None, feeds)


def test_metadata_comes_through():
    model = parse("main (float[N] x) => (float[N] y) { y = Neg (x) }")
    model.doc_string, model.domain, model.model_version = "About", "org.example", 7
    model.graph.doc_string, model.graph.input[0].doc_string = "Graph", "Samples"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    helper.set_model_props(model, {"author": "é", "labels": "a,b"})
    result = convert(model).model
    for field in ("doc_string", "domain", "model_version", "metadata_props"):
        assert getattr(result, field) == getattr(model, field)
    assert (result.graph.doc_string, result.graph.input) == ("Graph", model.graph.input)


def test_declared_shapes_are_not_trusted():
    model = parse("""main (float[N,3] x) => (float[1,3] y, float[1,3] twice) <float[1,3] t> {
        t = Neg (x)
        s = Shape (t)
        y = Reshape (t, s)
        twice = Concat <axis = 0> (t, t)
    }""")
    result = convert(model)
    assert [shape_of(port) for port in result.model.graph.output] == [["N", 3], [None, 3]]
    assert result.run(random_feeds(model, N=4))[0].shape == (4, 3)


def test_placeholder_sizes_are_not_equal():
    model = parse("main (float[A,A] x) => (int64[2] y) { t = Transpose (x) y = Shape (t) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = "None"
    assert_same(model, convert(model).model, {"x": np.zeros((2, 3), np.float32)})


CHAIN = """main (float[N,3] x, float[N,3] b) => (float[N,3] y) {
    t = Neg (x) u = Exp (t) y = Add (u, b) }"""


def test_cuts():
    result = convert(parse(CHAIN), "--inputs", "t", "--outputs", "u")
    graph = result.model.graph
    assert [(p.name, shape_of(p)) for p in [*graph.input, *graph.output]] == [
        ("t", ["N", 3]),
        ("u", ["N", 3]),
    ]
    t = np.ones((2, 3), np.float32)
    assert_close(result.run({"t": t}), [np.exp(t)])
    expect_refusal(parse(CHAIN), "ambiguous-interface", "--inputs", "t", mentions="b")
    expect_refusal(parse(CHAIN), "unknown-tensor", "--outputs", "nope", mentions="nope")


def test_shape_option():
    options = ["--shape", "x=9,9", "--shape", "x=batch,3", "--shape", "b="]
    graph = convert(parse(CHAIN), *options).model.graph
    assert [shape_of(p) for p in [*graph.input, *graph.output]] == [["batch", 3], [], ["batch", 3]]
    expect_refusal(parse(CHAIN), "unknown-tensor", "--shape", "t=1", mentions="x, b")


@pytest.mark.parametrize(
    ("nodes", "mention"),
    [
        ("y = Add (x)", "at least 2 inputs"),
        ("y = Neg (x, x)", "at most 1"),
        ("y = Add (x, i)", "mixes inputs"),
        ("y = Exp (i)", "cannot take"),
        ("y, z = Neg (x)", "2 outputs"),
        ("y = Concat (x, x)", "lacks its attribute axis"),
        ("y = Concat <axis = 1.5> (x, x)", "wrong type"),
        ("y = Neg <axis = 1> (x)", "no attribute axis"),
        ("y = Cast <to = 99> (x)", "no element type"),
        ("y = Neg (nothing)", "nothing defines"),
        ("t = Neg (y) y = Neg (t)", "cycle"),
        ("y = Neg (x) y = Exp (x)", "defined twice"),
        ("y = other.Neg (x)", "domain other"),
        ("y = Scan <num_scan_inputs = 1, body = b () => (r) { r = Neg (x) }> (x)", "subgraph"),
    ],
)
def test_malformed_nodes(nodes, mention):
    model = parse(f"main (float[2] x, int64[2] i) => (float[2] y) {{ {nodes} }}")
    expect_refusal(model, "malformed-model", mentions=mention)


def test_all_unknown_operators_are_listed():
    model = parse("main (float[2] x) => (float[2] y) { t = Foo (x) y = Bar (t) z = Baz (x) }")
    message = expect_refusal(model, "unsupported-operator", mentions=["Foo", "Bar"])
    assert "Baz" not in message
