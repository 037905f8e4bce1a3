"""Times cellfuse's TFLite results in LiteRT on one thread, beside those of TensorFlow's converter.

Both convert the same Keras 3 model, of a fixed batch and length, since TensorFlow's result needs
the Flex delegate otherwise. Prints a Markdown table.
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

FEATURES = 40
ROUNDS = 15
CALLS_PER_ROUND = 10

Array = npt.NDArray[np.float32]


def build(kind: str, units: int, steps: int, sequences: bool) -> Any:
    keras.utils.set_random_seed(0)
    layer = (keras.layers.GRU if kind == "GRU" else keras.layers.LSTM)(
        units, return_sequences=sequences
    )
    if kind == "BiLSTM":
        layer = keras.layers.Bidirectional(layer)
    return keras.Sequential(
        [keras.Input((steps, FEATURES), batch_size=1), layer, keras.layers.Dense(8)]
    )


def by_cellfuse(model: Any, program: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "model.keras"), Path(folder, "model.tflite")
        model.save(source)
        subprocess.run([program, "convert", source, "-o", result], check=True, capture_output=True)
        return result.read_bytes()


def by_tensorflow(model: Any) -> bytes:
    with contextlib.redirect_stdout(io.StringIO()):
        return bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


def load(content: bytes, x: Array, wanted: Array) -> Callable[[], object]:
    """A function that runs the model, which must first give Keras's answer."""
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    got = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    return lambda: interpreter.invoke()


def milliseconds(runs: list[Callable[[], object]]) -> list[float]:
    """The median CPU time of a call. They take turns, so that a busy spell slows all alike."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, own in zip(runs, times, strict=True):
            start = time.thread_time()
            for _ in range(CALLS_PER_ROUND):
                run()
            own.append((time.thread_time() - start) * 1000 / CALLS_PER_ROUND)
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/bin/cellfuse"))
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    x = np.random.default_rng(0).standard_normal((1, options.steps, FEATURES), np.float32)
    print("| Layer | Units | Output | TensorFlow's, ms | cellfuse's, ms | Times as fast |")
    print("|---|---|---|---|---|---|")
    for kind in ("LSTM", "BiLSTM", "GRU"):
        for units in (64, 256):
            for sequences in (False, True):
                model = build(kind, units, options.steps, sequences)
                wanted = np.asarray(model(x))
                contents = by_tensorflow(model), by_cellfuse(model, options.program)
                theirs, ours = milliseconds([load(content, x, wanted) for content in contents])
                output = "every step" if sequences else "last step"
                figures = f"{theirs:.2f} | {ours:.2f} | {theirs / ours:.2f}"
                print(f"| {kind} | {units} | {output} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
