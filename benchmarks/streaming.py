"""Times one frame of streamed denoisers, beside hand-written streams of the same networks.

Ours come from PyTorch's export for whole clips. The hand-written ones are exported from PyTorch for
ONNX Runtime, and converted from TensorFlow for LiteRT. Each must first give PyTorch's answer for a
whole clip. A time is that of the runtime's call alone, on one thread. A second table times
LiteRT's calls of several frames, which can be resized, beside those of --unroll, which cannot.
"""

import argparse
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import denoisers
import measure
import numpy as np
import onnx
import onnxruntime
import torch
from ai_edge_litert.interpreter import Interpreter
from denoisers_by_hand import tflite_of
from numpy.typing import NDArray

FRAMES, SEVERAL, ROUNDS, CALLS_PER_ROUND = 24, 4, 60, 50

Array = NDArray[np.float32]


class Runner:
    """A stream whose first input is the frame, and whose first output is its answer."""

    nodes: int
    shapes: list[Any]
    call: Callable[[], object]

    def step(self, inputs: list[Array]) -> list[Array]:
        raise NotImplementedError

    def check(self, clip: Array, wanted: Array, axis: int) -> None:
        states = [np.zeros(shape, np.float32) for shape in self.shapes[1:]]
        calls = FRAMES // self.shapes[0][axis]
        for frame, want in zip(*(np.split(a, calls, axis) for a in (clip, wanted)), strict=True):
            got, *states = self.step([np.ascontiguousarray(frame), *states])
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)

    def repeat(self) -> None:
        for _ in range(CALLS_PER_ROUND):
            self.call()


class InOnnxRuntime(Runner):
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.shapes = [port.shape for port in self._session.get_inputs()]
        self.nodes = sum(node.op_type != "Constant" for node in onnx.load(path).graph.node)

    def step(self, inputs: list[Array]) -> list[Array]:
        feeds = {port.name: a for port, a in zip(self._session.get_inputs(), inputs, strict=True)}
        self.call = lambda: self._session.run(None, feeds)
        return list(self._session.run(None, feeds))


class InLiteRt(Runner):
    def __init__(self, content: bytes, *, by_signature: bool = False) -> None:
        self._lite = Interpreter(model_content=content, num_threads=1)
        self._inputs, self._outputs = (
            self._lite.get_input_details(),
            self._lite.get_output_details(),
        )
        if by_signature:
            signature = self._lite.get_signature_runner()
            both = signature.get_input_details(), signature.get_output_details()
            self._inputs, self._outputs = ([ports[key] for key in sorted(ports)] for ports in both)
            del signature
        self.nodes = len(self._lite._get_ops_details())
        self._lite.allocate_tensors()
        self.shapes = [port["shape"] for port in self._inputs]
        self.call = self._lite.invoke

    def step(self, inputs: list[Array]) -> list[Array]:
        for port, array in zip(self._inputs, inputs, strict=True):
            self._lite.set_tensor(port["index"], array)
        self._lite.invoke()
        return [self._lite.get_tensor(port["index"]) for port in self._outputs]


def export(module: torch.nn.Module, inputs: list[torch.Tensor], path: Path, **options: Any) -> Path:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, tuple(inputs), path, dynamo=False, opset_version=17, **options)
    return path


def sizes_of(model: denoisers.Denoiser, frames: int) -> list[int]:
    return [frames if at == model.time_axis else size for at, size in enumerate(model.frame)]


def stream_of(program: Path, source: Path, result: Path, sizes: Iterable[int], *flags: str) -> Path:
    shape = "x=" + ",".join(map(str, sizes))
    command = [program, "convert", source, "-o", result, "--stream", "--shape", shape, *flags]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return result


def microseconds_of(first: Runner, second: Runner) -> list[float]:
    times = measure.run_times({"first": first.repeat, "second": second.repeat}, ROUNDS)
    return [seconds * 1e6 / CALLS_PER_ROUND for seconds in times.values()]


def rows_of(model: denoisers.Denoiser, program: Path, folder: Path) -> list[str]:
    name, axis = type(model).__name__, model.time_axis
    clip = torch.randn(sizes_of(model, FRAMES))
    stepper = denoisers.Stepper(model).eval()
    frame = torch.zeros(model.frame)
    by_hand = export(stepper, [frame, *stepper(frame)[1:]], folder / f"{name}.by_hand.onnx")
    source = export(
        model, [clip], folder / f"{name}.onnx", input_names=["x"], dynamic_axes={"x": {axis: "T"}}
    )

    def streamed(suffix: str) -> Path:
        return stream_of(program, source, folder / f"{name}.streamed.{suffix}", model.frame)

    lite = folder / f"{name}.by_hand.tflite"
    lite.write_bytes(tflite_of(model))
    pairs: dict[str, tuple[Runner, Runner]] = {
        "ONNX Runtime": (InOnnxRuntime(by_hand), InOnnxRuntime(streamed("onnx"))),
        "LiteRT": (
            InLiteRt(lite.read_bytes(), by_signature=True),
            InLiteRt(streamed("tflite").read_bytes()),
        ),
    }
    rows = []
    for runtime, (theirs, ours) in pairs.items():
        for runner in (theirs, ours):
            runner.check(clip.numpy(), model(clip).numpy(), axis)
        their_time, our_time = microseconds_of(theirs, ours)
        rows.append(
            f"| {name} | {runtime} | {theirs.nodes} | {ours.nodes} | {their_time:.1f} "
            f"| {our_time:.1f} | {our_time / their_time:.2f} |"
        )
    return rows


def resizable_row_of(model: denoisers.Denoiser, program: Path, folder: Path) -> str:
    """Reads the export that rows_of() has left."""
    name, clip = type(model).__name__, torch.randn(sizes_of(model, FRAMES))
    paths = folder / f"{name}.onnx", folder / f"{name}.several.tflite"
    fixed, resizable = (
        InLiteRt(stream_of(program, *paths, sizes_of(model, SEVERAL), *flags).read_bytes())
        for flags in (["--unroll"], [])
    )
    for runner in (fixed, resizable):
        runner.check(clip.numpy(), model(clip).numpy(), model.time_axis)
    fixed_time, time = microseconds_of(fixed, resizable)
    return f"| {name} | {fixed_time:.1f} | {time:.1f} | {time / fixed_time:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/bin/cellfuse"))
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    options = parser.parse_args()
    torch.manual_seed(0)
    print("| Model | Runtime | Nodes by hand | Our nodes | By hand, µs | Ours, µs | Ratio |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        folder = options.keep or Path(scratch)
        models = [kind().eval() for kind in (denoisers.NSNet2, denoisers.CRN, denoisers.GTCRN)]
        for model in models:
            print(*rows_of(model, options.program, folder), sep="\n", flush=True)
        print(f"\n| {SEVERAL} frames in LiteRT | `--unroll`, µs | Resizable, µs | Ratio |")
        print("|---|---|---|---|")
        for model in models:
            print(resizable_row_of(model, options.program, folder), flush=True)


if __name__ == "__main__":
    main()
