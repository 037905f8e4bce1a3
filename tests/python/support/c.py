"""Converts to C, and runs the result as a program of its own: by default under ASan and UBSan."""

import json
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cellfuse._compare.c_model import Header
from support.program import as_path, run
from support.runtime import ATOL, assert_close

WARNINGS = "-Wall -Wextra -pedantic -Werror"
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


@dataclass(frozen=True)
class Machine:
    """How a result is compiled, and what runs the program."""

    compiler: str
    emulator: str = ""


# Optimising takes several times as long, so `make test-c` tries the other ways.
SANITIZED = Machine(os.environ.get("CELLFUSE_CC", f"cc -std=c99 -march=native {SANITIZERS}"))
OPTIMIZED = Machine("cc -std=c99 -O2 -march=native")


def _numbers(*values):
    return np.array(values, "<u8").tobytes()


class CResult:
    def __init__(self, model, *options, name="result"):
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self.path, report = self.folder / f"{name}.c", self.folder / "report.json"
        source = as_path(model, self.folder)
        done = run("convert", source, "-o", self.path, "--report", report, *options)
        assert done.returncode == 0, done.stderr
        self.stdout, self.report = done.stdout, json.loads(report.read_bytes())
        self.header = Header.read(self.path.with_suffix(".h"))
        self.header_text = self.path.with_suffix(".h").read_text()
        self._machine = None

    @property
    def text(self):
        return self.path.read_text()

    @property
    def memory_size(self):
        return int(self.header_text.split("_MEMORY_SIZE ")[1].split()[0])

    @property
    def fused(self):
        return [layer["kind"] for layer in self.report["layers"] if not layer["refusal"]]

    def compile(self, machine, *more):
        command = [*shlex.split(f"{machine.compiler} {WARNINGS}"), *more]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:4000]

    def _build(self, machine):
        header, name = self.header, self.header.prefix
        sizes = [f"n[{i}]" for i in range(len(header.parameters))]
        ports = [f"p[{i}]" for i in range(len(header.inputs) + len(header.outputs))]
        (self.folder / "ports.h").write_text(
            f'#include "{self.path.stem}.h"\n'
            f"enum {{ SIZES = {len(sizes)}, PORTS = {len(ports)} }};\n"
            f"enum {{ INPUTS = {len(header.inputs)} }};\n"
            f"#define MEMORY_SIZE(n) {name}_memory_size({', '.join(sizes)})\n"
            f"#define INIT(m, n) {name}_init({', '.join(['m', *sizes])})\n"
            f"#define RUN(m, n, p) {name}_run({', '.join(['m', *sizes, *ports])})\n"
            f"#define ERROR {name}_error\n"
        )
        driver = Path(__file__).with_name("driver.c")
        options = ["-D_POSIX_C_SOURCE=200112L", "-I.", "-o", "program", "-lm"]
        self.compile(machine, self.path.name, driver, *options)
        self._machine = machine

    def run(self, calls, machine=SANITIZED, largest=None, restarts=(0,)):
        """(error, outputs) for each of `calls`, which are (inputs, arrays like the outputs)."""
        if machine != self._machine:
            self._build(machine)
        sizes = [self.header.sizes_of(inputs) for inputs, _ in calls]
        parts = [_numbers(*(largest or map(max, zip(*sizes, strict=True))), len(calls))]
        for index, (inputs, outputs) in enumerate(calls):
            parts.append(_numbers(index in restarts, *sizes[index]))
            for port, array in zip(self.header.inputs, inputs, strict=True):
                assert array.dtype == port.dtype, port.name
                parts += [_numbers(array.nbytes), array.tobytes()]
            parts += [_numbers(np.asarray(array).nbytes) for array in outputs]
        (self.folder / "calls").write_bytes(b"".join(parts))
        command = [*shlex.split(machine.emulator), "./program"]
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr[:4000]
        with (self.folder / "answers").open("rb") as answers:

            def take(dtype, shape):
                return np.fromfile(answers, dtype, int(np.prod(shape))).reshape(shape)

            ports = self.header.outputs
            return [
                (
                    int(take("<i8", ())),
                    [take(p.dtype, np.shape(a)) for p, a in zip(ports, outputs, strict=True)],
                )
                for _, outputs in calls
            ]

    def check(self, *calls, atol=ATOL, **options):
        """One instance gives the outputs of each (inputs, outputs) in turn."""
        assert calls
        for (inputs, wanted), (error, got) in zip(calls, self.run(calls, **options), strict=True):
            assert error == 0
            sizes = dict(zip(self.header.parameters, self.header.sizes_of(inputs), strict=True))
            for port, a, b in zip(self.header.outputs, got, wanted, strict=True):
                for size, real in zip(port.shape, np.shape(b), strict=True):
                    assert size == "?" or eval(str(size), {}, sizes) == real, port
                assert_close(a, b, port.name, atol)
        return self


def expect_c_refusal(model, code, *options):
    """Returns the message."""
    with tempfile.TemporaryDirectory() as scratch:
        done = run("convert", as_path(model, scratch), "-o", Path(scratch, "result.c"), *options)
        assert done.returncode == 1, done.stdout + done.stderr
        assert not list(Path(scratch).glob("result.*"))
    assert f"[{code}]" in done.stderr
    return done.stderr
