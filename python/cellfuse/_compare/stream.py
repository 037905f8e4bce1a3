"""Feeds a result of --stream chunk by chunk."""

import itertools
from collections.abc import Sequence

import numpy as np

from .carrier import Carrier
from .layout import Layout
from .model import Array, Call

_FIRST_CUTS = (1, 4, 6)


class Stream:
    def __init__(self, result: Carrier, layout: Layout) -> None:
        self._result, self.layout = result, layout
        self._axes = [layout.time_axis(at) for at in range(len(layout.ports))]
        self._first, self._axis = next(
            (at, axis) for at, axis in enumerate(self._axes) if axis is not None
        )
        shape = layout.ports[self._first].shape
        size = shape[self._axis] if shape else None
        self._chunk = size if isinstance(size, int) else None

    def usable_length(self, length: int) -> int:
        """Rounded up to two or more whole chunks."""
        size = self._chunk or 1
        return max(-(-length // size), 2) * size

    def takes(self, arrays: Call) -> bool:
        """Whether the inputs are whole chunks."""
        return bool(arrays[self._first].shape[self._axis] % (self._chunk or 1) == 0)

    def chunks(self, arrays: Call) -> list[Call]:
        length = arrays[self._first].shape[self._axis]
        # After a long last chunk, a final output would have forgotten the state.
        cuts = range(0, length, self._chunk) if self._chunk else (*_FIRST_CUTS, length - 1)
        return [
            [
                array if axis is None else array.take(range(*ends), axis)
                for array, axis in zip(arrays, self._axes, strict=True)
            ]
            for ends in itertools.pairwise(
                [0, *sorted({c for c in cuts if 0 < c < length}), length]
            )
        ]

    def with_last_chunk_of(self, arrays: Call, others: Call) -> Call:
        chunks = [*self.chunks(arrays)[:-1], self.chunks(others)[-1]]
        return [
            parts[0] if axis is None else np.concatenate(parts, axis)
            for parts, axis in zip(zip(*chunks, strict=True), self._axes, strict=True)
        ]

    def run(self, arrays: Call, wanted: Call, *, forgets: bool = False) -> list[Array]:
        """The shapes of `wanted`, the source's outputs, tell which have an axis of time."""
        calls: list[list[Array]] = []
        for chunk in self.chunks(arrays):
            if forgets or not calls:
                self._result.restart()
            calls.append(self._result.run(chunk, self._axes))
        outputs = zip(zip(*calls, strict=True), wanted, strict=True)
        return [_joined(parts, want.shape) for parts, want in outputs]


def _joined(parts: Sequence[Array], shape: tuple[int, ...]) -> Array:
    last = parts[-1]
    axes = [axis for axis, size in enumerate(shape[: last.ndim]) if size != last.shape[axis]]
    return np.concatenate(parts, axes[0]) if len(axes) == 1 else last
