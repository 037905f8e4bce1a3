"""ONNX models, most of them on sequences [T,B,F]."""

import numpy as np

from integer.harness import normal
from support import Graph

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def of_x(build, shape, opset=17):
    g = Graph(opset)
    g.output("y", build(g, g.input("x", shape)), None)
    return g.model()


def dense(g, x, width, units, scale=1):
    return x @ g.random(width, units, scale=scale * np.sqrt(3 / width)) + g.random(units)


def recurrent(g, x, kind, width, units, *, directions=1, lengths=None, scale=1, **attributes):
    """[T,B,directions*units]"""
    rows = GATES[kind] * units
    y = g.op(
        kind,
        x,
        g.random(directions, rows, width, scale=scale * np.sqrt(3 / width)),
        g.random(directions, rows, units, scale=np.sqrt(1 / units)),
        g.random(directions, 2 * rows, scale=0.2),
        lengths,
        hidden_size=units,
        name=attributes.pop("name", None),
        **({"direction": "bidirectional"} if directions == 2 else {}) | attributes,
    )
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])


def along_time(g, x, layer):
    """`layer` has the channels first."""
    return g.Transpose(layer(g.Transpose(x, perm=[1, 2, 0])), perm=[2, 0, 1])


def convolution(g, x, width, units, size=3, **attributes):
    depth = width // attributes.get("group", 1)
    weights = g.random(units, depth, size, scale=np.sqrt(3 / depth / size))
    return along_time(g, x, lambda x: g.Conv(x, weights, g.random(units), **attributes))


def small_lstm():
    def build(g, x):
        return dense(g, recurrent(g, x, "LSTM", 4, 8, name="lstm"), 8, 3)

    return of_x(build, [6, 1, 4]), {"x": normal(20, 6, 1, 4)}


class RandomModel:
    """A stack of random layers, and samples for it."""

    COUNT, WIDTH = 24, 8

    def __init__(self, seed):
        self._rng = rng = np.random.default_rng(seed)
        self._g = g = Graph(seed=seed)
        self.steps, self.batch = int(rng.integers(6, 11)), int(rng.choice([1, 1, 2]))
        self.samples, self.layers = {}, []
        x = self._embedded() if rng.random() < 0.25 else self._features()
        makers = [self._dense, self._convolution, self._pool, self._gate, self._normalization]
        stack = [self._recurrent, *rng.choice([self._recurrent, *makers, *makers], 2)]
        for make in rng.permutation(stack):
            x = make(x)
            self.layers.append(make.__name__)
        g.output("y", self._head(x), None)
        self.model = g.model()

    def _pick(self, *choices):
        return choices[self._rng.integers(len(choices))]

    def _input(self, name, values):
        self.samples[name] = values
        return self._g.input(name, list(values.shape[1:]), values.dtype)

    def _features(self):
        size = self._pick(1e-3, 1, 1, 300)
        values = self._rng.standard_normal((self.COUNT, self.steps, self.batch, 5))
        x = self._input("x", ((values + self._pick(0, 1)) * size).astype(np.float32))
        return dense(self._g, x, 5, self.WIDTH, scale=1 / size)

    def _embedded(self):
        ids = self._rng.integers(0, 30, (self.COUNT, self.steps, self.batch), np.int32)
        return self._g.Gather(self._g.random(30, self.WIDTH, scale=1.5), self._input("ids", ids))

    def _activation(self, x):
        g = self._g
        return self._pick(
            *(g.Relu, g.Tanh, g.Sigmoid, g.HardSigmoid, g.HardSwish, g.LeakyRelu, g.Elu, g.Abs),
            *(g.Neg, g.Softsign, g.Softplus, g.Softmax),
            lambda x: g.clip(x, 0, 6),
            lambda x: g.clip(x, -0.7, 1.2),
            lambda x: g.PRelu(x, g.random(self.WIDTH)),
            lambda x: x * g.Sigmoid(x),
        )(x)

    def _dense(self, x):
        return self._activation(dense(self._g, x, self.WIDTH, self.WIDTH))

    def _convolution(self, x):
        attributes = self._pick(
            {"pads": [1, 1]},
            {"pads": [4, 0], "dilations": [2]},
            {"pads": [1, 1], "group": self.WIDTH},
        )
        return self._activation(convolution(self._g, x, self.WIDTH, self.WIDTH, **attributes))

    def _pool(self, x):
        pool = self._pick(self._g.MaxPool, self._g.AveragePool)
        self.steps -= 1
        return along_time(self._g, x, lambda x: pool(x, kernel_shape=[2]))

    def _gate(self, x):
        g, other = self._g, self._dense(x)
        return self._pick(
            lambda: x + other,
            lambda: x * g.Sigmoid(other),
            lambda: g.Max(x, other),
            lambda: dense(g, g.Concat(x, other * 5.0, axis=2), 2 * self.WIDTH, self.WIDTH),
            lambda: x / 3.0 - other,
        )()

    def _normalization(self, x):
        return self._g.LayerNormalization(x, self._g.random(self.WIDTH) + 1.0, epsilon=1e-2)

    def _recurrent(self, x):
        kind, directions, lengths = self._pick("LSTM", "LSTM", "GRU", "RNN"), self._pick(1, 2), None
        if self._rng.random() < 0.3:
            values = self._rng.integers(1, self.steps + 1, (self.COUNT, self.batch), np.int32)
            lengths = self._input(f"lengths{len(self.samples)}", values)
        attributes = {"linear_before_reset": self._pick(0, 1)} if kind == "GRU" else {}
        if kind == "RNN":
            attributes["activations"] = [self._pick("Tanh", "Relu")] * directions
        units = self.WIDTH // directions
        return recurrent(
            self._g,
            x,
            kind,
            self.WIDTH,
            units,
            directions=directions,
            lengths=lengths,
            **attributes,
        )

    def _head(self, x):
        g = self._g
        x = self._pick(
            lambda: x,
            lambda: g.Gather(x, 0),
            lambda: g.reduce("ReduceMean", x, 0),
            lambda: g.reduce("ReduceSum", x, 0),
            lambda: g.reduce("ReduceMax", x, 0),
        )()
        return self._pick(g.Identity, g.Softmax, g.Sigmoid, g.LogSoftmax)(
            dense(g, x, self.WIDTH, 4)
        )
