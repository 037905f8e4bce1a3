"""Converts with calibration, and measures the result in the real runtimes."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support import runtime, runtime_worker
from support.litert import OLD_PYTHON, RESOLVERS, convert_to_tflite, in_process, invoke, schema

MICRO = ("--target", "tflite-micro")

both_widths = pytest.mark.parametrize("bits", [8, 16])
both_runtimes = pytest.mark.parametrize("target", [(), MICRO], ids=["litert", "micro"])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def calibrated(model, samples, *options, bits=8):
    """`samples` has an array for each input, by its name."""
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(path := Path(scratch, "samples.npz"), **samples)
        return convert_to_tflite(model, "--quantize", f"int{bits}", "--calibration", path, *options)


def calls_of(samples):
    return [list(inputs) for inputs in zip(*samples.values(), strict=True)]


def in_onnx_runtime(model, samples):
    session = runtime.session(model)
    return [session.run(None, dict(zip(samples, call, strict=True))) for call in calls_of(samples)]


def float_operators(result):
    """Those that read or write floats, other than the conversions."""
    return {
        result.name_of(op)
        for graph in result.model.subgraphs
        for op in graph.operators or []
        if any(
            at >= 0 and graph.tensors[at].type == schema.TensorType.FLOAT32
            for at in (*op.inputs, *op.outputs)
        )
    } - {"QUANTIZE", "DEQUANTIZE"}


class Session:
    """One interpreter. It remembers its calls up to the first reset, to repeat them elsewhere."""

    def __init__(self, result, name):
        self.result, self.name = result, name
        self.calls, self.outputs, self._was_reset = [], [], False

    def __call__(self, inputs):
        outputs = self._invoke(inputs)
        if not self._was_reset:
            self.calls.append(inputs)
            self.outputs.append(outputs)
        return outputs

    def reset(self):
        self._was_reset = True
        self._reset()


class LiteRt(Session):
    def __init__(self, result, resolver):
        super().__init__(result, resolver)
        interpreter = result.interpreter(resolver)
        self._invoke = functools.partial(invoke, interpreter)
        self._reset = interpreter.reset_all_variables

    def in_old_runtime(self):
        run = (runtime_worker.run_tflite, self.result.content, self.name, self.calls)
        return in_process(OLD_PYTHON, *run)


class Micro(Session):
    def __init__(self, result):
        from tflite_micro import runtime as micro

        super().__init__(result, "Micro")
        self._interpreter = micro.Interpreter.from_bytes(result.content, arena_size=result.arena)
        self._reset = self._interpreter.reset
        self._count = len(result.model.subgraphs[0].outputs)

    def _invoke(self, inputs):
        for index, value in enumerate(inputs):
            self._interpreter.set_input(np.ascontiguousarray(value), index)
        self._interpreter.invoke()
        return [self._interpreter.get_output(index).copy() for index in range(self._count)]

    def in_old_runtime(self):
        result = self.result
        result.check_arena()
        model = (result.content, result.arena, result.variable_count)
        return in_process(OLD_PYTHON, runtime_worker.run_micro, *model, self.calls, self._count)


def runtimes_of(result):
    """With `make test-old-runtimes`, each one's calls are then repeated in its oldest version."""
    is_micro = result.arena is not None
    for session in [Micro(result)] if is_micro else [LiteRt(result, r) for r in RESOLVERS]:
        yield session
        oldest = result.report["footprint"]["oldest_runtime"]
        if OLD_PYTHON and (is_micro or int(oldest.rpartition(".")[2]) <= 14):
            difference = error_of(session.in_old_runtime(), session.outputs)
            assert difference < 2 * result.report["integer"]["error"] + 1e-4, f"old {session.name}"


def error_of(got, wanted):
    """As the report defines it. Both have a list of outputs for each call."""
    shares = []
    for at in range(len(wanted[0])):
        ours, theirs = (
            np.concatenate([call[at].ravel() for call in calls], dtype=float)
            for calls in (got, wanted)
        )
        shares.append(np.sum(np.square(ours - theirs)) / np.sum(np.square(theirs)))
    return float(np.sqrt(np.mean(shares)))


def assert_as_reported(result, got, wanted, most, where=""):
    """The runtime's error is below `most`, and within 2 dB of the reported one."""
    measured, reported = error_of(got, wanted), result.report["integer"]["error"]
    assert measured < most, (where, measured)
    assert measured / 1.26 - 1e-4 < reported < measured * 1.26 + 1e-4, (where, measured, reported)


def check(result, calls, wanted, most):
    for run in runtimes_of(result):
        assert_as_reported(result, [run(call) for call in calls], wanted, most, run.name)


def checked(model, samples, *options, bits=8, most=0.05):
    """An ONNX model's integer result, held against ONNX Runtime on the samples."""
    result = calibrated(model, samples, *options, bits=bits)
    check(result, calls_of(samples), in_onnx_runtime(model, samples), most)
    return result


def in_chunks(run, result, sequence, axis, steps):
    """The first output for one sequence, with the states passed on from zeros."""
    graph = result.model.subgraphs[0]
    types = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
    states = [
        np.zeros(graph.tensors[at].shape, types[graph.tensors[at].type]) for at in graph.inputs[1:]
    ]
    parts = []
    for chunk in np.split(sequence, sequence.shape[axis] // steps, axis):
        part, *states = run([chunk, *states])
        parts.append(part)
    return np.concatenate(parts, axis)
