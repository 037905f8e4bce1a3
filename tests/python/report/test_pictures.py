"""The model before and after, as Chromium draws it."""

import numpy as np
import pytest

from report.harness import mixed_model, page_of, rnn_loop, rnn_step, show
from support import Graph


def test_layers_are_blocks_and_arrows_are_data(tab):
    before, after = show(tab, page_of(mixed_model()))
    assert [block.split(" | ")[1:3] for block in before.layers] == [
        ["RNN 3 → 4", "plain"],
        ["Recurrent layer", "wave"],
        ["Loop", "tally"],
    ]
    assert before.layers[0].endswith("a loop of 6 nodes")  # The Scan, its step and an Identity.
    assert after.layers[0].endswith("fused: one operator")
    assert "not fused: a loop" in after.layers[1]
    assert "fused" not in after.layers[2]
    for figure in (before, after):
        for start in ("RNN", "Recurrent layer"):
            assert figure.leads("x | ", start)
            assert figure.leads(start, "Loop")
        assert not figure.leads("RNN", "Recurrent layer")
        assert not figure.leads("Recurrent layer", "RNN")


def unrolled(steps, activation="Tanh"):
    g = Graph()
    x = g.input("x", [steps, "B", 3])
    states = [g.input("h0", ["B", 4]), g.input("h1", ["B", 5])]
    lower, upper = rnn_step(g, 3, 4, activation), rnn_step(g, 4, 5)
    for t in range(steps):
        states[0] = lower(states[0], g.Gather(x, t))
        states[1] = upper(states[1], states[0])
    g.output("y", g.Softmax(states[1]), ["B", 5])
    return g.model()


def test_interleaved_steps_part_into_their_layers(tab):
    before, after = show(tab, page_of(unrolled(6)))
    assert [block.split(" | ")[-1] for block in before.layers] == ["6 steps unrolled, 24 nodes"] * 2
    assert before.leads("RNN 3 → 4", "RNN 4 → 5")
    assert before.leads("h1", "RNN 4 → 5")
    assert not before.leads("h1", "RNN 3 → 4")
    assert len(after.layers) == 2


def test_steps_that_stay_are_one_block(tab):
    for figure in show(tab, page_of(unrolled(6, "Sin"))):
        assert sum("Recurrent layer" in b and "6 steps unrolled" in b for b in figure.layers) == 1


def test_layers_that_share_a_loop(tab):
    g = Graph()
    lower, upper = rnn_step(g, 3, 4), rnn_step(g, 4, 5)
    states = [g.random(2, 4), g.random(2, 5)]
    x = g.input("x", ["T", 2, 3])
    last = g.scan(lambda a, b, x: [a := lower(a, x), upper(b, a)], states, [x], name="both")
    g.output("y", last[1], [2, 5])
    before, after = show(tab, page_of(g.model()))
    assert before.layers == ["1 | RNN 3 → 4 | 2 | RNN 4 → 5 | both | a loop of 9 nodes"]
    assert len(after.layers) == 2
    assert after.leads("RNN 3 → 4", "RNN 4 → 5")


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_two_directions_are_one_block(tab, target):
    g = Graph()
    x = g.input("x", ["T", 2, 3])
    back = g.flip(rnn_loop(g, g.flip(x, 0), 3, 4, "back"), 0)
    g.output("y", g.Concat(rnn_loop(g, x, 3, 4, "forth"), back, axis=2), ["T", 2, 8])
    before, after = show(tab, page_of(g.model(), "--target", target))
    assert before.layers == ["1 | BiRNN 3 → 4 | forth | 2 loops, 12 nodes"]
    assert len(after.layers) == 1
    assert "back" in tab.inner_text("dl")


def test_a_layer_in_a_branch_has_its_own_block(tab):
    g = Graph()
    x = g.input("x", ["T", 2, 3])
    branches = [lambda name=name: [rnn_loop(g, x, 3, 4, name)] for name in ("left", "right")]
    g.output("y", g.branch(g.input("flag", [], np.bool_), *branches)[0], ["T", 2, 4])
    for figure in show(tab, page_of(g.model())):
        assert len(figure.layers) == 2
        assert figure.leads("left", "If")


def test_a_large_graph_has_a_small_picture(tab):
    g = Graph()
    parts = [g.Sin(g.input(f"x{i}", ["T", 2, 1])) for i in range(40)]
    y = rnn_loop(g, g.Concat(*parts, axis=2), 40, 4, "rnn")
    for i in range(400):
        y = g.Cos(y) + y
        if i % 10 == 0:
            g.output(f"y{i}", y, ["T", 2, 4])
    page = page_of(g.model())
    before, after = show(tab, page)
    assert max(len(before.blocks), len(after.blocks)) <= 12
    assert any("40 inputs" in block for block in before.blocks)
    assert int(before.total.split()[0].replace(",", "")) > 800
    assert len(page) < 40_000


def test_layers_past_the_limit_are_listed_but_not_drawn(tab):
    g = Graph()
    y = g.input("x", ["T", 2, 2])
    for i in range(50):
        y = g.squeeze(g.RNN(y, g.random(1, 2, 2), g.random(1, 2, 2), name=f"rnn{i}"), 1)
    g.output("y", y, ["T", 2, 2])
    before, _ = show(tab, page_of(g.model()))
    assert (len(before.layers), tab.locator("details").count()) == (48, 50)
    assert "2 of the 50 layers" in tab.inner_text("body")


def test_an_output_that_is_only_a_size_or_a_constant(tab):
    g = Graph()
    g.output("size", g.size(g.input("x", ["T", 3]), 0), [], np.int64)
    g.output("constant", g.random(2), [2])
    before, _ = show(tab, page_of(g.model()))
    assert before.leads("x | ", "size")
    assert tab.inner_text("h1") == "No recurrent layers"
