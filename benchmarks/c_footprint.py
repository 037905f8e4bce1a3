"""The flash and RAM of a small GRU as C on a Cortex-M4, beside TFLite Micro's model and arena."""

import argparse
import bisect
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
from bench import row, table
from tflite_micro.python.tflite_micro import runtime

INPUTS, UNITS, CLASSES, STEPS = 40, 32, 8, 49
CORTEX_M4 = "arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard"
# A program of the result alone, with what it takes from the C library.
ALONE = "-nostartfiles --specs=nano.specs -Wl,--gc-sections,-e,gru_run,-u,gru_init -fstack-usage"


def write_model(path: Path) -> None:
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        gru (float[T, 1, {INPUTS}] x) => (float[1, 1, {CLASSES}] y) {{
            all, last = GRU<hidden_size = {UNITS}, linear_before_reset = 1>(x, w, r, bias)
            y = MatMul(last, head)
        }}"""
    )
    rows = 3 * UNITS
    shapes = {
        "w": (1, rows, INPUTS),
        "r": (1, rows, UNITS),
        "bias": (1, 2 * rows),
        "head": (UNITS, CLASSES),
    }
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = rng.uniform(-0.3, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def smallest_arena(model: Path) -> int:
    def runs(size: int) -> bool:
        try:
            runtime.Interpreter.from_file(str(model), arena_size=size).invoke()
        except RuntimeError:
            return False
        return True

    sizes = range(2048, 1 << 18, 16)
    return sizes[bisect.bisect_left(sizes, True, key=runs)]


def print_row(name: str, cellfuse: Path, folder: Path, *options: str) -> None:
    def run(*command: str | Path) -> str:
        return subprocess.run(
            command, cwd=folder, check=True, capture_output=True, text=True
        ).stdout

    run(cellfuse, "convert", "gru.onnx", "-o", "gru.c", *options)
    run(cellfuse, "convert", "gru.onnx", "-o", "gru.tflite", "--target=tflite-micro", *options)
    run(*f"{CORTEX_M4} {ALONE} gru.c -o gru -lm".split())
    text, data = map(int, run("arm-none-eabi-size", "gru").splitlines()[1].split()[:2])
    memory = int((folder / "gru.h").read_text().split("_MEMORY_SIZE ")[1].split()[0])
    # No function calls itself, so the sum of all frames is a bound.
    frames = [
        line.split("\t")[1] for su in folder.glob("*.su") for line in su.read_text().splitlines()
    ]
    micro = folder / "gru.tflite"
    sizes = text + data, memory, sum(map(int, frames)), micro.stat().st_size, smallest_arena(micro)
    row(name, *(f"{size:,}" for size in sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cellfuse", type=Path, default="build/bin/cellfuse")
    cellfuse = parser.parse_args().cellfuse.absolute()
    table("A call takes", "C: flash", "C: memory", "C: stack", "Micro: model", "Micro: arena")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_model(folder / "gru.onnx")
        print_row("One frame", cellfuse, folder, "--stream", "--shape", f"x=1,1,{INPUTS}")
        print_row(f"{STEPS} frames", cellfuse, folder, "--shape", f"x={STEPS},1,{INPUTS}")


if __name__ == "__main__":
    main()
