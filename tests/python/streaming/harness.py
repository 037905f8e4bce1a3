"""Feeds a streaming result chunk by chunk."""

import itertools

import numpy as np

from support import assert_close, convert, evaluate
from support.litert import Lite, convert_to_tflite, invoke

_DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64}


class Stream:
    """A result of --stream and its state, which starts as zeros."""

    def __init__(self, result, batch, *, strict=True):
        self.result, self.strict = result, strict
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
            outputs = invoke(self.interpreter, [*arrays, *self.state.values()], strict=self.strict)
        else:
            outputs = self.result.run(dict(zip(self.names, arrays, strict=True)) | self.state)
        for name, after in zip(self.state, outputs[self.own :], strict=True):
            assert (after.shape, after.dtype) == (self.state[name].shape, self.state[name].dtype)
            self.state[name] = after
        return outputs[: self.own]


def _numbered(stem, count):
    return [f"{stem}_{i}" for i in range(count)]


def check_calls(result, x, wanted, steps, *, on_micro=False):
    """Calls of `steps` steps of one input give `wanted`, after the delay that the result states."""
    layout = result.report["stream"]
    (axis,), (output,) = (each["axis"] for each in layout["inputs"]), layout["outputs"]
    stream, parts, calls = Stream(result, 1), [], []
    for part in np.split(x, x.shape[axis] // steps, axis):
        inputs = [part, *stream.state.values()]
        parts += stream(part)
        calls.append((inputs, [parts[-1], *stream.state.values()]))
    if on_micro:
        result.check_on_micro(*calls)
    if output["axis"] is None:
        return assert_close(parts[-1:], [wanted])
    got, wanted = (
        np.moveaxis(a, output["axis"], 0) for a in (np.concatenate(parts, output["axis"]), wanted)
    )
    count = min(len(got) - output["delay"], len(wanted))
    assert count > len(wanted) // 2
    return assert_close([got[output["delay"] :][:count]], [wanted[:count]])


def check_all_targets(model, x, chunk, delay, wanted=None):
    """At one chunk a call, and for ONNX with an open length too. The input must be called x."""
    wanted = evaluate(model, {"x": x})[0] if wanted is None else wanted
    result = convert(model, "--stream")
    layout = result.report["stream"]
    assert (layout["chunk"], layout["outputs"][0]["delay"]) == (chunk, delay)
    check_calls(result, x, wanted, 2 * chunk)
    sizes = [chunk if at == layout["inputs"][0]["axis"] else n for at, n in enumerate(x.shape)]
    options = ["--stream", "--shape", f"{layout['inputs'][0]['name']}={','.join(map(str, sizes))}"]
    results = [convert(model, *options), convert_to_tflite(model, *options)]
    results.append(convert_to_tflite(model, *options, "--target", "tflite-micro"))
    for result in results:
        check_calls(result, x, wanted, chunk, on_micro=result is results[-1])
    return results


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
