"""The cost of a process, and the time that a model takes in ONNX Runtime."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

# A child's peak memory starts at its parent's, so a small process must be the parent.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}")
sys.exit(status != 0)
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(*command: str | Path, repeats: int = 1) -> Cost:
    """Wall time and peak resident memory of the quickest run."""
    costs = []
    for _ in range(repeats):
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        seconds, kibibytes = done.stdout.splitlines()[-1].split()
        costs.append(Cost(float(seconds), int(kibibytes) * 1024 / 1e6))
    return min(costs)


def runner(model: Path, x: NDArray[Any]) -> Callable[[], list[NDArray[Any]]]:
    """Runs a model of one input on the calling thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feeds)


def run_times(runners: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median processor time of each. They take turns, so that a busy spell hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            run()  # Brings the weights back into the cache.
            start = time.thread_time()
            run()
            samples[name].append(time.thread_time() - start)
    return {name: statistics.median(times) for name, times in samples.items()}
