"""Converts to TFLite, and runs the result in LiteRT and in TFLite Micro."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from support import runtime_worker
from support.program import as_path, run
from support.runtime import ATOL, RTOL, assert_close
from support.runtime_worker import invoke

# A Python that has the oldest runtimes. If there is one, every check is made in them too.
OLD_PYTHON = os.environ.get("CELLFUSE_OLD_RUNTIMES")
RESOLVERS = ("AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}


@dataclass
class Lite:
    content: bytes
    report: dict
    stdout: str
    stderr: str

    @cached_property
    def model(self):
        return schema.ModelT.InitFromPackedBuf(self.content, 0)

    def name_of(self, op):
        return NAMES[self.model.operatorCodes[op.opcodeIndex].builtinCode]

    @cached_property
    def operators(self):
        return [op for graph in self.model.subgraphs for op in graph.operators or []]

    @cached_property
    def ops(self):
        """How often each operator occurs, in all subgraphs."""
        return Counter(map(self.name_of, self.operators))

    @property
    def fused(self):
        """Such as {"UNIDIRECTIONAL_SEQUENCE_LSTM": 2}."""
        return {name: count for name, count in self.ops.items() if "DIRECTIONAL" in name}

    @property
    def reasons(self):
        return [layer["refusal"]["code"] for layer in self.report["layers"] if layer["refusal"]]

    @property
    def warnings(self):
        return [warning["code"] for warning in self.report["warnings"]]

    def interpreter(self, resolver="AUTO"):
        kind = litert.OpResolverType[resolver]
        return litert.Interpreter(model_content=self.content, experimental_op_resolver_type=kind)

    def check(self, *cases, atol=ATOL, rtol=RTOL, old_resolvers=RESOLVERS):
        """Each case is a list of inputs and one of outputs.

        One interpreter runs them all, each twice; then another does without XNNPACK.
        """
        assert cases, "there is nothing to compare on"
        for resolver in RESOLVERS:
            interpreter = self.interpreter(resolver)
            for inputs, wanted in cases:
                for call in range(2):
                    got = invoke(interpreter, inputs)
                    assert_close(got, list(wanted), f"{resolver}, call {call}", atol, rtol)
            if OLD_PYTHON and resolver in old_resolvers:
                calls = [inputs for inputs, _ in cases] * 2
                run_old = (OLD_PYTHON, runtime_worker.run_tflite, self.content, resolver, calls)
                for got, (_, wanted) in zip(in_process(*run_old), cases * 2, strict=True):
                    assert_close(got, list(wanted), f"TensorFlow Lite 2.14, {resolver}", atol, rtol)

    def check_compiled(self, *cases, atol=ATOL, rtol=RTOL):
        """One CompiledModel runs them all, in a row. Every size must be fixed."""
        from ai_edge_litert.compiled_model import CompiledModel

        assert cases, "there is nothing to compare on"
        model = CompiledModel.from_buffer(self.content)
        given, results = model.create_input_buffers(0), model.create_output_buffers(0)
        for inputs, wanted in cases:
            for buffer, value in zip(given, inputs, strict=True):
                buffer.write(np.ascontiguousarray(value))
            model.run_by_index(0, given, results)
            got = [
                buffer.read(like.size, like.dtype.type).reshape(like.shape)
                for buffer, like in zip(results, wanted, strict=True)
            ]
            assert_close(got, list(wanted), "CompiledModel", atol, rtol)

    @property
    def arena(self):
        return self.report["footprint"]["arena_bytes"]

    @property
    def variable_count(self):
        handles = [op for op in self.operators if self.name_of(op) == "VAR_HANDLE"]
        return len({op.builtinOptions.sharedName for op in handles})

    def check_arena(self):
        """The reported size is enough, and at most a quarter too large."""
        search = (runtime_worker.least_arena, self.content, self.arena, self.variable_count)
        assert self.arena <= 1.25 * in_process(sys.executable, *search)

    def check_on_micro(self, *cases, atol=ATOL, rtol=RTOL):
        from tflite_micro import runtime

        assert cases, "there is nothing to compare on"
        interpreter = runtime.Interpreter.from_bytes(self.content, arena_size=self.arena)
        for inputs, wanted in (*cases, *cases):
            for index, value in enumerate(inputs):
                interpreter.set_input(np.ascontiguousarray(value), index)
            interpreter.invoke()
            got = [interpreter.get_output(index) for index in range(len(wanted))]
            assert_close(got, list(wanted), "Micro", atol, rtol)
        if OLD_PYTHON:
            model = (self.content, self.arena, self.variable_count)
            calls = [inputs for inputs, _ in cases] * 2
            results = in_process(OLD_PYTHON, runtime_worker.run_micro, *model, calls, len(wanted))
            for got, (_, wanted) in zip(results, cases * 2, strict=True):
                assert_close(got, list(wanted), "Micro of March 2025", atol, rtol)
            self.check_arena()


def in_process(python, function, *arguments):
    """Calls a function of `runtime_worker` in another process, which a runtime may end."""
    done = subprocess.run(
        [python, "-I", runtime_worker.__file__],
        input=pickle.dumps((function.__name__, arguments)),
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr.decode(errors='replace')}"
    return pickle.loads(done.stdout)


def convert_to_tflite(model, *options):
    """Converts a path, bytes or a protobuf message. It must succeed."""
    with tempfile.TemporaryDirectory() as scratch:
        output, report = Path(scratch, "result.tflite"), Path(scratch, "report.json")
        done = run("convert", as_path(model, scratch), "-o", output, "--report", report, *options)
        assert done.returncode == 0, done.stderr
        return Lite(output.read_bytes(), json.loads(report.read_bytes()), done.stdout, done.stderr)


def expect_tflite_refusal(model, code, *options, status=1):
    """The conversion fails with the reason `code` and writes nothing. Returns the message."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "result.tflite")
        done = run("convert", as_path(model, scratch), "-o", output, *options)
        assert done.returncode == status, done.stdout + done.stderr
        assert not output.exists()
    assert f"[{code}]" in done.stderr
    return done.stderr
