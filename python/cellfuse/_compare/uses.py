"""Follows an input through a graph, to learn which values are valid and which are padding."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Uses:
    vocabulary: int | None = None
    """The rows of the smallest table that the input indexes."""
    padding: float | None = None
    """The constant that it is compared with for equality."""
    is_time_major: bool | None = None
    """Whether a recurrent operator steps along its first axis; None if that cannot be traced."""

    def completed_by(self, other: "Uses") -> "Uses":
        return Uses(
            self.vocabulary or other.vocabulary,
            other.padding if self.padding is None else self.padding,
            other.is_time_major if self.is_time_major is None else self.is_time_major,
        )


class Flow:
    """Which tensors hold the elements of which others, rearranged or cast."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._tables: dict[Hashable, list[int]] = defaultdict(list)
        self._paddings: dict[Hashable, float] = {}
        self._axes: dict[Hashable, list[tuple[Hashable, Sequence[int]]]] = defaultdict(list)
        self._time_axes: dict[Hashable, int] = {}

    def copies(self, source: Hashable, target: Hashable) -> None:
        self._copies[source].append(target)

    def indexes(self, tensor: Hashable, rows: int) -> None:
        if rows > 0:
            self._tables[tensor].append(rows)

    def is_compared(self, tensor: Hashable, constant: float) -> None:
        self._paddings.setdefault(tensor, constant)

    def keeps_axes(self, source: Hashable, target: Hashable, order: Sequence[int] = ()) -> None:
        """`order` is that of a transpose."""
        self._axes[source].append((target, order))

    def steps_along(self, tensor: Hashable, axis: int) -> None:
        self._time_axes[tensor] = axis

    def _is_time_major(self, tensor: Hashable) -> bool | None:
        reached, seen = [(tensor, 0)], {tensor}
        for source, axis in reached:
            if source in self._time_axes:
                return self._time_axes[source] == axis
            for target, order in self._axes[source]:
                if target not in seen:
                    seen.add(target)
                    reached.append((target, order.index(axis) if axis in order else axis))
        return None

    def uses_of(self, tensor: Hashable) -> Uses:
        reached, seen = [tensor], {tensor}
        for source in reached:
            fresh = [target for target in self._copies[source] if target not in seen]
            seen.update(fresh)
            reached.extend(fresh)
        return Uses(
            min((rows for each in reached for rows in self._tables[each]), default=None),
            next((self._paddings[each] for each in reached if each in self._paddings), None),
            self._is_time_major(tensor),
        )
