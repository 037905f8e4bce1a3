"""Calls a result several times in a row, in each runtime."""

import numpy as np
from tflite_micro import runtime as micro

from streaming.harness import Stream
from support import assert_close, convert
from support.litert import RESOLVERS, convert_to_tflite, invoke

TARGETS = ("onnx", "tflite", "tflite-micro")
# Micro has no open sizes, and lacks some kernels.
WITHOUT_MICRO = TARGETS[:2]


class OnnxCaller:
    name = "ONNX Runtime"

    def __init__(self, result, batch=1):
        self.result, self.batch = result, batch
        self.reset()

    def reset(self):
        self.stream = Stream(self.result, self.batch)

    def __call__(self, arrays):
        return self.stream(*arrays)


class LiteCaller:
    def __init__(self, result, resolver="AUTO"):
        self.name, self.interpreter = f"LiteRT, {resolver}", result.interpreter(resolver)

    def reset(self):
        self.interpreter.reset_all_variables()

    def __call__(self, arrays):
        return invoke(self.interpreter, arrays)


class MicroCaller:
    name = "Micro"

    def __init__(self, result):
        self.outputs = len(result.report["outputs"])
        self.interpreter = micro.Interpreter.from_bytes(result.content, arena_size=result.arena)

    def reset(self):
        self.interpreter.reset()

    def __call__(self, arrays):
        for index, array in enumerate(arrays):
            self.interpreter.set_input(np.array(array, order="C"), index)
        self.interpreter.invoke()
        return [self.interpreter.get_output(index) for index in range(self.outputs)]


def convert_for(target, source, *options):
    if target == "onnx":
        return convert(source, *options)
    return convert_to_tflite(source, "--target", target, *options)


def callers_of(target, result, batch=1):
    if target == "tflite":
        return [LiteCaller(result, resolver) for resolver in RESOLVERS]
    return [OnnxCaller(result, batch) if target == "onnx" else MicroCaller(result)]


def play(caller, calls, wanted, when=""):
    for number, (arrays, outputs) in enumerate(zip(calls, wanted, strict=True)):
        assert_close(caller(arrays), list(outputs), f"{caller.name}, call {number}{when}")


def check(source, calls, wanted, *options, targets=TARGETS, batch=1):
    """The calls give `wanted`, and give it again after a reset. Returns each target's result."""
    results = {target: convert_for(target, source, *options) for target in targets}
    for target, result in results.items():
        for caller in callers_of(target, result, batch):
            play(caller, calls, wanted)
            caller.reset()
            play(caller, calls, wanted, " after a reset")
    return results


def check_reset(source, calls, wanted, *options, targets=TARGETS):
    """With --reset-state, each call gives what the source's first would."""
    for target in targets:
        result = convert_for(target, source, "--reset-state", *options)
        assert not result.report["states"]
        for caller in callers_of(target, result):
            play(caller, calls, wanted)


def random_calls(*shapes, count=4, seed=0):
    rng = np.random.default_rng(seed)
    return [[rng.standard_normal(shape, np.float32) for shape in shapes] for _ in range(count)]


def layers_of(result):
    """The layer of each state."""
    return [state["layer"] for state in result.report["states"]]
