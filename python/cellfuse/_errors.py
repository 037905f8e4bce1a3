"""The exceptions and the warning."""

from __future__ import annotations

from cellfuse._report import Report


class ConversionError(Exception):
    """The model cannot be converted. The message is the command line's."""

    __module__ = "cellfuse"

    def __init__(self, message: str, code: str, report: Report | None = None) -> None:
        super().__init__(message, code, report)  # All of them, so that it can be pickled.
        self.code = code
        """A stable reason code, such as "unsupported-operator"."""
        self.report = report
        """As far as the conversion got; None if it did not start."""

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_() if self.report else None


class UsageError(ConversionError, ValueError):
    """An option's value is malformed or contradicts another: the command line's exit status 2."""

    __module__ = "cellfuse"

    def __init__(self, message: str, code: str = "usage", report: Report | None = None) -> None:
        super().__init__(message, code, report)


class ConversionWarning(UserWarning):
    """One of the command line's warnings. `Report.warnings` has them with their codes."""

    __module__ = "cellfuse"
