"""Integer results of three public models in TFLite Micro, beside TensorFlow's.

The folder holds DTLN's model_1.tflite, RNNoise's weights.hdf5, and Micro's trained_lstm.tflite, in
any subfolders. Both converters get the same generated samples, and are measured on others.
"""

import multiprocessing
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "build/python"), str(ROOT / "tests/python/support")]

import runtime_worker  # noqa: E402

import cellfuse  # noqa: E402

Call = list[NDArray[Any]]
RATE, CLIP_STEPS, CLIPS = 16000, 20, 40


def spectra(rng: np.random.Generator, frames: int) -> NDArray[Any]:
    """Of a voice-like sound in noise: harmonics of a gliding pitch, in syllables."""
    time = np.arange(128 * frames + 384) / RATE
    pitch = rng.uniform(90, 250) * (1 + 0.1 * np.sin(2 * np.pi * rng.uniform(1, 4) * time))
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    voice = sum(rng.uniform(0.2, 1) / k * np.sin(k * phase) for k in range(1, 20))
    syllables = np.maximum(0, np.sin(2 * np.pi * 4 * time + rng.uniform(0, 6)))
    sound = 0.1 * voice * syllables + rng.normal(0, rng.uniform(0.002, 0.03), time.size)
    windows = np.lib.stride_tricks.sliding_window_view(sound, 512)[::128]
    return np.abs(np.fft.rfft(windows)).astype(np.float32)


def in_litert(content: bytes, calls: list[Call]) -> list[Call]:
    interpreter = Interpreter(model_content=content)
    outputs = []
    for call in calls:
        outputs.append(runtime_worker.invoke(interpreter, call))
        interpreter.reset_all_variables()
    return outputs


