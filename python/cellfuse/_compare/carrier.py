"""Hands a result's `state_out_N` to its next call as `state_in_N`."""

from collections.abc import Sequence

import numpy as np

from .model import Array, Call, Result


class Carrier:
    """The last `states` inputs and outputs of `model` are its state. There may be none."""

    def __init__(self, model: Result, states: int) -> None:
        self._model = model
        self._ports = model.inputs[len(model.inputs) - states :]
        self.scaled_inputs: set[int] = set()
        """The places of the integer ports that the caller feeds and reads as floats."""
        self.scaled_outputs: set[int] = set()
        self._state: list[Array] | None = None
        self.may_keep_state = states > 0 or model.may_keep_state

    def restart(self) -> None:
        """The next call gets zeros. What the model keeps inside stays, but for a stream."""
        self._state = None
        if self._model.keeps_stream_inside:
            self._model.reset()

    def reset(self) -> None:
        self.restart()
        self._model.reset()

    def run(self, arrays: Call, time_axes: Sequence[int | None] = ()) -> list[Array]:
        if self._state is None:
            self._state = self._zeros(_batch_size(arrays, time_axes))
        fed = [
            self._model.inputs[at].stored(array) if at in self.scaled_inputs else array
            for at, array in enumerate(arrays)
        ]
        try:
            results = self._model.run([*fed, *self._state])
        except Exception:
            self._model.recover()
            raise
        own = len(results) - len(self._ports)
        self._state = results[own:]
        for at in self.scaled_outputs:
            scale, zero = self._model.output_quantization[at]
            results[at] = (results[at].astype(np.float32) - zero) * np.float32(scale)
        return results[:own]

    def _zeros(self, batch: int) -> list[Array]:
        return [
            np.zeros([s if isinstance(s, int) else batch for s in port.shape or ()], port.dtype)
            for port in self._ports
        ]


def _batch_size(arrays: Call, time_axes: Sequence[int | None]) -> int:
    """The first size of the first sequence that is not its length."""
    sizes = [
        size
        for array, time in zip(arrays, time_axes, strict=False)
        for axis, size in enumerate(array.shape)
        if time is not None and axis != time
    ]
    return next(iter(sizes or [size for array in arrays for size in array.shape]), 1)
