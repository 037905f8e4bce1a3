"""The models that are measured, as Keras 3 SavedModels with a Dense(8) head."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Model:
    name: str
    cell: str
    units: int
    layers: int
    shape: tuple[int, int, int]  # Batch, steps, and the features that the first layer gets.
    bidirectional: bool = False
    vocabulary: int = 0  # If not 0, the input is tokens, of which 0 is masked.


MODELS = {
    model.name: model
    for model in (
        Model("lstm-64", "LSTM", 64, 1, (1, 96, 8)),
        Model("gru-2x128", "GRU", 128, 2, (1, 100, 40)),
        Model("masked-bilstm-128", "LSTM", 128, 1, (1, 200, 128), True, 20000),
        Model("bilstm-3x256", "LSTM", 256, 3, (1, 300, 80), True),
        Model("lstm-128-batch-32", "LSTM", 128, 1, (32, 100, 64)),
        Model("lstm-4x1024", "LSTM", 1024, 4, (1, 50, 1024)),
    )
}


def build(model: Model) -> Any:
    import keras  # Here, so that only the process that exports pays for it.

    keras.utils.set_random_seed(0)
    features = model.shape[2]
    if model.vocabulary:
        first = keras.Input((None,), dtype="int32", name="x")
        x = keras.layers.Embedding(model.vocabulary, features, mask_zero=True)(first)
    else:
        x = first = keras.Input((None, features), name="x")
    for index in range(model.layers):
        cell = getattr(keras.layers, model.cell)
        layer = cell(model.units, return_sequences=index + 1 < model.layers)
        x = (keras.layers.Bidirectional(layer) if model.bidirectional else layer)(x)
    return keras.Model(first, keras.layers.Dense(8)(x))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        build(MODELS[name]).export(str(Path(sys.argv[1], name)), verbose=False)
