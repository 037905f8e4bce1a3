"""A small model for each kind of fault that damaged files have shown."""

import numpy as np
import pytest

from limits.harness import both_targets, expect
from support import Graph


@both_targets
@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: x + g.input("other", [2, 4]),
        lambda g, x: x + g.input("other", [2, 3], np.int64),
        lambda g, x: x @ g.random(4, 3),
        lambda g, x: g.Concat(x, x, axis=7),
        lambda g, x: g.Reshape(x, [4, 2]),
        lambda g, x: x + g.Reshape(g.random(2), [1]),
    ],
    ids=["sizes", "types", "product", "axis", "elements", "constant-elements"],
)
def test_operands_that_contradict_each_other(build, target):
    g = Graph()
    g.output("y", build(g, g.input("x", [2, 3])), None)
    expect("malformed-model", g.model(), target)


@both_targets
@pytest.mark.parametrize("sizes", [[3], [2, 2], []])
@pytest.mark.parametrize(
    "build",
    [
        lambda g, x, wrong: g.Slice(x, wrong, [1, 1], [0, 1]),
        lambda g, x, wrong: g.Slice(x, [0, 0], wrong),
        lambda g, x, wrong: g.Tile(x, wrong),
        lambda g, x, wrong: g.Pad(x, wrong),
    ],
    ids=["starts", "ends", "repeats", "pads"],
)
def test_computed_list_of_the_wrong_size(build, sizes, target):
    g = Graph()
    g.output("y", build(g, g.input("x", [2, 3]), g.input("wrong", sizes, np.int64)), None)
    expect("malformed-model", g.model(), target, mentions="cannot run")


@pytest.mark.parametrize("index", [2**63 - 1, -(2**63)])
def test_index_at_the_end_of_the_integers(index):
    g = Graph()
    _, products = g.scan(lambda h, x: [h * x] * 2, [g.input("h", [3])], [g.input("x", ["T", 3])])
    g.output("y", g.Gather(products, np.int64(index)), [3])
    expect("malformed-model", g.model(), mentions="out of range")


def test_mask_whose_batch_is_called_as_the_length():
    g = Graph()
    r = g.random(4, 4)

    def step(h, x, flags):
        h = g.Where(g.unsqueeze(flags, 1), g.Tanh(x + h @ r), h)
        return [h, h]

    sequences = [g.input("x", ["T", "N", 4]), g.input("mask", ["T", "T"], bool)]
    g.output("y", g.scan(step, [g.input("h", ["N", 4])], sequences)[1], ["T", "N", 4])
    shapes = ["--shape", "x=T,N,4", "--shape", "mask=T,T", "--shape", "h=N,4"]
    expect(None, g.model(), "tflite", *shapes)
    expect(None, g.model(), "tflite", mentions="batch-assumed")


def test_branch_that_cannot_run():
    g = Graph()
    x = g.input("x", [2, 3])
    (y,) = g.branch(g.input("flag", [], bool), lambda: [-x], lambda: [x @ g.random(4, 3)])
    g.output("y", y, [2, 3])
    expect(None, g.model(), "tflite", mentions="cannot run at these sizes")


@both_targets
def test_even_split_is_no_contradiction(target):
    g = Graph()
    left, right = g.Split(g.input("x", [2, 6]), axis=1, outputs=2)
    g.output("y", left * right, [2, 3])
    expect(None, g.model(), target)
