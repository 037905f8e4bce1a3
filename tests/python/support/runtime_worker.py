"""Runs TFLite models in the runtimes of the Python that runs this file, which may be old ones.

Standard input has a pickled function name and arguments, and standard output gets the result.
"""

import functools
import importlib.util
import os
import pickle
import sys
from pathlib import Path

import numpy as np


@functools.cache
def _micro():
    """Micro's extension alone. The package around that of March 2025 imports TensorFlow."""
    [package] = importlib.util.find_spec("tflite_micro").submodule_search_locations
    path = Path(package, "python/tflite_micro/_runtime.so")
    spec = importlib.util.spec_from_file_location("_runtime", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load(micro, content, arena, variables):
    settings = [content, [], arena, variables, micro.PythonInterpreterConfig.kAllocationRecording]
    # Later builds also take the size of a buffer for compressed weights.
    return micro.InterpreterWrapper(
        *settings, *[0] * ("arg5" in micro.InterpreterWrapper.__init__.__doc__)
    )


def run_micro(content, arena, variables, calls, output_count):
    interpreter = _load(_micro(), content, arena, variables)
    results = []
    for inputs in calls:
        for index, value in enumerate(inputs):
            interpreter.SetInputTensor(np.array(value, order="C"), index)
        interpreter.Invoke()
        results.append([np.array(interpreter.GetOutputTensor(i)) for i in range(output_count)])
    return results


def least_arena(content, enough, variables):
    """To 16 bytes. Each trial has a process of its own, since Micro may crash in a small arena."""
    micro = _micro()

    def loads(arena):
        if (child := os.fork()) == 0:
            try:
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                _load(micro, content, arena, variables)
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1] == 0

    assert loads(enough), f"{enough} bytes are not enough"
    too_few = 0
    while enough - too_few > 16:
        middle = (enough + too_few) // 2
        too_few, enough = (too_few, middle) if loads(middle) else (middle, enough)
    return enough


def run_tflite(content, resolver, calls):
    from tflite_runtime import interpreter as tflite

    kind = tflite.OpResolverType[resolver]
    interpreter = tflite.Interpreter(model_content=content, experimental_op_resolver_type=kind)
    return [invoke(interpreter, inputs) for inputs in calls]


def invoke(interpreter, inputs, *, strict=True):
    """The outputs in order. If `strict`, only the sizes that the model leaves open may change."""
    ports = list(zip(interpreter.get_input_details(), map(np.asarray, inputs), strict=True))
    for port, value in ports:
        if tuple(port["shape"]) != value.shape:
            interpreter.resize_tensor_input(port["index"], value.shape, strict=strict)
    # With no size changed, this leaves the variables as the last call left them.
    interpreter.allocate_tensors()
    for port, value in ports:
        interpreter.set_tensor(port["index"], value)
    interpreter.invoke()
    # LiteRT's Python binding cannot read an empty tensor.
    return [
        interpreter.get_tensor(port["index"])
        if all(port["shape"])
        else np.empty(port["shape"], port["dtype"])
        for port in interpreter.get_output_details()
    ]


if __name__ == "__main__":
    name, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(globals()[name](*arguments), sys.stdout.buffer)
