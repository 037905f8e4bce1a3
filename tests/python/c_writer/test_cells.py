"""Every cell is one kernel, which agrees with ONNX Runtime."""

import re

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from c_writer.harness import call_of, calls_of
from c_writer.layers import LAYERS, SIZES, call_at, every_cell
from support import Graph, assert_close, random_feeds
from support.c import CResult
from support.litert import invoke
from tflite_reader import test_recurrent as tflite_cells
from tflite_writer import test_normalized_cells as normalized
from tflite_writer.layers import GATES, cases_of, onnx_layer


@pytest.fixture(scope="module")
def cells():
    model = every_cell()
    return model, CResult(model)


def test_every_kind_at_open_sizes(cells):
    model, result = cells
    assert result.fused == [kind for kind, _, _ in LAYERS]
    result.check(*(call_at(model, *sizes) for sizes in SIZES))


def test_what_is_fed_at_a_skipped_step_reaches_nothing(cells):
    model, result = cells
    inputs, wanted = call_at(model, 9, 5)
    is_skipped = np.arange(9)[:, None] >= inputs[1]
    inputs[0][is_skipped] = [np.nan, np.inf, -np.inf, 1e38, np.nan, 0, 1]
    [(_, got)] = result.run([(inputs, wanted)])
    # The first layer has no lengths.
    assert_close(got[3:], wanted[3:])


def test_an_empty_batch_or_sequence_touches_nothing_else(cells):
    model, result = cells
    inputs, wanted = call_at(model, 1, 2)
    no_steps = (
        [inputs[0][:0], 0 * inputs[1], *inputs[2:]],
        [y[: y.ndim % 4 and None] for y in wanted],
    )
    no_rows = (
        [inputs[0][:, :0], inputs[1][:0], *(a[:, :0] for a in inputs[2:])],
        [y[..., :0, :] for y in wanted],
    )
    (first_error, got), (second_error, _) = result.run([no_steps, no_rows])
    assert (first_error, second_error) == (0, 0)
    # As in ONNX Runtime, a row without steps ends in zeros.
    assert not any(y.any() for y in got)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_fixed_sizes(kind):
    model = onnx_layer(kind, batch=1, steps=13, units=20, parts=["learned states"])
    CResult(model).check(*cases_of(model, [13, 13]))


LONE = [
    ("LSTM", 20, "CF_FORWARDS"),
    ("GRU", 60, "CF_TO_AND_FRO"),
    ("LSTM", 80, "CF_SHARING"),
    ("GRU", 109, "CF_SHARING"),
]


@pytest.fixture(scope="module")
def lone():
    """Cells for a batch of one, whose states are ports, under a mask with holes."""
    g = Graph()
    xs, mask = g.input("x", ["T", 1, 19]), g.input("mask", ["T", 1, 1], np.bool_)
    for index, (kind, n, _) in enumerate(LONE):
        gates = GATES[kind]
        w, r = g.random(19, gates * n), g.random(n, gates * n, scale=n**-0.5)
        biases = g.random(gates * n), g.random(gates * n)

        def step(h, *rest, n=n, w=w, r=r, biases=biases):
            *c, x, takes = rest
            a, b = x @ w + biases[0], h @ r + biases[1]
            if c:
                i, f, new, o = g.split(a + b, [n] * 4, 1)
                new_c = g.Sigmoid(f) * c[0] + g.Sigmoid(i) * g.Tanh(new)
                new_h, c = g.Sigmoid(o) * g.Tanh(new_c), [g.Where(takes, new_c, c[0])]
            else:
                (az, ar, an), (bz, br, bn) = g.split(a, [n] * 3, 1), g.split(b, [n] * 3, 1)
                new = g.Tanh(an + g.Sigmoid(ar + br) * bn)
                new_h = new + g.Sigmoid(az + bz) * (h - new)
            new_h = g.Where(takes, new_h, h)
            return [new_h, *c, new_h]

        states = [g.input(f"before{index}_{i}", [1, n]) for i in range(1 + (kind == "LSTM"))]
        *after, ys = g.scan(step, states, [xs, mask])
        for i, state in enumerate(after):
            g.output(f"after{index}_{i}", state, [1, n])
        g.output(f"y{index}", ys, ["T", 1, n])
    model = g.model()
    result = CResult(model)
    assert result.fused == [kind for kind, _, _ in LONE]
    assert re.findall(r"(\w+), /\* pitch", result.text) == [order for _, _, order in LONE]
    return model, result


