"""Makes inputs that are valid for a model and exercise its masks, or takes the caller's."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from .errors import CompareError, brief
from .layout import Layout
from .model import Array, Port
from .uses import Uses

# The scalars that a TensorFlow graph asks for, at their values for inference.
_SETTINGS = {r"keep": 1, r"drop|train|learning_phase": 0, r"sample_?rate|^sr(:0)?$": 16000}


class _Kind(Enum):
    IDS = "ids below {vocabulary}"
    MASK = "a mask"
    LENGTHS = "lengths"
    SETTING = "{setting}"
    BATCH = "the batch size"
    REALS = "normal random numbers"
    BYTES = "random integers"
    BITS = "0 or 1, as no table gives its range"


def _setting(port: Port) -> int:
    values = (value for key, value in _SETTINGS.items() if re.search(key, port.name, re.I))
    return next(values, -1)


def _kind(port: Port, rank: int, uses: Uses) -> _Kind:
    kind, name = port.dtype.kind, port.name.lower()
    if kind not in "fiub":
        raise CompareError(f"no {port.dtype} values can be made up for {port.name}; give --data")
    if uses.vocabulary and kind != "b":
        return _Kind.IDS
    if rank == 0 and (kind == "b" or _setting(port) >= 0):
        return _Kind.SETTING
    if kind == "b" or (rank > 1 and re.search("mask(?!ing|ed)", name)):
        return _Kind.MASK
    if port.quantization or (kind == "f" and not (rank == 1 and "len" in name)):
        return _Kind.REALS
    if rank == 0 and "batch" in name:
        return _Kind.BATCH
    if rank < 2 or "len" in name:
        return _Kind.LENGTHS
    return _Kind.BYTES if port.dtype.itemsize < 4 else _Kind.BITS


class Generator:
    """All inputs of one call have their padding in the same places."""

    def __init__(self, layout: Layout, padding: str, seed: int) -> None:
        self._layout, self._uses, self._seed = layout, layout.uses, seed
        self._kinds = [
            _kind(port, len(shape), use)
            for port, shape, use in zip(layout.ports, layout.shapes, layout.uses, strict=True)
        ]
        # Lengths can only describe padding at the end.
        self._padding = "right" if padding == "any" and _Kind.LENGTHS in self._kinds else padding

    def descriptions(self) -> dict[str, str]:
        texts = {}
        for at, (port, use) in enumerate(zip(self._layout.ports, self._uses, strict=True)):
            kind = self._kinds[at]
            text = kind.value.format(vocabulary=use.vocabulary, setting=max(_setting(port), 0))
            if self._padded_axis(at) is not None and kind != _Kind.MASK:
                where = "the last steps" if self._padding == "right" else "some steps"
                text += f", {where} padded with {self._padding_value(at):g}"
            texts[port.name] = text
        return texts

    def _padded_axis(self, at: int) -> int | None:
        is_sequence = self._kinds[at] not in (_Kind.LENGTHS, _Kind.SETTING, _Kind.BATCH)
        axis = self._layout.time_axis(at) if is_sequence and self._padding != "none" else None
        shape = self._layout.shapes[at]
        if axis is None or axis > 1:
            return None
        # One or two steps are worth padding only where a mask is known to look for it.
        is_masked = self._uses[at].padding is not None and self._padding == "any"
        return axis if is_masked or shape[axis] not in (1, 2) else None

    def _padding_value(self, at: int) -> float:
        use = self._uses[at]
        if self._kinds[at] == _Kind.MASK or use.padding is None:
            return 0
        return use.padding if not use.vocabulary or 0 <= use.padding < use.vocabulary else 0

    def _valid_steps(self, rows: int, steps: int, draw: int) -> Array:
        """Rows take turns at each pattern, so that a batch of one meets them too."""
        valid = np.ones((rows, steps), bool)
        if self._padding == "any" and steps < 3:
            valid[(np.arange(rows) + draw) % 4 == 1, :1] = False
        if self._padding == "none" or steps < 3:
            return valid
        rng = np.random.default_rng([self._seed, draw, steps])
        for row in range(rows):
            front, back = 1 + rng.integers(0, max(steps // 3, 1), 2)
            turn = (row + draw) % 4
            if turn in (0, 3):
                valid[row, steps - back :] = False
            if turn in (0, 2) and self._padding == "any":
                valid[row, :front] = False
            if turn == 0 and self._padding == "any" and steps - front - back > 2:
                valid[row, rng.integers(front + 1, steps - back - 1)] = False
        return valid

    def _rows_and_steps(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, int]:
        """Of the longest sequence."""
        found = [(1, 1)]
        for at, shape in enumerate(shapes):
            axis = self._layout.time_axis(at)
            if axis is not None and self._kinds[at] != _Kind.LENGTHS:
                found.append((shape[1 if axis == 0 else 0] if len(shape) > 1 else 1, shape[axis]))
        return max(found, key=lambda sizes: sizes[::-1])

    def make(self, batch: int, length: int, draw: int) -> list[Array]:
        shapes = self._layout.shapes_at(batch, length)
        rows, steps = self._rows_and_steps(shapes)
        if steps == 1 and all(len(shape) < 2 for shape in shapes):
            steps = length
        rng = np.random.default_rng([self._seed, draw])
        arrays = []
        for at, (port, shape) in enumerate(zip(self._layout.ports, shapes, strict=True)):
            values = self._values(at, shape, rng, rows, steps, draw)
            if (axis := self._padded_axis(at)) is not None:
                count = shape[1 - axis] if len(shape) > 1 else 1
                valid = self._valid_steps(count, shape[axis], draw)
                valid = (valid if axis == 1 else valid.T).reshape(shape[:2])
                values[~valid] = self._padding_value(at)
                if self._kinds[at] == _Kind.MASK and self._padding == "any" and draw % 3 == 2:
                    # True may also mean that a step is skipped.
                    later = np.moveaxis(values, axis, 0)[1:]
                    later[...] = rng.integers(0, 2, later.shape)
            arrays.append(port.stored(values))
        return arrays

    def _values(
        self, at: int, shape: tuple[int, ...], rng: Any, rows: int, steps: int, draw: int
    ) -> Array:
        port, use = self._layout.ports[at], self._uses[at]
        match self._kinds[at]:
            case _Kind.IDS:
                vocabulary = use.vocabulary or 1
                values = rng.integers(0, vocabulary, shape)
                # Padding stays where it is put.
                values = (
                    np.where(values == self._padding_value(at), values + 1, values) % vocabulary
                )
            case _Kind.MASK:
                is_padded = self._layout.time_axis(at) is not None
                values = np.ones(shape) if is_padded else rng.integers(0, 2, shape)
            case _Kind.LENGTHS:
                values = self._valid_steps(math.prod(shape), steps, draw).sum(1).reshape(shape)
                if not shape and self._layout.is_guess:
                    # The other axis may be time, and TensorFlow aborts on a count past its end.
                    values = min(values, rows)
            case _Kind.SETTING:
                values = max(_setting(port), 0)
            case _Kind.BATCH:
                values = rows
            case _Kind.REALS:
                values = _fitted(rng.standard_normal(shape), port)
            case _Kind.BYTES:
                limits = np.iinfo(port.dtype)
                values = rng.integers(limits.min, limits.max, shape, endpoint=True)
            case _Kind.BITS:
                values = rng.integers(0, 2, shape)
        return np.asarray(values)


def _fitted(normal: Array, port: Port) -> Array:
    """Quantised values fill their range, which ends three deviations from its middle."""
    if port.span and port.dtype.kind == "f":
        low, high = port.span
        return np.asarray(np.clip((low + high) / 2 + normal * (high - low) / 6, low, high))
    if not port.quantization or port.dtype.kind not in "iu":
        return normal
    scale, zero = port.quantization
    limits = np.iinfo(port.dtype)
    middle, width = (limits.min + limits.max) / 2, limits.max - limits.min
    return np.asarray((middle + normal * width / 6 - zero) * scale)


def given_inputs(data: Any, sources: Sequence[Port], results: Sequence[Port]) -> list[list[Array]]:
    """One list of arrays for each run."""
    runs = data if isinstance(data, list | tuple) else [data]
    if not runs:
        raise CompareError("the data hold no inputs")
    return [_given_run(_loaded(run), sources, results) for run in runs]


def _loaded(run: Any) -> Any:
    if not isinstance(run, str | os.PathLike):
        return run
    try:
        loaded = np.load(run, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except Exception as error:
        raise CompareError(f"{os.fsdecode(run)} is no .npy or .npz file: {brief(error)}") from error


def _given_run(run: Any, sources: Sequence[Port], results: Sequence[Port]) -> list[Array]:
    names = ", ".join(port.name for port in results)
    if not isinstance(run, Mapping):
        if len(results) != 1:
            raise CompareError(f"the data must name each of the inputs {names}")
        run = {results[0].name: run}
    arrays, unused = [], set(run)
    for source, port in zip(sources, results, strict=True):
        keys = (port.name, port.name.removesuffix(":0"), source.name)
        if (key := next((key for key in keys if key in run), None)) is None:
            raise CompareError(f"the data lack the input {port.name}; the inputs are {names}")
        unused.discard(key)
        array = np.asarray(run[key])
        try:
            cast = array.astype(port.dtype)
        except (TypeError, ValueError):
            cast = None
        if cast is None or (port.dtype.kind in "iub" and not np.array_equal(cast, array)):
            raise CompareError(f"the data for {port.name} do not fit its type, {port.dtype}")
        arrays.append(cast)
    if unused:
        raise CompareError(f"the data have {min(map(str, unused))}, but the inputs are {names}")
    return arrays
