"""Masks and lengths are right whether or not a runtime honours sequence_lens."""

import itertools

import numpy as np
import onnx
import pytest

from cells.plain import INPUTS, OUTPUTS, SEQUENCE, STATE, UNITS, fused, gru, lstm
from support import Graph, all_nodes, assert_same, convert, random_feeds

CELLS = ("LSTM", "GRU", "RNN")
DIRECTIONS = ("forward", "reverse", "bidirectional")
LENGTHS = np.array([6, 0, 1, 4], np.int32)


def ignoring_lengths(model):
    """The model as a runtime sees it that does not read sequence_lens."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for node in all_nodes(copy):
        if node.op_type in CELLS and len(node.input) > 4:
            node.input[4] = ""
    return copy


def feeds_for(model, valid, scale=1, **others):
    """The padding is NaN, and must not show."""
    feeds = random_feeds(model, T=valid.shape[0], B=valid.shape[1]) | others
    feeds["x"] = np.where(valid[..., None], feeds["x"] * np.float32(scale), np.float32("nan"))
    return feeds


def by_lengths(model, scale=1):
    return feeds_for(model, np.arange(6)[:, None] < LENGTHS, scale, lengths=LENGTHS)


def checked(model, feeds, **tolerances):
    result = convert(model)
    assert_same(model, result.model, feeds, **tolerances)
    assert_same(model, ignoring_lengths(result.model), feeds, **tolerances)
    return result


def operator(kind, direction, has_states, outputs="yhc", **attributes):
    g, ways = Graph(), 2 if direction == "bidirectional" else 1
    names = "hc" if kind == "LSTM" else "h"
    operands = [g.input("x", SEQUENCE), g.input("lengths", ["B"], np.int32)]
    operands += [g.input(f"{name}0", [ways, *STATE]) for name in names if has_states]
    if "activations" in attributes:
        attributes["activations"] = attributes["activations"] * ways
    results = fused(g, kind, *operands, directions=ways, direction=direction, **attributes)
    for name, value in zip(f"y{names}", results, strict=True):
        if name in outputs:
            g.output(name, value, ["T", ways, *STATE] if name == "y" else [ways, *STATE])
    return g.model()


@pytest.mark.parametrize(
    ("kind", "direction", "has_states"), list(itertools.product(CELLS, DIRECTIONS, (False, True)))
)
def test_lengths(kind, direction, has_states):
    model = operator(kind, direction, has_states)
    result = checked(model, by_lengths(model))
    assert result.fused == {kind: 1} and result.bidirectional == (direction == "bidirectional")


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"activations": ["Tanh", "Sigmoid", "Sigmoid"]}),
        ("GRU", {"clip": 0.5, "linear_before_reset": 1}),
        ("GRU", {"activations": ["Softsign", "Tanh"]}),
        ("RNN", {"activations": ["Sigmoid"]}),
    ],
)
def test_gates_that_never_shut(kind, attributes, direction):
    model = operator(kind, direction, False, "yh", **attributes)
    assert checked(model, by_lengths(model)).fused == {kind: 1}


def test_a_huge_state_does_not_open_the_gates():
    model = operator("LSTM", "bidirectional", False, activations=["Sigmoid", "Relu", "Relu"])
    checked(model, by_lengths(model, scale=1e7))


def test_the_runtime_may_still_skip_the_padding():
    result = convert(operator("LSTM", "bidirectional", False))
    assert all(node.input[4] for node in result.nodes if node.op_type == "LSTM")


def test_a_forward_layer_without_its_final_cell_state_keeps_its_weights():
    result = convert(operator("LSTM", "forward", True, "yh"))
    assert [1, 4 * UNITS, INPUTS] in [list(t.dims) for t in result.model.graph.initializer]


def masked_scan(g, step, xs, mask, states, backwards=False):
    def body(*arguments):
        *old, x, is_valid = arguments
        new, is_valid = step(x, *old), g.unsqueeze(is_valid, 1)
        kept = [g.Where(is_valid, *pair) for pair in zip(new, old, strict=True)]
        return [*kept, g.Where(is_valid, new[0], 0.0)]

    way = int(backwards)
    *last, ys = g.scan(
        body, states, [xs, mask], scan_input_directions=[way] * 2, scan_output_directions=[way]
    )
    return ys, *last


def with_holes(model):
    valid = np.array([[1, 1, 1, 1, 1], [0, 0, 0, 0, 0], [0, 0, 1, 0, 1], [1, 0, 1, 1, 0]], bool).T
    return feeds_for(model, valid, mask=valid)


@pytest.mark.parametrize(("cell", "state_count"), [(lstm, 2), (gru, 1)])
def test_stacked_layers_under_a_mask_with_holes(cell, state_count):
    g = Graph()
    xs, mask = g.input("x", SEQUENCE), g.input("mask", ["T", "B"], np.bool_)
    states = [g.input(f"s{i}", STATE) for i in range(state_count)]
    both = [masked_scan(g, cell(g), xs, mask, states, way)[0] for way in (False, True)]
    ys, *last = masked_scan(g, cell(g, 2 * UNITS), g.Concat(*both, axis=2), mask, states)
    g.output("y", ys, OUTPUTS)
    for index, state in enumerate(last):
        g.output(f"last{index}", state, STATE)
    result = checked(g.model(), with_holes(g.model()))
    assert result.loops == 0 and result.bidirectional == 1


def test_a_cell_state_that_cannot_stand_still_stays_in_a_loop():
    g = Graph()
    xs, mask = g.input("x", SEQUENCE), g.input("mask", ["T", "B"], np.bool_)
    w, r = g.random(INPUTS, 4 * UNITS), g.random(UNITS, 4 * UNITS)

    def step(x, h, c):
        i, f, n, o = g.split(g.clip(x @ w + h @ r, -0.5, 0.5), [UNITS] * 4, 1)
        c = g.Sigmoid(f) * c + g.Sigmoid(i) * g.Tanh(n)
        return g.Sigmoid(o) * g.Tanh(c), c

    g.output("c", masked_scan(g, step, xs, mask, [g.input(n, STATE) for n in "ab"])[2], STATE)
    assert checked(g.model(), with_holes(g.model())).reasons == ["mask"]


def test_an_operator_that_needs_its_lengths_keeps_them():
    model = operator("LSTM", "bidirectional", True, clip=0.5)
    result = convert(model)
    assert result.fused == {"LSTM": 1}
    assert_same(model, result.model, by_lengths(model))
