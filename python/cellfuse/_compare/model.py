"""What the comparison needs of a model, whichever framework runs it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .uses import Uses

Array = NDArray[Any]
Call = Sequence[Array]
"""The inputs or the outputs of one call."""
Size = int | str | None

STREAM_LAYOUT = "cellfuse.stream.layout"


class Rounding(Enum):
    CALIBRATED = "integer activations"
    INT8 = "8-bit integers"
    INT8_WEIGHTS = "8-bit weights"
    HALF = "half precision"
    HALF_WEIGHTS = "float16 weights"


@dataclass(frozen=True)
class Port:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[Size, ...] | None
    quantization: tuple[float, int] | None = None
    """The scale and zero point of integers that stand for real numbers."""
    span: tuple[float, float] | None = None
    """The real numbers that an integer model was calibrated for."""

    def stored(self, values: Array) -> Array:
        """Real numbers as the port takes them."""
        if self.quantization and self.dtype.kind in "iu":
            scale, zero = self.quantization
            limits = np.iinfo(self.dtype)
            values = np.clip(np.round(values / scale) + zero, limits.min, limits.max)
        return np.asarray(values, self.dtype)


class Model(ABC):
    """A loaded model. It runs once `bind` has chosen its inputs and outputs."""

    runtime: str
    input_names: list[str]
    """Of the model's own interface, as a conversion without cuts names it."""
    output_names: list[str]
    may_keep_state = False
    """Known once the model is bound."""
    restarts_when_resized = False

    def __init__(self) -> None:
        self.inputs: list[Port] = []
        self.output_quantization: dict[int, tuple[float, int]] = {}
        self.rounding: set[Rounding] = set()
        self.notes: list[str] = []

    @abstractmethod
    def find(self, name: str, *, is_input: bool) -> str | None:
        """The name under which `bind` takes this tensor, or None if there is no such tensor."""

    @abstractmethod
    def bind(self, inputs: Sequence[str], outputs: Sequence[str], like: Sequence[Port]) -> None:
        """Sets `self.inputs`. `like` has the type of each input, for a cut whose own is unknown."""

    @abstractmethod
    def run(self, arrays: Sequence[Array]) -> list[Array]: ...

    @abstractmethod
    def reset(self) -> None:
        """Forgets the state that earlier calls left."""

    @abstractmethod
    def uses(self) -> list[Uses]:
        """For each bound input."""

    def ignore_declared_sizes(self) -> bool:
        """Lets `run` try inputs of other sizes than the model declares, if the framework can."""
        return False

    def recover(self) -> None:  # noqa: B027
        """Makes the model usable again after `run` has raised."""

    def close(self) -> None:  # noqa: B027
        """Frees what the model holds, and leaves a caller's object as it was."""


class Result(Model):
    """A model in a format that cellfuse writes."""

    is_stream: bool
    """Whether the file says that its inputs may be cut into chunks."""
    stream_layout: str | None
    """The JSON in which it says how."""
    keeps_stream_inside = False
    """It is a stream whose state has no ports."""


def numbered(names: Iterable[str]) -> list[str]:
    """Appends _1, _2, ... to a name that repeats, as the readers do."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        unique.append(f"{name}_{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return unique