def dtln_calls(rng: np.random.Generator, plain: bytes) -> list[Call]:
    """Frames, each with the state that the float model has reached."""
    interpreter, calls = Interpreter(model_content=plain), []
    for _ in range(CLIPS // 4):
        state = np.zeros((1, 2, 128, 2), np.float32)
        for frame in spectra(rng, 2 * CLIP_STEPS):
            calls.append([frame[None, None], state])
            state = runtime_worker.invoke(interpreter, calls[-1])[1]
    return calls


def rnnoise_calls(rng: np.random.Generator, _: bytes) -> list[Call]:
    """22 cepstral coefficients and 12 differences of them. The 8 features of pitch are noise."""
    edges = np.unique(np.geomspace(1, 256, 28).astype(int))[:22]
    dct = np.cos(np.outer(np.arange(22) + 0.5, np.arange(22)) * np.pi / 22) * np.sqrt(2 / 22)
    calls = []
    for _clip in range(CLIPS):
        bands = np.add.reduceat((spectra(rng, CLIP_STEPS + 2) * 64) ** 2, edges, axis=1)
        cepstra = np.log10(bands + 0.01) @ dct - np.r_[12, 4, np.zeros(20)]
        first, second = (np.diff(cepstra[:, :6], n, axis=0)[-CLIP_STEPS:] for n in (1, 2))
        features = np.c_[cepstra[2:], first, second, rng.normal(0, 0.5, (CLIP_STEPS, 8))]
        calls.append([features[None].astype(np.float32)])
    return calls


def mnist_calls(rng: np.random.Generator, _: bytes) -> list[Call]:
    """One random curved stroke in each image."""
    grid, along = np.mgrid[:28, :28].reshape(2, -1, 1), np.linspace(0, 1, 60)
    calls = []
    for _image in range(5 * CLIPS):
        path = [
            np.polyval(np.polyfit([0, 0.3, 0.7, 1], p, 3), along)
            for p in rng.uniform(6, 22, (2, 4))
        ]
        distance = np.hypot(grid[0] - path[0], grid[1] - path[1]).min(1).reshape(1, 28, 28)
        calls.append([np.clip(2 - distance, 0, 1).astype(np.float32)])
    return calls


def by_tensorflow(path: Path, samples: list[Call], unroll: bool) -> bytes:
    import tensorflow as tf
    import tf_keras

    if path.suffix == ".tflite":
        from tensorflow.lite.python import convert
        from tensorflow.lite.python.optimize import calibrator

        model = calibrator.add_intermediate_tensors(path.read_bytes())
        measured = calibrator.Calibrator(model).calibrate(lambda: iter(samples))
        return bytes(convert.mlir_quantize(measured))
    custom = {"WeightClip": lambda **_: None}
    saved = tf_keras.models.load_model(path, custom, compile=False)

    def copy(layer: Any) -> Any:
        changes = {"unroll": unroll} if isinstance(layer, tf_keras.layers.GRU) else {}
        return type(layer).from_config(layer.get_config() | changes)

    x = tf_keras.Input(batch_shape=samples[0][0].shape)
    model = tf_keras.models.clone_model(saved, x, copy)
    model.set_weights(saved.get_weights())
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.representative_dataset = lambda: iter(samples)
    return bytes(converter.convert())


def measure(content: bytes, calls: list[Call], wanted: list[Call]) -> str:
    """Each call has a fresh interpreter, since TensorFlow's fused LSTM would keep its state."""
    count, arena = len(wanted[0]), 1 << 22
    got = [runtime_worker.run_micro(content, arena, 0, [call], count)[0] for call in calls]
    decibels = []
    for at in range(count):
        theirs = np.array([outputs[at] for outputs in wanted], float)
        # TensorFlow orders the outputs by their names.
        ours = np.array([next(y for y in ys if y.shape == theirs.shape[1:]) for ys in got])
        decibels.append(10 * np.log10(np.sum(theirs**2) / np.sum((ours - theirs) ** 2)))
    least = runtime_worker.least_arena(content, arena, 0)
    return f"{', '.join(f'{db:.1f}' for db in decibels)} | {len(content):,} | {least:,}"


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, which a converter or a runtime may end. Raises RuntimeError then."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        try:
            return child.submit(function, *arguments).result()
        except BrokenProcessPool:
            raise RuntimeError("crashes") from None


def report(
    name: str, path: Path, make: Callable[[np.random.Generator, bytes], list[Call]], **options: Any
) -> None:
    plain = cellfuse.convert(path, target="tflite", **options).data
    samples, calls = (make(np.random.default_rng(seed), plain) for seed in (0, 1))
    wanted = in_litert(plain, calls)
    for bits in ("int8", "int16"):
        result = cellfuse.convert(
            path, target="tflite-micro", quantize=bits, calibration=samples, **options
        )
        print(f"| {name} | cellfuse, {bits} | {apart(measure, result.data, calls, wanted)} |")
    for unroll in (False,) if path.suffix == ".tflite" else (False, True):
        try:
            row = apart(measure, apart(by_tensorflow, path, samples, unroll), calls, wanted)
        except Exception as error:  # Whatever TensorFlow raises, it has no result.
            row = f"{str(error).strip().splitlines()[-1][:80]} | |"
        print(f"| {name} | TensorFlow, int8{', unrolled' * unroll} | {row} |", flush=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FOLDER\n\n{__doc__}")
    warnings.simplefilter("ignore", cellfuse.ConversionWarning)

    def find(name: str) -> Path:
        return min(Path(sys.argv[1]).rglob(name), default=None) or sys.exit(f"there is no {name}")

    print("| Model | Result | dB | File, bytes | Arena, bytes |\n|---|---|---|---|---|")
    report("DTLN", find("model_1.tflite"), dtln_calls)
    report(
        "RNNoise", find("weights.hdf5"), rnnoise_calls, shapes={"main_input": [1, CLIP_STEPS, 42]}
    )
    report("MNIST", find("trained_lstm.tflite"), mnist_calls, reset_state=True)


if __name__ == "__main__":
    main()
