"""Feeds a streaming result chunk by chunk."""

import itertools

import numpy as np

from support import assert_close
from support.litert import Lite, invoke

_DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64}


class Stream:
    """A result of --stream and its state, which starts as zeros."""

    def __init__(self, result, batch):
        self.result = result
        ports = result.report["inputs"]
        states = [port for port in ports if port["name"].startswith("state_in_")]
        self.names = [port["name"] for port in ports[: len(ports) - len(states)]]
        self.own = len(result.report["outputs"]) - len(states)
        outputs = result.report["outputs"][self.own :]
        assert [p["name"] for p in ports[len(self.names) :]] == _numbered("state_in", len(states))
        assert [p["name"] for p in outputs] == _numbered("state_out", len(states))
        self.state = {}
        self.interpreter = result.interpreter() if isinstance(result, Lite) else None
        for port in states:
            assert sum(not isinstance(size, int) for size in port["shape"]) <= 1
            shape = [size if isinstance(size, int) else batch for size in port["shape"]]
            self.state[port["name"]] = np.zeros(shape, _DTYPES[port["dtype"]])

    def __call__(self, *arrays):
        if self.interpreter:
            outputs = invoke(self.interpreter, [*arrays, *self.state.values()])
        else:
            outputs = self.result.run(dict(zip(self.names, arrays, strict=True)) | self.state)
        for name, after in zip(self.state, outputs[self.own :], strict=True):
            assert (after.shape, after.dtype) == (self.state[name].shape, self.state[name].dtype)
            self.state[name] = after
        return outputs[: self.own]


def _numbered(stem, count):
    return [f"{stem}_{i}" for i in range(count)]


def check_chunks(result, arrays, wanted, *, batch, axes_in, axes_out, seed=0):
    """Single steps, random chunks and the whole sequence must each give `wanted`.

    An axis of None is for an input that every call gets whole, or an output of the last call.
    """
    length = next(
        a.shape[axis] for a, axis in zip(arrays, axes_in, strict=True) if axis is not None
    )
    inner = np.arange(1, length)
    for cuts in (inner, inner[np.random.default_rng(seed).random(length - 1) < 0.4], []):
        stream = Stream(result, batch)
        calls = [
            stream(
                *(
                    array if axis is None else array.take(range(start, end), axis)
                    for array, axis in zip(arrays, axes_in, strict=True)
                )
            )
            for start, end in itertools.pairwise([0, *cuts, length])
        ]
        got = [
            parts[-1] if axis is None else np.concatenate(parts, axis)
            for parts, axis in zip(zip(*calls, strict=True), axes_out, strict=True)
        ]
        assert_close(got, wanted, f"cut at {cuts}")
