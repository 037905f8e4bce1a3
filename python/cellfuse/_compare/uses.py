"""Follows an input through a graph, to learn which values are valid and which are padding."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class Uses:
    vocabulary: int | None = None
    """The rows of the smallest table that the input indexes."""
    padding: float | None = None
    """The constant that it is compared with for equality."""


class Flow:
    """Which tensors hold the elements of which others, rearranged or cast."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._tables: dict[Hashable, list[int]] = defaultdict(list)
        self._paddings: dict[Hashable, float] = {}

    def copies(self, source: Hashable, target: Hashable) -> None:
        self._copies[source].append(target)

    def indexes(self, tensor: Hashable, rows: int) -> None:
        if rows > 0:
            self._tables[tensor].append(rows)

    def is_compared(self, tensor: Hashable, constant: float) -> None:
        self._paddings.setdefault(tensor, constant)

    def uses_of(self, tensor: Hashable) -> Uses:
        reached, seen = [tensor], {tensor}
        for source in reached:
            fresh = [target for target in self._copies[source] if target not in seen]
            seen.update(fresh)
            reached.extend(fresh)
        return Uses(
            min((rows for each in reached for rows in self._tables[each]), default=None),
            next((self._paddings[each] for each in reached if each in self._paddings), None),
        )
