"""Converts a TFLite model, and compares the result in ONNX Runtime with the model in LiteRT."""

import numpy as np

from streaming.harness import Stream
from support import assert_close, convert
from support.tflite_model import Model, run_litert

_rng = np.random.default_rng(0)


def floats(*shape):
    return np.asarray(_rng.standard_normal(shape), np.float32)


def i32(values):
    return np.asarray(values, np.int32)


def run_converted(result, inputs):
    """The first call."""
    return Stream(result, batch=len(inputs[0]) if inputs and np.ndim(inputs[0]) else 1)(*inputs)


def check(model, *runs, options=(), atol=1e-5):
    """Each run is a list of inputs."""
    assert runs
    model = model.bytes() if isinstance(model, Model) else model
    result = convert(model, *options)
    for inputs in runs:
        for got, want in zip(run_converted(result, inputs), run_litert(model, inputs), strict=True):
            if atol >= 1:  # In steps of a quantised output.
                assert got.dtype == want.dtype
                assert_close(got.astype(np.float32), want.astype(np.float32), atol=atol)
            else:
                assert_close(got, want, atol=atol)
    return result


def warnings_of(result):
    return {warning["code"] for warning in result.report["warnings"]}
