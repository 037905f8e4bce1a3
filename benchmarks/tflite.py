"""Times cellfuse's TFLite results in LiteRT on one thread, beside those of TensorFlow's converter.

Both convert the same Keras 3 model, of a fixed batch and length, since TensorFlow's result needs
the Flex delegate otherwise. A second table holds the summary's suggestion of --no-fuse against the
times at other sizes. Both are in Markdown.
"""

import argparse
import contextlib
import io
import itertools
import json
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
CALLS_PER_ROUND = 5

Array = npt.NDArray[np.float32]


def build(kind: str, units: int, shape: tuple[int, int, int], sequences: bool) -> Any:
    keras.utils.set_random_seed(0)
    cell = {"GRU": keras.layers.GRU, "RNN": keras.layers.SimpleRNN}.get(kind, keras.layers.LSTM)
    layer = cell(units, return_sequences=sequences)
    if kind == "BiLSTM":
        layer = keras.layers.Bidirectional(layer)
    return keras.Sequential([keras.Input(batch_shape=shape), layer, keras.layers.Dense(8)])


def by_cellfuse(model: Any, program: Path) -> tuple[list[bytes], bool]:
    """The results without and with --no-fuse, and whether the first suggests the second."""
    with tempfile.TemporaryDirectory() as folder:
        source, result, report = (Path(folder, f"m.{end}") for end in ("keras", "tflite", "json"))
        model.save(source)
        contents = []
        for options in (["--report", str(report)], ["--no-fuse"]):
            subprocess.run([program, "convert", source, "-o", result, "-q", *options], check=True)
            contents.append(result.read_bytes())
        return contents, json.loads(report.read_text())["layers"][0]["faster_unfused"]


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


def times_of(model: Any, contents: list[bytes]) -> list[float]:
    x = np.random.default_rng(0).standard_normal(model.input_shape, np.float32)
    wanted = np.asarray(model(x))
    return milliseconds([load(content, x, wanted) for content in contents])


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def against_tensorflow(program: Path, steps: int) -> None:
    print_head(
        "Layer", "Units", "Output", "TensorFlow's", "Default", "`--no-fuse`", "Times as fast"
    )
    for kind, units, sequences in itertools.product(
        ("LSTM", "BiLSTM", "GRU"), (64, 256), (False, True)
    ):
        model = build(kind, units, (1, steps, FEATURES), sequences)
        theirs, *ours = times_of(model, [by_tensorflow(model), *by_cellfuse(model, program)[0]])
        output = "every step" if sequences else "last step"
        print_row(kind, units, output, theirs, *ours, theirs / min(ours))


def suggestions(program: Path, steps: int) -> None:
    print_head("Layer", "Units", "Batch", "Features", "Fused", "`--no-fuse`", "Suggested")
    for kind, units, (batch, features) in itertools.product(
        ("LSTM", "RNN"), (16, 64, 256), ((1, FEATURES), (1, 256), (4, FEATURES))
    ):
        model = build(kind, units, (batch, steps, features), sequences=True)
        contents, is_suggested = by_cellfuse(model, program)
        times = times_of(model, contents)
        print_row(kind, units, batch, features, *times, "yes" if is_suggested else "no")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/bin/cellfuse"))
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    against_tensorflow(options.program, options.steps)
    print()
    suggestions(options.program, options.steps)


if __name__ == "__main__":
    main()
