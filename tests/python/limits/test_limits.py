"""Each limit of docs/limits.md that no reader's own tests meet."""

import numpy as np
import onnx
import pytest

from limits.harness import (
    both_targets,
    expect,
    keras_file,
    keras_layer,
    text_constant,
    text_input,
    text_node,
)
from support import Graph, assert_same, convert, run
from support.tflite_model import Model


def test_axes_of_an_input():
    def model(rank):
        g = Graph()
        g.output("y", -g.input("x", [1] * rank), [1] * rank)
        return g.model()

    expect(None, model(64))
    expect("limit", model(65), mentions="64 axes")


def test_axes_that_double_with_each_node():
    g = Graph()
    x = g.input("x", [1, 1], np.int64)
    for _ in range(40):
        x = g.Gather(x, x)
    g.output("y", x, None, np.int64)
    expect("limit", g.model(), mentions="64 axes")


@both_targets
def test_elements_of_an_input(target):
    g = Graph()
    g.output("y", g.Flatten(g.input("x", [2**31 - 1] * 3)), None)
    expect("limit", g.model(), target, mentions="elements")


def nested_loops(depth):
    g = Graph()
    count = g.input("count", [], np.int64)

    def level(x, left):
        def step(_, condition, total, x):
            total = total + 1
            x = x + g.Cast(total, to=1)
            return [condition, total, level(x, left - 1) if left > 1 else g.Tanh(x)]

        return g.loop(step, count, True, [0, x])[1]

    g.output("y", level(g.input("x", [2]), depth), [2])
    return g.model()


def test_loops_in_loops():
    expect(None, nested_loops(8))
    expect(None, nested_loops(8), "tflite")
    expect("limit", nested_loops(25), mentions="loops are nested")


def test_loops_in_loops_whose_states_settle_one_by_one():
    g = Graph()
    count = g.input("count", [], np.int64)

    def level(x, left):
        def step(_, condition, x, *queue):
            x = x + g.Cast(queue[0], to=1)
            return [condition, level(x, left - 1) if left > 1 else -x, *queue[1:], queue[-1] + 1]

        return g.loop(step, count, True, [x, 0, 0, 0, 0])[0]

    g.output("y", level(g.input("x", [2]), 8), [2])
    source = g.model()
    assert_same(source, convert(source).model, {"x": np.float32([1, 2]), "count": np.array(2)})


@both_targets
def test_branches_as_deep_as_a_file_holds_them(target):
    g = Graph()
    x = g.input("x", [2])

    def level(left):
        flag = g.input(f"flag{left}", [], bool)
        return g.branch(flag, lambda: level(left - 1) if left else [-x], lambda: [x + float(left)])

    g.output("y", level(25)[0], [2])
    expect(None, g.model(), target)


@pytest.mark.parametrize("op", ["ConstantOfShape", "Expand", "Tile", "Range"])
def test_huge_constant_is_not_folded(op):
    g = Graph()
    size = 1 << 36
    operands = {"ConstantOfShape": [[size]], "Range": [0.0, float(size), 1.0]}
    huge = g.op(op, *operands.get(op, [[1.5], [size]]))
    g.output("y", g.input("x", [1]) + huge, [size])
    result = convert(g.model())
    assert result.ops[op] == 1
    assert result.model.ByteSize() < 1000


def test_constant_that_doubles_with_each_node_stops_folding():
    g = Graph()
    row = g.value(np.arange(2, dtype=np.uint8))
    for _ in range(40):
        row = g.Concat(row, row, axis=0)
    g.output("y", g.Gather(row, g.input("x", [1], np.int64)), [1], np.uint8)
    assert 1 << 20 < convert(g.model()).model.ByteSize() < 1 << 25


def test_constant_declared_far_larger_than_its_file():
    def graph(size):
        nodes = [text_input("x", [1]), text_constant("c", [size], "float_val: 2")]
        return "".join([*nodes, text_node("y", "Mul", "x", "c", T="type: DT_FLOAT")]).encode()

    expect(None, graph(1 << 20))
    expect("limit", graph(1 << 29), mentions="constants would take")


