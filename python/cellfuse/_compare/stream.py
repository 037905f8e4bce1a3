"""Feeds a result of --stream chunk by chunk."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from .._report import StreamInfo, StreamOutput
from .carrier import Carrier
from .layout import Layout
from .model import Array, Call

_FIRST_CUTS = (1, 4, 6)


class Stream:
    """`info` is what the result says of itself. Without it a chunk is one step, with no delay."""

    def __init__(self, result: Carrier, layout: Layout, info: StreamInfo | None) -> None:
        self._result, self.layout, self._info = result, layout, info
        self._axes = [layout.time_axis(at) for at in range(len(layout.ports))]
        self._first, self._axis = next(
            (at, axis) for at, axis in enumerate(self._axes) if axis is not None
        )
        shape = layout.ports[self._first].shape
        size = shape[self._axis] if shape else None
        self._call = size if isinstance(size, int) else None
        self._chunk = info.chunk if info else 1
        self._unit = self._call or self._chunk

    def usable_length(self, length: int) -> int:
        """Rounded up to two or more whole calls, and longer by the delay."""
        outputs = self._info.outputs if self._info else ()
        chunks = max((-(-each.delay // (each.steps_per_chunk or 1)) for each in outputs), default=0)
        calls = max(-(-length // self._unit), 2) + -(-chunks * self._chunk // self._unit)
        return calls * self._unit

    def takes(self, arrays: Call) -> bool:
        """An output without time can be compared only if a call ends with the input."""
        has_only_steps = self._info and all(each.axis is not None for each in self._info.outputs)
        return bool(has_only_steps or self._fed_length(arrays) % self._unit == 0)

    def _length(self, arrays: Call) -> int:
        return int(arrays[self._first].shape[self._axis])

    def _fed_length(self, arrays: Call) -> int:
        """A source of fixed length may end within a chunk."""
        length = self._length(arrays) + (self._info.unused_steps if self._info else 0)
        return length - length % self._chunk

    def chunks(self, arrays: Call) -> list[Call]:
        count = self._fed_length(arrays) // self._unit
        # After a long last chunk, a final output would have forgotten the state.
        cuts = range(count) if self._call else (*_FIRST_CUTS, count - 1)
        bounds = [0, *sorted({cut for cut in cuts if 0 < cut < count}), count]
        return [
            self._steps(arrays, start * self._unit, end * self._unit)
            for start, end in itertools.pairwise(bounds)
        ]

    def _steps(self, arrays: Call, start: int, end: int) -> Call:
        return [
            array if axis is None else array.take(range(start, end), axis, mode="clip")
            for array, axis in zip(arrays, self._axes, strict=True)
        ]

    def with_last_chunk_of(self, arrays: Call, others: Call) -> Call:
        chunks = [*self.chunks(arrays)[:-1], self.chunks(others)[-1]]
        return [
            parts[0] if axis is None else np.concatenate(parts, axis)
            for parts, axis in zip(zip(*chunks, strict=True), self._axes, strict=True)
        ]

    def run(self, arrays: Call, wanted: Call, *, forgets: bool = False) -> list[Array]:
        """The steps that the stream still owes are taken from `wanted`, the source's outputs."""
        calls: list[list[Array]] = []
        for chunk in self.chunks(arrays):
            if forgets or not calls:
                self._result.restart()
            calls.append(self._result.run(chunk, self._axes))
        outputs = zip(zip(*calls, strict=True), wanted, strict=True)
        if not self._info:
            return [_joined(parts, want.shape) for parts, want in outputs]
        chunks = min(self._length(arrays), self._fed_length(arrays) // self._unit * self._unit)
        first = self._length(self.chunks(arrays)[0])
        return [
            _aligned(parts, want, output, first // self._chunk, chunks // self._chunk)
            for (parts, want), output in zip(outputs, self._info.outputs, strict=True)
        ]

    def shortest_call(self, arrays: Call) -> tuple[Callable[[], object], int]:
        """Something that makes one more call, and the number of its chunks."""
        steps = self._steps(arrays, 0, self._unit)
        return lambda: self._result.run(steps, self._axes), self._unit // self._chunk


def _joined(parts: Sequence[Array], shape: tuple[int, ...]) -> Array:
    last = parts[-1]
    axes = [axis for axis, size in enumerate(shape[: last.ndim]) if size != last.shape[axis]]
    return np.concatenate(parts, axes[0]) if len(axes) == 1 else last


def _aligned(
    parts: Sequence[Array], want: Array, output: StreamOutput, first_chunks: int, chunks: int
) -> Array:
    """The first call has `first_chunks`, and all together have `chunks` of the source's input."""
    if output.axis is None:
        return parts[-1]
    rate = output.steps_per_chunk or 0
    if parts[0].ndim != want.ndim:
        return parts[0]
    outer, inner = _merged_sizes(output, parts[0].shape[output.axis] // (first_chunks * rate))
    if want.shape[output.axis] % (outer * inner):
        return parts[0]

    def steps_first(array: Array) -> Array:
        merged = np.moveaxis(array, output.axis or 0, 0)
        count = len(merged) // (outer * inner)
        return merged.reshape(outer, count, inner, *merged.shape[1:]).swapaxes(0, 1)

    got, steps = np.concatenate([steps_first(part) for part in parts]), steps_first(want)
    is_late = output.delay > 0 or len(got) != len(steps)
    count = min(chunks * rate - output.delay, len(steps))
    if is_late and count < 1:
        raise ValueError(f"the input is too short for the delay of {output.name}")
    if is_late and got.shape[1:] == steps.shape[1:] and got.dtype == steps.dtype:
        got = np.concatenate([got[output.delay :][:count], steps[count:]])
    merged = got.swapaxes(0, 1).reshape(outer * len(got) * inner, *got.shape[3:])
    return np.moveaxis(merged, 0, output.axis)


def _merged_sizes(output: StreamOutput, entries_per_step: int) -> tuple[int, int]:
    """The sizes that share the axis with time: the one in front of it, and the one behind."""
    if isinstance(output.inner, int):
        return max(entries_per_step // output.inner, 1), output.inner
    if isinstance(output.outer, int):
        return output.outer, max(entries_per_step // output.outer, 1)
    raise ValueError(f"time lies between two open sizes on one axis of {output.name}")