def test_a_lone_sequence_goes_on_or_starts_anew(lone):
    model, result = lone
    feeds = [random_feeds(model, seed, T=steps) for seed, steps in enumerate([1, 1, 2, 7, 1, 60])]
    calls = []
    # The sums that a run leaves are for the very bits of its h, so those are fed back.
    for goes_on, feed in zip([False, True, True, True, False, True], feeds, strict=True):
        feed["mask"][0] = True
        if goes_on:
            outputs = zip(model.graph.output, result.run(calls)[-1][1], strict=True)
            feed |= {p.name.replace("after", "before"): y for p, y in outputs if "after" in p.name}
        calls.append(call_of(model, feed))
    result.check(*calls)


def test_earlier_runs_change_no_bit_of_a_lone_sequence(lone):
    model, result = lone
    feed = random_feeds(model, 0, T=3)
    feed["mask"][:] = True
    first, second = (got for _, got in result.run([call_of(model, feed)] * 2))
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def test_layer_normalization_with_peepholes_and_a_clip():
    model = normalized.layer([normalized.centred] * 4, ["peepholes", "clip"])
    result = CResult(model).check(*calls_of(model, {"T": 4}))
    assert {"layer-norm", "peepholes", "cell-clip"} <= set(result.report["layers"][0]["features"])
    assert result.fused == ["LSTM"]


def test_a_projection_under_a_mask_with_holes():
    g = Graph()
    xs, mask = g.input("x", ["T", 3, 4]), g.input("mask", ["T", 3, 1], np.bool_)
    w, r, p, bias = g.random(4, 72), g.random(5, 72), g.random(18, 5), g.random(5)

    def step(h, c, x, takes):
        i, f, n, o = g.split(x @ w + h @ r, [18] * 4, 1)
        new_c = g.Sigmoid(f) * c + g.Sigmoid(i) * g.Tanh(n)
        new_h = g.Where(takes, (g.Sigmoid(o) * g.Tanh(new_c)) @ p + bias, h)
        return [new_h, g.Where(takes, new_c, c), new_h]

    results = g.scan(step, [g.random(3, 5), g.random(3, 18)], [xs, mask])
    for name, value, shape in zip("hcy", results, ([3, 5], [3, 18], ["T", 3, 5]), strict=True):
        g.output(name, value, shape)
    model = g.model()
    result = CResult(model).check(*calls_of(model, {"T": 1}, {"T": 30}))
    assert result.fused == ["LSTM"]
    assert "projection" in result.report["layers"][0]["features"]


def test_a_tflite_lstm_with_every_option_keeps_its_state():
    fields = {"fusedActivationFunction": tflite_cells.TANH, "cellClip": 0.7, "projClip": 0.2}
    m, shape, _ = tflite_cells.lstm(norm=True, peepholes=True, projection=True, fields=fields)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    interpreter = Interpreter(model_content=m.bytes())
    interpreter.allocate_tensors()
    calls = [([x], invoke(interpreter, [x])) for _ in range(3)]
    assert CResult(m.bytes()).check(*calls).fused == ["LSTM"]


def test_weights_that_are_fed_make_a_loop():
    g = Graph()
    w, r = g.input("w", [1, 15, 3]), g.input("r", [1, 15, 5])
    g.output("y", g.GRU(g.input("x", ["T", 4, 3]), w, r, hidden_size=5), ["T", 1, 4, 5])
    model = g.model()
    rng = np.random.default_rng(0)
    shapes = {"w": (1, 15, 3), "r": (1, 15, 5), "x": (6, 4, 3)}
    feeds = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    assert CResult(model).check(call_of(model, feeds)).fused == []
