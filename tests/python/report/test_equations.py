"""The equations on the page are run as they are written, and must agree with ONNX Runtime."""

import re

import numpy as np
import pytest

from report.harness import page_of, show
from support import Graph, assert_close, evaluate

STEPS, INPUTS, UNITS = 4, 3, 5
GATES = {"LSTM": "iofg", "GRU": "zrn", "RNN": [""]}
FUNCTIONS = {
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "relu": lambda a: np.maximum(a, 0),
    "clip": lambda a, bound: np.clip(a, -bound, bound),
    "min": np.minimum,
    "max": np.maximum,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "where": np.where,
}
SYMBOLS = {
    "\N{MINUS SIGN}": "-",
    "\N{GREEK SMALL LETTER SIGMA}": "sigmoid",
    "\N{PRIME}": "2",
    "⊙": "*",
    "±": "",
    "≥": ">=",
    "|a|": "abs(a)",
    "&gt;": ">",
}


def python_of(markup):
    text = re.sub("</?i>", "", markup).removeprefix("= ")
    for symbol, spelling in SYMBOLS.items():
        text = text.replace(symbol, spelling)
    text = re.sub("<sub>t[-+]1</sub>", "_old", text).replace("<sub>t</sub>", "")
    text = re.sub("<sub>(.)</sub>", r"_\1", text)
    text = re.sub(r"\b([WRP](?:_.)?) ", r"\1 @ ", text)
    text = re.sub(r"(\d) ([a-z(])", r"\1 * \2", text)
    return re.sub("^(.*) if (.*), else (.*)", r"where(\2, \1, \3)", text)


def run_page(tab, weights, x, state_size=UNITS):
    """h at each step, for x: [T,I]."""
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.innerHTML))"
    rows = tab.locator(".cf-equations tr").evaluate_all(read)
    equations = [(python_of(left), python_of(right)) for left, right, _ in rows]
    names = FUNCTIONS | weights | {"h": np.zeros(state_size), "c": np.zeros(UNITS)}
    for left, right in equations:
        if left.endswith("(a)"):
            names[left.removesuffix("(a)")] = eval(f"lambda a: {right}", names)
    order = range(len(x))
    outputs = np.zeros((len(x), state_size))
    for t in reversed(order) if "</i>+1</sub>" in str(rows) else order:
        names |= {"x": x[t], "h_old": names["h"], "c_old": names["c"]}
        for left, right in equations:
            if not left.endswith("(a)"):
                names[left] = eval(right, names)
        outputs[t] = names["h"]
    return outputs.astype(np.float32)


def random(rng, *shape):
    return rng.uniform(-0.9, 0.9, shape).astype(np.float32)


def random_weights(rng, kind, state_size=UNITS):
    shapes = {"W": (UNITS, INPUTS), "R": (UNITS, state_size), "b": (UNITS,), "p": (UNITS,)}
    return {
        f"{name}_{gate}".rstrip("_"): random(rng, *shape)
        for name, shape in shapes.items()
        for gate in GATES[kind]
    }


def activations(*names, alpha=(), beta=()):
    lists = {"activations": names, "activation_alpha": alpha, "activation_beta": beta}
    return {key: list(values) for key, values in lists.items() if values}


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", {"peepholes": True, "clip": 0.75, "direction": "reverse"}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", activations("HardSigmoid", "Elu", "Softsign", alpha=[0.25, 0.5], beta=[0.5])),
        ("LSTM", activations("Sigmoid", "LeakyRelu", "LeakyRelu", alpha=[0.25, 0.5])),
        ("GRU", activations("Sigmoid", "ScaledTanh", alpha=[1.5], beta=[0.5])),
        ("GRU", {"linear_before_reset": 1, "clip": 0.75} | activations("Sigmoid", "Softplus")),
        ("RNN", activations("Affine", alpha=[-0.5], beta=[-0.25])),
        ("RNN", activations("ThresholdedRelu", alpha=[0.25])),
    ],
)
def test_fused_operators(tab, kind, attributes):
    rng = np.random.default_rng(0)
    weights = random_weights(rng, kind) | {"b_R": random(rng, UNITS)}

    def packed(name, gates=GATES[kind]):
        return np.concatenate([weights[f"{name}_{gate}".rstrip("_")] for gate in gates])[None]

    attributes = dict(attributes)
    inner = np.zeros_like(packed("b"))
    if "linear_before_reset" in attributes:
        inner[0, -UNITS:] = weights["b_R"]
    operands = [packed("W"), packed("R"), np.concatenate([packed("b"), inner], 1)]
    if attributes.pop("peepholes", False):
        operands += [None, None, None, packed("p", "iof")]
    g = Graph()
    y = g.op(kind, g.input("x", ["T", 1, INPUTS]), *operands, hidden_size=UNITS, **attributes)
    g.output("y", y, ["T", 1, 1, UNITS])
    show(tab, page_of(g.model()))
    x = random(rng, STEPS, 1, INPUTS)
    assert_close([run_page(tab, weights, x[:, 0])], [evaluate(g.model(), {"x": x})[0][:, 0, 0]])


@pytest.mark.parametrize(
    ("target", "has"),
    [("onnx", "coupled"), ("onnx", "projection"), ("onnx", "clip"), ("tflite", "clip projection")],
)
def test_loops(tab, target, has):
    rng = np.random.default_rng(1)
    size = 2 if "projection" in has else UNITS
    weights = random_weights(rng, "LSTM", size)
    weights |= {"P": random(rng, size, UNITS), "b_P": random(rng, size)}
    g = Graph()

    def step(h, c, x):
        a = {k: x @ weights[f"W_{k}"].T + h @ weights[f"R_{k}"].T for k in "iofg"}
        i, o, f = (g.Sigmoid(a[k] + weights[f"b_{k}"]) for k in "iof")
        c = (1.0 - i if "coupled" in has else f) * c + i * g.Tanh(a["g"] + weights["b_g"])
        c = g.clip(c, -0.25, 0.25) if "clip" in has else c
        h = o * g.Tanh(c)
        h = h @ weights["P"].T + weights["b_P"] if "projection" in has else h
        return [h, c, h]

    states = [np.zeros((1, width), np.float32) for width in (size, UNITS)]
    g.output("y", g.scan(step, states, [g.input("x", ["T", 1, INPUTS])])[2], ["T", 1, size])
    show(tab, page_of(g.model(), "--target", target))
    x = random(rng, STEPS, 1, INPUTS)
    assert_close([run_page(tab, weights, x[:, 0], size)], [evaluate(g.model(), {"x": x})[0][:, 0]])


def test_directions_that_differ_and_a_mask(tab):
    g = Graph()
    operands = g.input("x", ["T", 2, 3]), g.random(2, 4, 3), g.random(2, 4, 4), None
    lengths = g.input("lengths", [2], np.int32)
    y = g.RNN(*operands, lengths, direction="bidirectional", activations=["Tanh", "Relu"])
    g.output("y", y, ["T", 2, 2, 4])
    show(tab, page_of(g.model()))
    forward, backward = tab.locator(".cf-equations").all_text_contents()
    assert "tanh(W xt + R ht\N{MINUS SIGN}1)" in forward
    assert "relu(W xt + R ht+1)" in backward
    assert "ht+1 if masked" in backward
