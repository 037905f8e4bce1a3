"""Runs the program on each model in some folders: damaged, or whole and twice."""

import argparse
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cases import Case, find_cases

TARGETS = ("onnx", "tflite")
MOST_SECONDS = 10
MOST_BYTES = 4 << 30
# A sanitizer's own status of 1 would pass for a refusal.
SANITIZERS = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1"}


@dataclass
class Outcome:
    status: int
    messages: str
    seconds: float  # Of CPU time, so that a busy machine does not change the verdict.
    peak_bytes: int
    result: bytes | None

    def fault(self) -> str | None:
        if self.status < 0:
            return signal.Signals(-self.status).name
        if self.status > 1 or "[internal]" in self.messages:
            return f"status {self.status}: {' '.join(self.messages.split())[:300]}"
        return "a result beside a refusal" if self.status and self.result is not None else None


def convert(program: Path, case: Case, folder: Path, target: str, *, capped: bool) -> Outcome:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if capped:
            resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
            resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS + 1))

    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        output = Path(scratch, f"result.{target}")
        process = subprocess.Popen(
            [program, "convert", case.model, "-o", output, *case.arguments],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=log,
            env=os.environ | SANITIZERS,
            preexec_fn=cap,
        )
        stuck = threading.Timer(60 * MOST_SECONDS, process.kill)
        stuck.start()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        stuck.cancel()
        stuck.join()
        log.seek(0)
        return Outcome(
            process.returncode,
            log.read().decode(errors="replace"),
            usage.ru_utime + usage.ru_stime,
            usage.ru_maxrss << 10,
            output.read_bytes() if output.exists() else None,
        )


def damaged(whole: bytes, draw: random.Random) -> bytes:
    if not whole or draw.random() < 0.25:
        return whole[: draw.randrange(len(whole) + 1)]
    changed = bytearray(whole)
    for _ in range(draw.choice((1, 1, 1, 2, 4, 16))):
        # The middle of a large file is mostly weights.
        reach = draw.choice((len(whole), len(whole), min(len(whole), 4096)))
        at = draw.randrange(reach) * draw.choice((1, -1))
        changed[at] ^= draw.choice((1 << draw.randrange(8), draw.randrange(1, 256)))
    return bytes(changed)


def check_damaged(options: argparse.Namespace, cases: list[Case]) -> int:
    statuses: Counter[int] = Counter()
    faults, longest, largest = 0, 0.0, 0
    for case in cases:
        draw = random.Random(f"{options.seed} {case}")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for name in case.files:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(case.folder / name, folder / name)
            for number in range(-(-options.variants // len(cases))):
                path = folder / case.files[number % len(case.files)]
                whole, target = path.read_bytes(), draw.choice(TARGETS)
                path.write_bytes(damaged(whole, draw))
                outcome = convert(options.program, case, folder, target, capped=True)
                statuses[outcome.status] += 1
                longest, largest = max(longest, outcome.seconds), max(largest, outcome.peak_bytes)
                fault = outcome.fault() or (outcome.seconds > MOST_SECONDS and "too slow")
                if fault:
                    faults += 1
                    kept = options.keep / f"{case.folder.name}-{options.seed}-{number}"
                    shutil.copytree(folder, kept, dirs_exist_ok=True)
                    print(f"{kept / case.model} {' '.join(case.arguments)} to {target}: {fault}")
                path.write_bytes(whole)
    print(
        f"{statuses.total()} variants of {len(cases)} models: {statuses[0]} converted, "
        f"{statuses[1]} refused, {faults} faults; at most {longest:.1f} s and {largest >> 20} MiB"
    )
    return faults


def check_twice(options: argparse.Namespace, cases: list[Case]) -> int:
    faults = 0
    for target in TARGETS:
        converted = 0
        for case in cases:
            first, second = (
                convert(options.program, case, case.folder, target, capped=False) for _ in range(2)
            )
            converted += first.status == 0
            fault = first.fault() or second.fault()
            if fault or first.result != second.result:
                faults += 1
                print(f"{case} to {target}: {fault or 'the two results differ'}")
            elif first.status:
                print(f"{case} to {target}: refused")
        print(f"{converted} of {len(cases)} models converted to {target}")
    print(f"{faults} faults")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("damaged", "twice"))
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--program", type=os.path.abspath, default="build/bin/cellfuse")
    parser.add_argument("--variants", type=int, default=5000, help="at least so many in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("build/damaged"), help="for the faults")
    options = parser.parse_args()
    cases = list(find_cases(options.folders))
    if not cases:
        parser.error("those folders hold no models")
    check = check_damaged if options.check == "damaged" else check_twice
    sys.exit(1 if check(options, cases) else 0)


if __name__ == "__main__":
    main()
