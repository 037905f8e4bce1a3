"""Random stacks of layers, for record.py. This runs in CNTK 2.7, and so in Python 3.6."""

import random
from collections import Counter

import cntk as C
from cntk import layers as L
from cntk import sequence as S
from models import steps, weight


class Drawing:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.fused = Counter()
        self.bidirectional = 0

    def one_of(self, *choices):
        return self.random.choice(choices)

    def size(self, largest=5):
        return self.random.randint(1, largest)

    def window(self, x):
        window = tuple(self.size(min(size, 4)) for size in x.shape[1:])
        strides = tuple(self.size(3) for _ in window)
        pad = tuple(self.one_of(False, True) for _ in window)
        kind = self.one_of(
            L.Convolution, L.Convolution, L.ConvolutionTranspose, L.MaxPooling, L.AveragePooling
        )
        if kind in (L.MaxPooling, L.AveragePooling):
            return kind(window, strides=strides, pad=pad)(x)
        return kind(window, self.size(3), strides=strides, pad=pad, activation=C.tanh)(x)

    def front(self):
        kind = self.one_of("vector", "vector", "words", "image")
        if kind == "words":
            return L.Embedding(self.size())(C.one_hot(steps((), "ids7"), 7, sparse_output=True))
        if kind == "vector":
            return steps(self.size())
        x = steps((self.size(3), *(self.size(8) for _ in range(self.size(3)))))
        return L.Dense(self.size(), activation=C.tanh)(self.window(x))

    def between(self, x):
        layer = self.one_of(
            *[lambda x: x] * 4,
            L.Stabilizer(),
            L.Dropout(0.3),
            L.BatchNormalization(),
            L.Dense(self.size(), activation=self.one_of(None, C.relu)),
            L.Delay(self.one_of(-2, -1, 1), initial_state=0.5),
            lambda x: C.splice(x, S.broadcast_as(S.last(x), x)),
        )
        return layer(x)

    def recurrent(self, x, is_last):
        kind, units = self.one_of("LSTM", "LSTM", "GRU", "RNN"), self.size()
        options = {"activation": self.one_of(C.tanh, C.tanh, C.sigmoid, C.softsign)}
        if kind != "GRU":
            options["enable_self_stabilization"] = self.one_of(False, True)
        if kind == "LSTM":
            options["use_peepholes"] = self.one_of(False, True)
            options["cell_shape"] = self.one_of(None, None, self.size())
        cell = {"LSTM": L.LSTM, "GRU": L.GRU, "RNN": L.RNNStep}[kind]
        initial = self.one_of(0, 0, 0.1, 0 if options.get("cell_shape") else weight(units))
        layer = self.one_of(L.Recurrence, L.Fold) if is_last else L.Recurrence
        directions = self.one_of([False], [True], [False, True])
        self.fused[kind] += 1
        self.bidirectional += len(directions) - 1
        outputs = [layer(cell(units, **options), back, initial)(x) for back in directions]
        return self.one_of(C.splice, C.plus)(*outputs) if len(outputs) == 2 else outputs[0]


def random_model(seed):
    """The output, and what a conversion must hold."""
    drawing = Drawing(seed)
    x, depth = drawing.front(), drawing.size(3)
    for level in range(depth):
        x = drawing.recurrent(drawing.between(x), level == depth - 1)
    if len(x.dynamic_axes) == 2:
        x = drawing.one_of(lambda x: x, S.last, S.first, S.reduce_sum, S.reduce_max)(x)
    expected = {"fused": drawing.fused, "bidirectional": drawing.bidirectional, "loops": 0}
    return L.Dense(drawing.size())(x), expected
