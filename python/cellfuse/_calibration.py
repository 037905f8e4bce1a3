"""Turns samples that the caller holds in memory into a calibration file."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cellfuse._errors import UsageError

# Samples of one shape are stacked up to about this size, so that a generator's are never all held.
_BYTES_PER_ARRAY = 1 << 22


def write_samples(given: Any, path: Path) -> None:
    """`given` is an array, a dict of arrays, an iterable of samples, or its function."""
    import numpy as np

    blocks = [_named(given)] if _is_array(given) or isinstance(given, Mapping) else _blocks(given)
    with zipfile.ZipFile(path, "w") as archive:
        for number, block in enumerate(blocks):
            for name, array in block.items():
                with archive.open(f"{name}/{number}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        if not archive.namelist():
            raise UsageError("calibration holds no samples")


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def _named(sample: Any) -> dict[str, Any]:
    """Arrays without names get those of `numpy.savez`, and feed the inputs in order."""
    import numpy as np

    if not isinstance(sample, Mapping):
        is_several = isinstance(sample, list | tuple) and all(map(_is_array, sample))
        sample = {f"arr_{at}": each for at, each in enumerate(sample if is_several else [sample])}
    arrays = {}
    for name, value in sample.items():
        if not isinstance(name, str):
            raise TypeError(f"each key of calibration must be a str, not {type(name).__name__}")
        try:
            arrays[name] = np.asarray(value)
        except ValueError as error:
            raise UsageError(f"calibration has no array for {name!r}: {error}") from None
        if arrays[name].dtype.kind not in "fiub":
            raise TypeError(f"calibration must hold numbers, not {arrays[name].dtype}")
    return arrays


def _blocks(samples: Iterable[Any] | Any) -> Iterator[dict[str, Any]]:
    import numpy as np

    def layout(sample: dict[str, Any]) -> dict[str, object]:
        return {name: (array.shape, array.dtype) for name, array in sample.items()}

    # A generator may fill one buffer again and again.
    copies = (
        {name: array.copy() for name, array in _named(sample).items()}
        for sample in (samples if isinstance(samples, Iterable) else samples())
    )
    for _, alike in itertools.groupby(copies, layout):
        for block in _batches(alike):
            yield {name: np.stack([sample[name] for sample in block]) for name in block[0]}


def _batches(samples: Iterator[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    for first in samples:
        size = max(1, sum(array.nbytes for array in first.values()))
        yield [first, *itertools.islice(samples, _BYTES_PER_ARRAY // size)]
