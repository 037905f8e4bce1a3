"""Holds both targets to a framework's outputs."""

from collections import Counter

import numpy as np

from support import assert_close, convert
from support.litert import convert_to_tflite
from support.runtime import ATOL


def check_targets(model, names, *cases, fused, atol=ATOL):
    """Each case is a list of inputs and one of outputs, and all have the same shapes.

    ONNX is converted with its sizes open and fixed, TFLite with them fixed. `fused` counts each
    direction.
    """
    shapes = [
        option
        for name, array in zip(names, cases[0][0], strict=True)
        for option in ("--shape", f"{name}={','.join(map(str, array.shape))}")
    ]
    for options in ([], shapes):
        result = convert(model, *options)
        assert _directions(result) == fused, result.stdout
        for inputs, wanted in cases:
            assert_close(result.run(dict(zip(names, inputs, strict=True))), wanted, atol=atol)
    lite = convert_to_tflite(model, *shapes)
    assert any("LSTM" in name for name in lite.fused) == ("LSTM" in fused), lite.stdout
    lite.check(*cases, atol=atol)


def _directions(result):
    counts = Counter()
    for node in result.nodes:
        if node.op_type in result.fused:
            counts[node.op_type] += 1 + any(a.s == b"bidirectional" for a in node.attribute)
    return counts


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def poisoned(x, valid):
    """NaN and both infinities at the steps that are not valid."""
    poison = np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38]), x.shape)
    return np.where(valid[..., None], x, poison)
