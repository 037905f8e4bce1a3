"""Random recurrent models, saved in every format, are fused and equal to Keras."""

import importlib
import random
from collections import Counter

import pytest

from keras_reader.harness import (
    FILES,
    is_keras3,
    model_of,
    predict,
    random_inputs,
    randomize,
    run,
    save,
)
from support import assert_close, convert

OPERATORS = {"LSTM": "LSTM", "GRU": "GRU", "SimpleRNN": "RNN"}


class RandomModel:
    def __init__(self, keras, seed):
        self.keras, self.rng = keras, random.Random(seed)
        self.fused, self.bidirectional = Counter(), 0
        self.source = self.rng.choice(["floats", "masked floats", "tokens", "masked tokens"])
        shape, dtype = ((None,), "int32") if "tokens" in self.source else ((None, 4), "float32")
        self.model = randomize(model_of(keras, self.build, shape, dtype=dtype), seed)

    def chance(self, probability):
        return self.rng.random() < probability

    def build(self, L, x):
        if "tokens" in self.source:
            x = L.Embedding(7, 4, mask_zero="masked" in self.source)(x)
        elif "masked" in self.source:
            x = L.Masking()(x)
        for _ in range(self.rng.randint(0, 2)):
            block = [*self.between(L), self.recurrent(L, sequences=True)]
            if self.chance(0.25):
                block = [self.keras.Sequential([self.keras.Input((None, x.shape[-1])), *block])]
            for layer in block:
                x = layer(x)
        for layer in self.between(L):
            x = layer(x)
        return self.recurrent(L, sequences=self.chance(0.5), states=self.chance(0.3))(x)

    def between(self, L):
        choices = [
            lambda: L.Dense(self.rng.randint(2, 5), activation=self.rng.choice([None, "relu"])),
            lambda: L.Dropout(0.3),
            L.BatchNormalization,
        ]
        # With an open length, Keras 3 exports a TimeDistributed that takes the batch size for it.
        if not is_keras3(self.keras):
            choices.append(lambda: L.TimeDistributed(L.Dense(3, activation="tanh")))
        return [make() for make in self.rng.sample(choices, self.rng.randint(0, 2))]

    def cell_settings(self, kind):
        settings = {
            "units": self.rng.randint(2, 6),
            "use_bias": self.chance(0.8),
            "activation": self.rng.choice(["tanh", "tanh", "relu", "softsign", "sigmoid"]),
            "dropout": self.rng.choice([0.0, 0.0, 0.2]),
        }
        if kind != "SimpleRNN" and self.chance(0.3):
            settings["recurrent_activation"] = "hard_sigmoid"
        if kind == "GRU":
            settings["reset_after"] = self.chance(0.6)
        return settings

    def recurrent(self, L, sequences, states=False):
        form = self.rng.choice(["plain", "plain", "bidirectional", "bidirectional", "cells"])
        kinds = self.rng.choices(
            list(OPERATORS), k=self.rng.randint(1, 2) if form == "cells" else 1
        )
        self.fused.update(OPERATORS[kind] for kind in kinds)
        if form == "cells":
            cells = [getattr(L, f"{kind}Cell")(**self.cell_settings(kind)) for kind in kinds]
            cell = cells if len(cells) > 1 else cells[0]
            return L.RNN(cell, return_sequences=sequences, go_backwards=self.chance(0.2))
        settings = self.cell_settings(kinds[0])
        settings |= {"return_sequences": sequences, "return_state": states}
        if form == "bidirectional":
            self.bidirectional += 1
            mode = self.rng.choice(["concat", "concat", "sum", "mul", "ave"])
            return L.Bidirectional(getattr(L, kinds[0])(**settings), merge_mode=mode)
        settings |= {"go_backwards": self.chance(0.25), "zero_output_for_mask": self.chance(0.2)}
        return getattr(L, kinds[0])(**settings)


@pytest.mark.default_seeds(16)
def test_random_model(random_seed, tmp_path):
    keras = importlib.import_module("keras" if random_seed % 2 else "tf_keras")
    keras.backend.clear_session()
    case = RandomModel(keras, random_seed)
    sizes = [(1, 1), (2, 4), (5, 9)]
    inputs = [random_inputs(case.model, batch, length, random_seed) for batch, length in sizes]
    wanted = [predict(case.model, arrays) for arrays in inputs]
    results = {kind: convert(save(case.model, tmp_path, kind)) for kind in (*FILES, "savedmodel")}
    for kind, result in results.items():
        for arrays, want in zip(inputs, wanted, strict=True):
            assert_close(run(result, arrays), want, kind)
    for kind, result in results.items():
        found = (result.fused, result.bidirectional, result.loops)
        assert found == (dict(case.fused), case.bidirectional, 0), f"{kind}\n{result.stdout}"
