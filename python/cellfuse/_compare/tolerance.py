"""Decides whether two outputs agree."""

import math
from dataclasses import dataclass

import numpy as np

from .model import Array, Model, Rounding
from .result import Difference

_ATOL, _RTOL = 1e-5, 1e-4
_SHARES = {
    Rounding.CALIBRATED: 0.05,
    Rounding.INT8: 0.05,
    Rounding.INT8_WEIGHTS: 0.05,
    Rounding.HALF: 0.01,
    Rounding.HALF_WEIGHTS: 0.01,
}
# Rounded activations are far off in a few values, where a class is in doubt or a range ends.
_MOST_RMS_SHARE = 0.2


@dataclass(frozen=True)
class Tolerance:
    """An element may differ by atol + rtol * itself + share * the output's largest."""

    atol: float
    rtol: float
    rounding: Rounding | None = None

    @staticmethod
    def between(
        source: Model, result: Model, atol: float | None, rtol: float | None
    ) -> "Tolerance":
        """Unless the caller sets a bound, rounding to fewer bits widens it."""
        # Weights that the source only stores in fewer bits convert exactly.
        exact = source.rounding & {Rounding.INT8_WEIGHTS, Rounding.HALF_WEIGHTS}
        # A source that is calibrated already must give what its result gives.
        exact |= source.rounding & {Rounding.CALIBRATED}
        rounding = (source.rounding | result.rounding) - exact
        coarsest = next((each for each in _SHARES if each in rounding), None)
        return Tolerance(
            _ATOL if atol is None else atol,
            _RTOL if rtol is None else rtol,
            coarsest if atol is None and rtol is None else None,
        )

    def __str__(self) -> str:
        if self.rounding is Rounding.CALIBRATED:
            return (
                f"{_MOST_RMS_SHARE:.0%} of each output's root mean square, "
                f"allowed for {self.rounding.value}"
            )
        if self.rounding:
            share = _SHARES[self.rounding]
            return f"{share:.0%} of each output's largest value, allowed for {self.rounding.value}"
        return f"{self.atol:g} + {self.rtol:g} of the value"

    def difference(self, name: str, got: Array, want: Array) -> Difference:
        is_number = want.dtype.kind in "fiub"
        wanted = want.astype(np.float64) if is_number else np.zeros(want.shape)
        finite = np.isfinite(wanted)
        largest = float(np.abs(wanted[finite]).max(initial=0))
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            detail = f"{got.dtype}{list(got.shape)}, the source has {want.dtype}{list(want.shape)}"
            return Difference(name, math.inf, largest, False, detail)

        same = (got == want) | ((got != got) & (want != want))
        with np.errstate(invalid="ignore"):
            errors = np.abs(got.astype(np.float64) - wanted) if is_number else np.inf
        errors = np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))
        allowed = self.atol + self.rtol * np.abs(np.where(finite, wanted, 0))
        if self.rounding:
            allowed = allowed + _SHARES[self.rounding] * largest
        # Integers are classes or counts, for which no difference is small.
        wrong = errors > allowed if want.dtype.kind == "f" else ~same
        error = float(errors.max(initial=0))
        if self.rounding is Rounding.CALIBRATED and want.dtype.kind == "f":
            signal = np.linalg.norm(wanted[finite])
            wrong &= np.linalg.norm(errors.ravel()) > _MOST_RMS_SHARE * signal
        if not wrong.any():
            return Difference(name, error, largest, True)
        at = np.unravel_index(np.where(wrong, errors, -1).argmax(), want.shape)
        detail = (
            f"{np.count_nonzero(wrong)} of {want.size} values; at {[int(i) for i in at]} "
            f"the result has {got[at]!s}, the source {want[at]!s}"
        )
        return Difference(name, error, largest, False, detail)
