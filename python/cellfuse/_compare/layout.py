"""Decides which open axes of the inputs are the batch, and which the length."""

import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from .errors import CompareError
from .model import Port, Size
from .uses import Uses

_BATCH = re.compile(r"b|n|bs|.*batch.*", re.IGNORECASE)
_LENGTH = re.compile(r"[tlsu]|.*(time|step|seq|len|frame|token|_axis\d).*", re.IGNORECASE)
_MOST_LAYOUTS = 16


@dataclass(frozen=True)
class Open:
    """A size that the models leave open. Equal keys are equal sizes."""

    key: Hashable


@dataclass(frozen=True)
class Layout:
    ports: Sequence[Port]
    shapes: Sequence[tuple[int | Open, ...]]
    is_length: Mapping[Open, bool]
    uses: Sequence[Uses]
    is_guess: bool
    time_axes: Sequence[int | None] | None = None
    """Of each input, if they are known."""

    def shapes_at(self, batch: int, length: int) -> list[tuple[int, ...]]:
        sizes = {size: length if is_long else batch for size, is_long in self.is_length.items()}
        return [
            tuple(s if isinstance(s, int) else sizes[s] for s in shape) for shape in self.shapes
        ]

    def time_axis(self, at: int) -> int | None:
        """Of an input that looks like a sequence."""
        if self.time_axes is not None:
            return self.time_axes[at]
        shape, port = self.shapes[at], self.ports[at]
        for axis, size in enumerate(shape):
            if says_length(port.shape[axis] if port.shape else None):
                return axis
            if isinstance(size, Open) and self.is_length[size]:
                return axis
        if len(shape) < (3 if port.dtype.kind == "f" else 2):
            return None
        if self.uses[at].is_time_major is not None:
            return 0 if self.uses[at].is_time_major else 1
        # With nothing to go by, the batch is first unless the second axis looks like one.
        batches = [other[0] for other in self.shapes if len(other) == 1]
        is_second = isinstance(shape[1], Open) or shape[1] == 1 or shape[1] in batches
        return 0 if is_second and isinstance(shape[0], int) and shape[0] not in batches else 1


def says_length(size: Size) -> bool:
    return isinstance(size, str) and not _BATCH.fullmatch(size) and bool(_LENGTH.fullmatch(size))


def says_batch(size: Size) -> bool:
    return isinstance(size, str) and bool(_BATCH.fullmatch(size))


def _sizes(source: Port, result: Port, chunked: int | None = None) -> list[Size]:
    """What both models accept. Along `chunked`, the source gets the whole sequence."""
    own = source.shape if result.shape is None else result.shape
    if own is None:
        raise CompareError(f"the rank of {result.name} is unknown; give --shape or --data")
    declared = source.shape if source.shape and len(source.shape) == len(own) else [None] * len(own)
    sizes: list[Size] = []
    for axis, (theirs, ours) in enumerate(zip(declared, own, strict=True)):
        if isinstance(ours, int):
            sizes.append(theirs if axis == chunked else ours)
        else:
            sizes.append(theirs if isinstance(theirs, int) else ours or theirs)
    return sizes


def _given_sizes(
    sources: Sequence[Port], results: Sequence[Port], given: Mapping[str, Sequence[Size]]
) -> list[Sequence[Size] | None]:
    for name in given.keys() - {port.name for port in (*sources, *results)}:
        raise CompareError(f"--shape names {name}, which is no input of either model")
    found = []
    for source, result in zip(sources, results, strict=True):
        sizes = given.get(result.name, given.get(source.name))
        if sizes is not None and result.shape is not None and len(sizes) != len(result.shape):
            raise CompareError(f"--shape must give {result.name} {len(result.shape)} axes")
        found.append(sizes)
    return found


def stream_layout(
    sources: Sequence[Port],
    results: Sequence[Port],
    uses: Sequence[Uses],
    given: Mapping[str, Sequence[Size]],
    time_axes: Sequence[int | None],
    is_stretched: bool,
) -> Layout:
    """Every other open axis is the batch. `is_stretched` overrides the source's fixed length."""
    batch, length = Open("batch"), Open("length")
    shapes = []
    for at, asked in enumerate(_given_sizes(sources, results, given)):
        sizes = _sizes(sources[at], results[at], time_axes[at]) if asked is None else asked
        shape: list[int | Open] = [s if isinstance(s, int) and s >= 0 else batch for s in sizes]
        axis = time_axes[at]
        if axis is not None and (shape[axis] == batch or (is_stretched and asked is None)):
            shape[axis] = length
        shapes.append(tuple(shape))
    return Layout(results, shapes, {batch: False, length: True}, uses, False, time_axes)


def layouts(
    sources: Sequence[Port],
    results: Sequence[Port],
    uses: Sequence[Uses],
    given: Mapping[str, Sequence[Size]],
) -> list[Layout]:
    """The likeliest first: where names and uses say nothing, the first axis is the batch."""
    shapes, guesses, unsure = [], {}, []
    is_guess = False
    all_asked = _given_sizes(sources, results, given)
    for source, result, use, asked in zip(sources, results, uses, all_asked, strict=True):
        sizes = _sizes(source, result) if asked is None else asked
        shape: list[int | Open] = []
        for axis, size in enumerate(sizes):
            if isinstance(size, int) and size >= 0:
                shape.append(size)
                continue
            shape.append(key := Open(size if isinstance(size, str) else (result.name, axis)))
            if key in guesses:
                continue
            if says_batch(size) or says_length(size):
                guesses[key] = says_length(size)
            else:
                guesses[key] = axis != (1 if use.is_time_major else 0)
                is_guess |= use.is_time_major is None and len(sizes) > 1
                unsure.append(key)
        shapes.append(tuple(shape))
    changes = (c for count in range(len(unsure) + 1) for c in itertools.combinations(unsure, count))
    found = []
    for changed in itertools.islice(changes, _MOST_LAYOUTS):
        is_length = {key: guess != (key in changed) for key, guess in guesses.items()}
        found.append(Layout(results, shapes, is_length, uses, is_guess))
    return sorted(found, key=_has_twin_axes)


def _has_twin_axes(layout: Layout) -> bool:
    """Whether an input starts with two batches or two lengths, which few do."""
    pairs = (
        [layout.is_length[s] for s in shape[:2] if isinstance(s, Open)] for shape in layout.shapes
    )
    return any(pair in ([True, True], [False, False]) for pair in pairs)
