"""What `convert` returns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from cellfuse._report import Report


@dataclass(frozen=True, repr=False)
class Result:
    """A converted model and its report. It prints, and shows in a notebook, as the report does."""

    report: Report
    path: Path | None
    """The absolute path of the file that was written; None if no output was named."""
    _data: bytes | None = None

    @property
    def data(self) -> bytes:
        """The model's bytes, which are read from `path` if there is one."""
        return self.path.read_bytes() if self.path else self._data or b""

    def __bytes__(self) -> bytes:
        return self.data

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def __repr__(self) -> str:
        return repr(self.report)
