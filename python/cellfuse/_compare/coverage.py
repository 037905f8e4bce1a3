"""Tells whether the inputs brought out anything that a wrong result would have missed."""

import numpy as np

from .errors import CompareError
from .model import Array, Call
from .pair import Pair
from .result import Difference

# An output that moves this many times as far as it is off follows the source.
_CLEAR_MARGIN = 4


def is_blank(array: Array) -> bool:
    return not (np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


class _Output:
    def __init__(self, name: str) -> None:
        self.name = name
        self.firsts: dict[tuple[int, ...], Array] = {}
        self.error = self.spread = 0.0
        self.leaves_tolerance = False

    @property
    def moves(self) -> bool:
        return self.leaves_tolerance or self.spread > _CLEAR_MARGIN * self.error


class Coverage:
    """Watches how the source's outputs change with the inputs."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._outputs = [_Output(name) for name in pair.outputs]

    def add(self, wanted: Call, differences: list[Difference]) -> None:
        for at, (output, want) in enumerate(zip(self._outputs, wanted, strict=True)):
            if is_blank(want):
                continue
            change = self._pair.difference(at, want, output.firsts.setdefault(want.shape, want))
            output.leaves_tolerance |= not change.ok
            output.spread = max(output.spread, change.error)
            output.error = max(output.error, differences[at].error)

    def check(self, *, is_generated: bool) -> list[str]:
        """Raises if agreement would mean nothing. Returns notes on what it means little for."""
        advice = "Give --data with inputs such as the model is meant for"
        if blank := [output.name for output in self._outputs if not output.firsts]:
            raise CompareError(
                f"{', '.join(blank)} could not be compared: in the source it is empty or not "
                f"finite in every run. {advice}"
            )
        still = [output.name for output in self._outputs if not output.moves]
        if not is_generated or not still:
            return []
        if len(still) == len(self._outputs):
            raise CompareError(
                "the source's outputs hardly change with the generated inputs, so a wrong result "
                f"would agree too. {advice}"
            )
        return [
            f"these outputs hardly change with the inputs, which tests little: {', '.join(still)}"
        ]
