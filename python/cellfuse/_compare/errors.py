"""Why two models cannot be compared."""

import importlib
from types import ModuleType


class CompareError(Exception):
    """The models could not be compared. A disagreement is not an error, but a result."""

    __module__ = "cellfuse"


def require(module: str, extra: str, package: str | None = None) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # Keras does not install its backend.
        package = "tensorflow" if error.name == "tensorflow" else package or module
        raise CompareError(
            f"this comparison needs {package}, which cannot be imported ({brief(error)}). "
            f"Run `pip install {package}`, or install cellfuse with its extra [{extra}]"
        ) from error


def brief(error: BaseException) -> str:
    """A framework's message on one line. Of a long one both ends stay: the cause is at either."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"