def test_range_of_vectors_that_is_not_folded():
    g = Graph()
    g.output("y", g.Range([0], g.Shape(g.input("x", [5000])) * 2, [1]), [10_000], np.int64)
    source = g.model()
    assert_same(source, convert(source).model, {"x": np.zeros(5000, np.float32)})


def test_pads_in_a_matrix_of_one_row():
    g = Graph()
    g.output("y", g.Pad(g.input("x", [2]), g.input("pads", [1, 2], np.int64)), ["size"])
    source = g.model()
    assert_same(
        source, convert(source).model, {"x": np.float32([1, 2]), "pads": np.int64([[1, 2]])}
    )


def test_results_of_one_node():
    unpack = text_node("parts", "Unpack", "x", T="type: DT_FLOAT", num=f"i: {1 << 20}")
    graph = text_input("x", [-1]) + unpack + text_node("y", "Identity", "parts")
    expect("limit", graph.encode(), mentions="100000 results")


def test_empty_strings_as_tensorflow_writes_them():
    constant = text_constant("c", [50_000], 'string_val: ""', "DT_STRING")
    graph = text_input("x", [1]) + constant + text_node("y", "Identity", "c")
    expect(None, graph.encode(), "onnx", "--outputs", "y:0")


def test_many_repeated_strings_count_together():
    names = [f"c{i}" for i in range(24)]
    nodes = [text_constant(n, [1 << 10], f'string_val: "{n:a<60000}"', "DT_STRING") for n in names]
    nodes += [text_node(f"y{name}", "Identity", name) for name in names]
    outputs = ",".join(f"y{name}:0" for name in names)
    graph = "".join([text_input("x", [1]), *nodes]).encode()
    expect("limit", graph, "onnx", "--outputs", outputs, mentions="constants would take")


def test_string_repeated_far_beyond_its_file():
    constant = text_constant("c", [1 << 20], f'string_val: "{"a" * 10_000}"', "DT_STRING")
    graph = text_input("x", [1]) + constant + text_node("y", "Identity", "c")
    expect("limit", graph.encode(), "onnx", "--outputs", "y:0", mentions="repeats a string")


@both_targets
def test_huge_state_is_not_allocated(target):
    m = Model()
    m.output(m.op("ADD", [m.input("x", [1]), m.state(1 << 20, 1 << 20)]))
    expect(None, m.bytes(), target)


def test_keras_models_that_share_their_way_into_depth():
    layers = [keras_layer("ReLU", "level0", shared=0)]
    for level in range(1, 2000):
        inner = keras_layer(layers[-1]["class_name"], f"level{level - 1}", shared=level - 1)
        layers.append(keras_layer("Sequential", f"level{level}", shared=level, layers=[inner]))
    expect(None, keras_file(layers[:32]))
    expect("limit", keras_file(layers), mentions="nested")


def test_keras_wrappers_that_double_what_they_wrap():
    layer = keras_layer("ReLU", "innermost")
    for _ in range(30):
        layer = keras_layer("Bidirectional", "wrapper", layer=layer)
    expect("limit", keras_file([layer]), mentions="layers")


def test_batch_too_large_to_check(tmp_path):
    def model(batch):
        g = Graph()
        x, h = g.input("x", ["T", batch, 3]), g.input("h", [batch, 4])
        w, r = g.random(3, 4), g.random(4, 4)
        g.output("y", g.scan(lambda h, x: [g.Tanh(x @ w + h @ r)], [h], [x])[0], [batch, 4])
        return g.model()

    assert convert(model(4096)).fused == {"RNN": 1}
    # An ONNX result's batch is open until the end, so only TFLite's is checked at its size.
    assert convert(model(1 << 25)).fused == {"RNN": 1}
    onnx.save(model(1 << 25), tmp_path / "model.onnx")
    assert (
        "[check-inconclusive]" in run("inspect", tmp_path / "model.onnx", "--target=tflite").stdout
    )
