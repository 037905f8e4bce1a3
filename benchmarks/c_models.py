"""The models of `make bench-c`, in Keras 3, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import models


@dataclass(frozen=True)
class Case:
    build: Callable[[], Any]
    shape: tuple[int, ...]
    """Of the input. The second size is the steps of a call."""
    is_stream: bool = False
    vocabulary: int = 0


def _model(features: int, compute: Callable[[Any, Any], Any]) -> Any:
    import keras

    keras.utils.set_random_seed(0)
    x = keras.Input((None, features), name="x")
    return keras.Model(x, compute(keras.layers, x))


def _one_layer(kind: str, units: int, layers: Any, x: Any) -> Any:
    return getattr(layers, kind)(units, return_sequences=True)(x)


def _dtln_mask(layers: Any, x: Any) -> Any:
    """DTLN's first network, from the magnitudes of a spectrum to their mask."""
    hidden = _one_layer("LSTM", 128, layers, _one_layer("LSTM", 128, layers, x))
    return layers.Dense(x.shape[-1], "sigmoid")(hidden)


def _dtln_samples(layers: Any, x: Any) -> Any:
    """Its second, which masks a frame of samples in a learned basis."""
    encoded = layers.Conv1D(256, 1, use_bias=False)(x)
    mask = _dtln_mask(layers, layers.LayerNormalization()(encoded))
    return layers.Conv1D(512, 1, use_bias=False)(layers.Multiply()([encoded, mask]))


def _rnnoise(layers: Any, x: Any) -> Any:
    def gru(units: int, activation: str, *parts: Any) -> Any:
        joined = layers.Concatenate()(list(parts)) if len(parts) > 1 else parts[0]
        return layers.GRU(units, activation, reset_after=False, return_sequences=True)(joined)

    dense = layers.Dense(24, "tanh")(x)
    voice = gru(24, "tanh", dense)
    clean = gru(96, "tanh", voice, gru(48, "relu", dense, voice, x), x)
    gains, activity = layers.Dense(22, "sigmoid")(clean), layers.Dense(1, "sigmoid")(voice)
    return layers.Concatenate()([gains, activity])


def _amplifier(layers: Any, x: Any) -> Any:
    return layers.Add()([x, layers.Dense(1)(_one_layer("LSTM", 32, layers, x))])


def _stream(features: int, compute: Callable[[Any, Any], Any], steps: int = 1) -> Case:
    return Case(partial(_model, features, compute), (1, steps, features), is_stream=True)


CASES = {
    **{
        f"{kind.lower()}-{units}-frame": _stream(40, partial(_one_layer, kind, units))
        for kind in ("LSTM", "GRU")
        for units in (32, 64, 128)
    },
    "rnnoise-frame": _stream(42, _rnnoise),
    "dtln-1-frame": _stream(257, _dtln_mask),
    "dtln-2-frame": _stream(512, _dtln_samples),
    "amplifier-sample": _stream(1, _amplifier),
    "amplifier-512": _stream(1, _amplifier, 512),
    **{
        name: Case(
            partial(models.build, model),
            model.shape[:2] if model.vocabulary else model.shape,
            vocabulary=model.vocabulary,
        )
        for name, model in models.MODELS.items()
        if name != "lstm-4x1024"
    },
}


def multiplications_of(model: Any, case: Case) -> int:
    """In the matrix products of one call."""
    count = 0
    for layer in model.layers:
        if type(layer).__name__ != "Embedding":
            weights = sum(w.size for w in layer.get_weights() if w.ndim > 1)
            steps = case.shape[1] if weights and len(layer.input.shape) == 3 else 1
            count += weights * steps * case.shape[0]
    return count
