"""Measures cellfuse, tf2onnx and the floor side by side; docs/performance.md has the method."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from graphs import write_floor, write_normalized_loop, write_plain, write_unrolled
from measure import cost_of, run_times, runner
from models import MODELS, Model
from numpy.typing import NDArray


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings: str) -> None:
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def input_of(model: Model) -> NDArray[Any]:
    rng = np.random.default_rng(0)
    if model.vocabulary:  # With no masked step, there is as much to do as in the floor.
        return rng.integers(1, model.vocabulary, model.shape[:2], np.int32)
    return rng.standard_normal(model.shape, np.float32)


def convert_all(models: list[Model], cellfuse: Path, tf2onnx: Path, folder: Path) -> None:
    table("Model", "Weights", "cellfuse", "tf2onnx", "Times as fast")
    gains = []
    for model in models:
        source = folder / model.name
        if not source.exists():
            script = Path(__file__).with_name("models.py")
            subprocess.run([sys.executable, script, folder, model.name], check=True)
        result = folder / f"{model.name}.cellfuse.onnx"
        ours = cost_of(cellfuse, "convert", source, "-o", result, repeats=3)
        cost_of(
            cellfuse, "convert", source, "-o", folder / f"{model.name}.int8.onnx", "--quantize=int8"
        )
        options = ["--saved-model", str(source), "--output", f"{source}.tf2onnx.onnx", "--opset=17"]
        theirs = cost_of(tf2onnx, "-m", "tf2onnx.convert", *options)
        gains.append(theirs.seconds / ours.seconds)
        costs = (f"{cost.seconds:.3f} s, {cost.megabytes:.0f} MB" for cost in (ours, theirs))
        row(model.name, f"{result.stat().st_size / 1e6:.1f} MB", *costs, f"{gains[-1]:.0f}")
    row("Geometric mean", "", "", "", f"{statistics.geometric_mean(gains):.0f}")


def run_all(models: list[Model], folder: Path, rounds: int) -> None:
    table("Model", "Floor", "cellfuse", "tf2onnx", "int8", "int8's error")
    for model in models:
        x = input_of(model)
        tools = ("cellfuse", "tf2onnx", "int8")
        runners = {tool: runner(folder / f"{model.name}.{tool}.onnx", x) for tool in tools}
        exact, theirs, rough = (runners[tool]()[0] for tool in tools)
        np.testing.assert_allclose(exact, theirs, rtol=1e-4, atol=1e-5)
        write_floor(model, folder / "floor.onnx")
        steps = np.random.default_rng(0).standard_normal(model.shape, np.float32)
        runners["floor"] = runner(folder / "floor.onnx", steps.transpose(1, 0, 2).copy())
        times = run_times(runners, rounds)
        row(
            model.name,
            f"{times['floor'] * 1e3:.2f} ms",
            *(f"{times[tool] / times['floor']:.2f}" for tool in tools),
            f"{np.abs(rough - exact).max() / np.abs(exact).max():.1%}",
        )


def hoist(cellfuse: Path, folder: Path, rounds: int) -> None:
    table("Loop that cannot fuse", "Source", "Result", "Times as fast")
    source, result = folder / "loop.onnx", folder / "hoisted.onnx"
    for width, units in ((128, 128), (512, 256)):
        write_normalized_loop(100, width, units, source)
        cost_of(cellfuse, "convert", source, "-o", result)
        x = np.random.default_rng(0).standard_normal((100, 1, width), np.float32)
        runners = {"source": runner(source, x), "result": runner(result, x)}
        np.testing.assert_allclose(runners["result"](), runners["source"](), rtol=1e-4, atol=1e-5)
        before, after = run_times(runners, rounds).values()
        times = (f"{seconds * 1e3:.2f} ms" for seconds in (before, after))
        row(f"Layer-norm LSTM {units} (1, 100, {width})", *times, f"{before / after:.2f}")


def scale_up(cellfuse: Path, older: Path | None, folder: Path) -> None:
    table("ONNX source", "cellfuse", *(["The older build", "Times as fast"] if older else []))
    folder.mkdir(exist_ok=True)
    source, result = folder / "source.onnx", folder / "result.onnx"

    def convert(name: str, reference: Path, *shape: int) -> None:
        programs = [older, cellfuse] if older else [cellfuse]
        costs = [cost_of(program, "convert", source, "-o", result) for program in programs][::-1]
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        expected = runner(reference, x)()
        np.testing.assert_allclose(runner(result, x)(), expected, rtol=1e-4, atol=1e-5)
        cells = [f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB" for cost in costs]
        row(name, *cells, *(f"{cost.seconds / costs[0].seconds:.1f}" for cost in costs[1:]))
        for file in folder.iterdir():
            file.unlink()

    for steps in (1000, 10000):
        # ONNX Runtime needs many minutes to load 10,000 unrolled steps, so it runs their twin.
        twin = folder / "twin.onnx"
        write_unrolled(steps, source, twin)
        convert(f"LSTM 32, {steps:,} unrolled steps", twin, steps, 1, 32)
    write_plain(50000, source, has_products=False)
    convert("50,000 element-wise nodes", source, 1, 16)
    write_plain(10000, source, has_products=True)
    convert("10,000 nodes of dense layers", source, 1, 16)
    for layers in (4, 40, 68):
        write_floor(Model("large", "LSTM", 1024, layers, (1, 2, 1024)), source)
        size = source.with_suffix(".weights").stat().st_size
        convert(f"{layers} x LSTM 1024, {size / 1e6:,.0f} MB", source, 2, 1, 1024)


def main() -> None:
    parts = ("convert", "run", "hoist", "scale")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cellfuse", type=Path, default="build/bin/cellfuse")
    parser.add_argument("--older", type=Path, help="another build, to set beside it in scale")
    parser.add_argument("--tf2onnx-python", type=Path, default=".deps/tf2onnx/bin/python")
    parser.add_argument("--folder", type=Path, default="build/bench", help="for models and results")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=parts, help="run needs convert"
    )
    parser.add_argument("--rounds", type=int, default=101, help="timed runs of each result")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    models = [MODELS[name] for name in arguments.models]
    if "convert" in arguments.parts:
        convert_all(models, arguments.cellfuse, arguments.tf2onnx_python, arguments.folder)
    if "run" in arguments.parts:
        run_all(models, arguments.folder, arguments.rounds)
    if "hoist" in arguments.parts:
        hoist(arguments.cellfuse, arguments.folder, arguments.rounds)
    if "scale" in arguments.parts:
        scale_up(arguments.cellfuse, arguments.older, arguments.folder / "scale")


if __name__ == "__main__":
    main()
