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

    def shapes_at(self, batch: int, length: int) -> list[tuple[int, ...]]:
        sizes = {size: length if is_long else batch for size, is_long in self.is_length.items()}
        return [
            tuple(s if isinstance(s, int) else sizes[s] for s in shape) for shape in self.shapes
        ]

    def time_axis(self, at: int) -> int | None:
        """Of an input that looks like a sequence."""
        shape, port = self.shapes[at], self.ports[at]
        for axis, size in enumerate(shape):
            if _says_length(port.shape[axis] if port.shape else None):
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


def _says_length(size: Size) -> bool:
    return isinstance(size, str) and not _BATCH.fullmatch(size) and bool(_LENGTH.fullmatch(size))


def _says_batch(size: Size) -> bool:
    return isinstance(size, str) and bool(_BATCH.fullmatch(size))


def _sizes(source: Port, result: Port, uses: Uses, is_stream: bool) -> list[Size]:
    """What both models accept. The source of a stream gets the whole sequence, not a chunk."""
    own = source.shape if result.shape is None else result.shape
    if own is None:
        raise CompareError(f"the rank of {result.name} is unknown; give --shape or --data")
    declared = source.shape if source.shape and len(source.shape) == len(own) else own
    is_time_major = (
        uses.is_time_major
        or any(map(_says_length, declared[:1]))
        or any(map(_says_batch, declared[1:2]))
    )
    sizes: list[Size] = []
    for axis, (theirs, ours) in enumerate(zip(declared, own, strict=True)):
        if isinstance(ours, int):
            is_chunk = is_stream and axis == (0 if is_time_major else 1)
            sizes.append(theirs if is_chunk else ours)
        else:
            sizes.append(theirs if isinstance(theirs, int) else ours or theirs)
    return sizes


def layouts(
    sources: Sequence[Port],
    results: Sequence[Port],
    uses: Sequence[Uses],
    given: Mapping[str, Sequence[Size]],
    *,
    is_stream: bool,
    has_fixed_batch: bool,
) -> list[Layout]:
    """The likeliest first: where names and uses say nothing, the first axis is the batch."""
    for name in given.keys() - {port.name for port in (*sources, *results)}:
        raise CompareError(f"--shape names {name}, which is no input of either model")
    shapes, guesses, unsure = [], {}, []
    is_guess = False
    for source, result, use in zip(sources, results, uses, strict=True):
        sizes = given.get(result.name, given.get(source.name))
        if sizes is None:
            sizes = _sizes(source, result, use, is_stream)
        shape: list[int | Open] = []
        for axis, size in enumerate(sizes):
            if isinstance(size, int) and size >= 0:
                shape.append(size)
                continue
            shape.append(key := Open(size if isinstance(size, str) else (result.name, axis)))
            if key in guesses:
                continue
            if _says_batch(size) or _says_length(size):
                guesses[key] = _says_length(size)
            else:
                guesses[key] = axis != (1 if use.is_time_major else 0) or has_fixed_batch
                is_guess |= use.is_time_major is None and len(sizes) > 1
                unsure.append(key)
        if result.shape is not None and len(shape) != len(result.shape):
            raise CompareError(f"--shape must give {result.name} {len(result.shape)} axes")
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
