"""Runs the cellfuse program: $CELLFUSE, or else build/bin/cellfuse."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from support import runtime

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("CELLFUSE", ROOT / "build/bin/cellfuse")).resolve()


def run(*arguments, **options):
    """The finished process, with its output as text. `options` go to subprocess.run."""
    command = [PROGRAM, *(a if isinstance(a, bytes) else str(a) for a in arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)


@dataclass
class Converted:
    model: onnx.ModelProto
    report: dict  # See docs/report.md.
    stdout: str
    stderr: str

    @cached_property
    def nodes(self):
        return runtime.all_nodes(self.model)

    @cached_property
    def ops(self):
        """How often each operator occurs, in subgraphs too."""
        return Counter(node.op_type for node in self.nodes)

    @property
    def fused(self):
        """Such as {"LSTM": 2}."""
        return {op: self.ops[op] for op in ("LSTM", "GRU", "RNN") if self.ops[op]}

    @property
    def bidirectional(self):
        attributes = (a for node in self.nodes for a in node.attribute)
        return sum(a.name == "direction" and a.s == b"bidirectional" for a in attributes)

    @property
    def loops(self):
        return self.ops["Loop"] + self.ops["Scan"]

    @property
    def reasons(self):
        """The reason code of each layer that is not fused."""
        return [layer["refusal"]["code"] for layer in self.report["layers"] if layer["refusal"]]

    @cached_property
    def session(self):
        return runtime.session(self.model)

    def run(self, feeds):
        """The outputs in ONNX Runtime, in order."""
        return self.session.run(None, feeds)


def convert(model, *options):
    """Converts a path, bytes or a protobuf message. It must succeed and pass ONNX's checker."""
    with tempfile.TemporaryDirectory() as scratch:
        output, report = Path(scratch, "result.onnx"), Path(scratch, "report.json")
        done = run("convert", as_path(model, scratch), "-o", output, "--report", report, *options)
        assert done.returncode == 0, done.stderr
        onnx.checker.check_model(output, full_check=True)
        return Converted(
            onnx.load(output), json.loads(report.read_bytes()), done.stdout, done.stderr
        )


def expect_refusal(model, code, *options, mentions=()):
    """The conversion fails with status 1 and the reason `code`, and writes nothing.

    Returns the message, which must hold each text of `mentions`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "result.onnx")
        done = run("convert", as_path(model, scratch), "-o", output, *options)
        assert done.returncode == 1, done.stdout + done.stderr
        assert not output.exists()
    for text in (f"[{code}]", *([mentions] if isinstance(mentions, str) else mentions)):
        assert text in done.stderr
    return done.stderr


def as_path(model, folder):
    if isinstance(model, str | os.PathLike):
        return model
    path = Path(folder, "model")
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path
