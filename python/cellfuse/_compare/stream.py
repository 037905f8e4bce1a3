"""Feeds a result of --stream chunk by chunk."""

import itertools
from collections.abc import Sequence

import numpy as np

from .layout import Layout
from .model import Array, Model

_FIRST_CUTS = (1, 4, 6)


class Stream:
    """The last `states` inputs and outputs of `model` are its state."""

    def __init__(self, model: Model, states: int, layout: Layout) -> None:
        self._model, self._layout, self._count = model, layout, states
        self._axes = [layout.time_axis(at) for at in range(len(layout.ports))]
        self._state: list[Array] | None = None

    def _chunk_size(self, at: int) -> int | None:
        axis, shape = self._axes[at], self._layout.ports[at].shape
        size = shape[axis] if axis is not None and shape else None
        return size if isinstance(size, int) else None

    def usable_length(self, length: int) -> int:
        """Rounded up to whole chunks, two or more, if the result fixes their size."""
        for at, axis in enumerate(self._axes):
            size = self._chunk_size(at)
            if size and axis is not None and not isinstance(self._layout.shapes[at][axis], int):
                return max(-(-length // size), 2) * size
        return length

    def chunks(self, arrays: Sequence[Array]) -> list[list[Array]]:
        cut = {
            at: axis
            for at, axis in enumerate(self._axes)
            if axis is not None and self._chunk_size(at) != arrays[at].shape[axis]
        }
        if not cut:
            return [list(arrays)]
        first = next(iter(cut))
        length, size = arrays[first].shape[cut[first]], self._chunk_size(first)
        inner = range(size, length, size) if size else [at for at in _FIRST_CUTS if at < length]
        return [
            [a.take(range(*ends), cut[at]) if at in cut else a for at, a in enumerate(arrays)]
            for ends in itertools.pairwise([0, *inner, length])
        ]

    def restart(self) -> None:
        self._state = None

    def _zeros(self, arrays: Sequence[Array]) -> list[Array]:
        at = next((at for at, axis in enumerate(self._axes) if axis is not None), 0)
        sizes = [size for axis, size in enumerate(arrays[at].shape) if axis != self._axes[at]]
        batch = sizes[0] if sizes else 1
        return [
            np.zeros([s if isinstance(s, int) else batch for s in port.shape or ()], port.dtype)
            for port in self._model.inputs[-self._count :]
        ]

    def run(self, arrays: Sequence[Array], shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        """`shapes`, those of the source's outputs, tell which outputs have an axis of time."""
        calls = []
        for chunk in self.chunks(arrays):
            results = self._model.run([*chunk, *(self._state or self._zeros(chunk))])
            calls.append(results[: -self._count])
            self._state = results[-self._count :]
        outputs = zip(zip(*calls, strict=True), shapes, strict=True)
        return [_joined(parts, shape) for parts, shape in outputs]


def _joined(parts: Sequence[Array], shape: tuple[int, ...]) -> Array:
    last = parts[-1]
    axes = [axis for axis, size in enumerate(shape[: last.ndim]) if size != last.shape[axis]]
    return np.concatenate(parts, axes[0]) if len(axes) == 1 else last
