"""Times C results on one thread, beside ONNX Runtime, LiteRT and two other generators of C.

docs/c.md has the method. The table is in Markdown.
"""

import argparse
import ctypes
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import c_contenders as contenders
import numpy as np
import onnx.parser
from bench import row, table
from c_contenders import Runner
from c_models import CASES, Case, multiplications_of

SECONDS_PER_TURN = 0.002
GENERATORS = ("emx-onnx-cgen", "keras2c")


def seconds_of(runners: Mapping[str, Runner], rounds: int) -> dict[str, float]:
    """The median processor time of a call. They take turns, so that a busy spell hits all alike."""

    def timed(run: Runner, count: int) -> float:
        start = time.thread_time()
        run(count)
        return (time.thread_time() - start) / count

    counts = {name: int(SECONDS_PER_TURN / timed(run, 3)) + 1 for name, run in runners.items()}
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for turn in range(rounds):
        for name, run in runners.items():
            if name not in GENERATORS or turn < 3:
                run(1)  # Brings the weights back into the cache.
                samples[name].append(timed(run, counts[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def seconds_of_children() -> float:
    return os.times().children_user + os.times().children_system


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder = arguments, folder
        self.compile_seconds = 0.0
        x = np.ones(16, np.float32)
        peak = contenders.compiled(folder / "peak.so", Path(__file__).with_name("c_peak.c"))
        self.peak_multiplications = ctypes.c_int.in_dll(peak, "multiplications").value
        # What a runtime takes for a model of one Relu is the cost of the call, and is taken off.
        text = (
            '<ir_version: 8, opset_import: ["": 17]> g (float[16] x) => (float[16] y) {y = Relu(x)}'
        )
        onnx.save(onnx.parser.parse_model(text), folder / "relu.onnx")
        self.yardsticks = {
            "peak": contenders.from_library(peak, x, x),
            "ONNX Runtime's call": contenders.in_onnxruntime(folder / "relu.onnx", x),
            "LiteRT's call": contenders.in_litert(
                self.convert(folder / "relu.onnx", "relu.tflite"), x
            ),
        }

    def convert(self, source: Path, name: str, *options: str) -> Path:
        result = source.with_name(name)
        command = [self.arguments.cellfuse, "convert", source, "-o", result, "-q", *options]
        subprocess.run(command, check=True)
        return result

    def runners_of(self, name: str, case: Case) -> tuple[dict[str, Runner], int]:
        """Each gives ONNX Runtime's answer. Also the multiplications of a call."""
        folder = self.folder / name
        folder.mkdir()
        model, source = case.build(), folder / "model.keras"
        model.save(source)
        rng = np.random.default_rng(0)
        x = rng.standard_normal(case.shape, np.float32)
        if case.vocabulary:  # With no masked step, nobody can skip one.
            x = rng.integers(1, case.vocabulary, case.shape, np.int32)
        options = ["--shape", "x=" + ",".join(map(str, case.shape)), *["--stream"] * case.is_stream]
        fused = self.convert(source, "model.onnx", *options)
        runners = {"ONNX Runtime": contenders.in_onnxruntime(fused, x)}
        wanted = runners["ONNX Runtime"](1).copy()
        code = self.convert(source, "model.c", *options)
        before = seconds_of_children()
        runners["C"] = contenders.in_c(code, x, wanted)
        self.compile_seconds = seconds_of_children() - before
        for key, more in (("LiteRT", []), ("LiteRT, unfused", ["--no-fuse"])):
            runners[key] = contenders.in_litert(
                self.convert(source, f"{key}.tflite", *options, *more), x
            )
        for key, run in runners.items():
            np.testing.assert_allclose(run(1), wanted, rtol=1e-4, atol=1e-5, err_msg=key)
        emx, checkout = self.arguments.emx, self.arguments.keras2c
        others: list[tuple[object, Callable[[], Runner]]] = [
            (emx, lambda: contenders.by_emx(fused, x, wanted)),
            (checkout, lambda: contenders.by_keras2c(model, checkout, folder, x, wanted)),
        ]
        for key, (is_given, make) in zip(GENERATORS, others, strict=True):
            try:
                if is_given:
                    run = make()
                    np.testing.assert_allclose(run(1), wanted, rtol=1e-3, atol=1e-4)
                    runners[key] = run
            except Exception as error:  # Each has its own way to refuse a model.
                print(
                    f"{key} fails on {name}: {' '.join(str(error).split())[:200]}", file=sys.stderr
                )
        return runners, multiplications_of(model, case)

    def reading(self, weights: int) -> Runner:
        source, x = Path(__file__).with_name("c_reading.c"), np.ones(16, np.float32)
        library = contenders.compiled(self.folder / f"{weights}.so", source, f"-DWEIGHTS={weights}")
        return contenders.from_library(library, x, x)

    def print_row(self, name: str) -> None:
        runners, multiplications = self.runners_of(name, CASES[name])
        if CASES[name].shape[:2] == (1, 1):  # A frame multiplies by each weight once.
            runners["reading"] = self.reading(multiplications)
        times = seconds_of(runners | self.yardsticks, self.arguments.rounds)
        theirs = [
            times["ONNX Runtime"] - times["ONNX Runtime's call"],
            min(times["LiteRT"], times["LiteRT, unfused"]) - times["LiteRT's call"],
        ]
        peak = self.peak_multiplications / times["peak"]
        row(
            name,
            *(
                f"{seconds * 1e6:,.{2 if seconds < 1e-4 else 0}f}"
                for seconds in (times["C"], *theirs)
            ),
            f"{min(theirs) / times['C']:.2f}",
            f"{multiplications / times['C'] / peak:.0%} of {2 * peak / 1e9:.0f}",
            f"{times['reading'] * 1e6:.2f}" if "reading" in times else "",
            *(f"{times[key] / times['C']:.0f}" if key in times else "" for key in GENERATORS),
            f"{self.compile_seconds:.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cellfuse", type=Path, default="build/bin/cellfuse")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=41, help="turns of each contender")
    parser.add_argument("--emx", action="store_true", help="time emx-onnx-cgen too")
    parser.add_argument("--keras2c", type=Path, help="a checkout: its package lacks its C library")
    parser.add_argument("--keep", type=Path, help="a new folder for the models and the results")
    arguments = parser.parse_args()
    # The other generators keep their scratch on the stack.
    resource.setrlimit(resource.RLIMIT_STACK, resource.getrlimit(resource.RLIMIT_STACK)[1:] * 2)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        bench = Bench(arguments, folder)
        times = (f"{name}, µs" for name in ("C", "ONNX Runtime", "LiteRT"))
        limits = ("Of the peak, GFLOP/s", "Reading, µs")
        table("Model", *times, "Times as fast", *limits, *GENERATORS, "Compiling, s")
        for name in arguments.models:
            bench.print_row(name)


if __name__ == "__main__":
    main()
