"""The keyword options, and their checks."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from cellfuse import _core
from cellfuse._errors import UsageError

StrPath = str | os.PathLike[str]
Names = str | Sequence[str] | None

_MOST_AXES = 64


class Options(TypedDict, total=False):
    """The keyword arguments of `convert` and `inspect`. None is the same as leaving one out."""

    inputs: Names
    outputs: Names
    shapes: Mapping[str, Sequence[int | str | None]] | None
    values: Mapping[str, Any] | None
    opset: int | None
    target: Literal["onnx", "openvino", "tflite", "tflite-micro", "c"] | None
    quantize: Literal["float16", "int8", "int16"] | None
    calibration: StrPath | Iterable[Any] | Callable[[], Iterable[Any]] | None
    integer_io: bool | None
    no_fuse: bool | None
    unroll: bool | None
    strict: bool | None
    reset_state: bool | None
    drop_cell_clip: bool | None
    dequantize: bool | None
    stream: bool | None
    time_axes: Mapping[str, int] | None
    assume_right_padded: bool | None
    require_fused: bool | None
    rename_inputs: Names
    rename_outputs: Names
    inputs_as_nchw: Names
    outputs_as_nchw: Names
    weights: StrPath | None
    tags: Names
    signature: str | None
    use_default: Names
    ignore_default: Names
    input_signature: Sequence[Any] | None
    report: StrPath | Sequence[StrPath] | None
    dump_ir: StrPath | None
    stop_after: int | None
    verbose: bool | None
    progress: Callable[[str, int], object] | None


@dataclass
class Settings:
    """Options that have been checked."""

    native: _core.Options = field(default_factory=_core.Options)
    input_signature: list[Any] | None = None
    fixed_sizes: dict[str, list[int | None]] = field(default_factory=dict)
    """`shapes` with None for each symbol, as TensorFlow takes them."""
    samples: Any = None
    """`calibration`, unless that is a path."""
    report: list[bytes] = field(default_factory=list)
    dump_ir: bytes = b""
    verbose: bool = False
    progress: Callable[[str, int], object] | None = None

    def on_stage(self, stage: str, nodes: int) -> None:
        if self.verbose:
            print(f"stage   {stage}: {nodes} nodes", file=sys.stderr)
        if self.progress is not None:
            self.progress(stage, nodes)


def _wrong_type(option: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{option} must be {wanted}, not {type(value).__name__}")


def checked_path(option: str, value: object) -> bytes:
    if not isinstance(value, str | os.PathLike):
        raise _wrong_type(option, "a str or a path", value)
    path = os.fsencode(value)
    if not path or b"\0" in path:
        raise UsageError(f"{option} is not a valid path: {os.fspath(value)!r}")
    return path


def _paths(option: str, value: object) -> list[bytes]:
    several = value if isinstance(value, list | tuple) else [value]
    return [checked_path(option, path) for path in several]


def _flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong_type(option, "True or False", value)
    return value


def _text(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise _wrong_type(option, "a str", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{option} is not valid Unicode: {value!r}") from None
    return value


def _integer(option: str, value: Any, wanted: str = "an int") -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise _wrong_type(option, wanted, value)
    number = operator.index(value)
    if number.bit_length() > 63:
        raise UsageError(f"{option} cannot be {number}")
    return number


def _ordered(option: str, wanted: str, value: object) -> list[Any]:
    is_keys = isinstance(value, type({}.keys()))
    if not isinstance(value, Iterable) or (
        isinstance(value, str | bytes | Set | Mapping) and not is_keys
    ):
        raise _wrong_type(option, wanted, value)
    return list(value)


def _names(option: str, value: object) -> list[str]:
    given = [value] if isinstance(value, str) else _ordered(option, "a str or a list of str", value)
    names: dict[str, None] = {}
    for name in given:
        if not _text(f"each of {option}", name):
            raise UsageError(f"{option} lists an empty name")
        if name in names:
            raise UsageError(f"{option} lists {name!r} twice")
        names[name] = None
    return list(names)


def _size(option: str, value: object) -> int | str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        number = _integer(f"a size in {option}", value, "an int, a str or None")
        return None if number == -1 else number
    if value == "?":
        return None
    if not (value.isascii() and value.isidentifier()):
        raise UsageError(f"{value!r} in {option} is not a word; give a number as an int")
    return value


def _shapes(option: str, value: object) -> dict[str, list[int | str | None]]:
    if not isinstance(value, Mapping):
        raise _wrong_type(option, 'a dict such as {"x": [1, "T", 40]}', value)
    shapes = {}
    for name, sizes in value.items():
        place = f"{option}[{_text(f'each key of {option}', name)!r}]"
        sizes = _ordered(place, 'a list such as [1, "T", 40]', sizes)
        shapes[name] = [_size(place, size) for size in sizes]
    return shapes


def _number(option: str, value: object) -> int | float:
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, float):
        return value
    return _integer(option, value, "a number, a list of numbers or an array")


def _plain(value: Any) -> Any:
    """NumPy's arrays and scalars as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _value(option: str, name: str, value: object) -> _core.Value:
    entries = [_plain(value)]
    sizes: list[int] = []
    while entries and isinstance(entries[0], list | tuple):
        if len(sizes) == _MOST_AXES:
            raise UsageError(f"{option} has more than {_MOST_AXES} axes")
        sizes.append(len(entries[0]))
        if any(not isinstance(row, list | tuple) or len(row) != sizes[-1] for row in entries):
            raise UsageError(f"{option} has lists of unequal lengths")
        entries = [_plain(entry) for row in entries for entry in row]
    elements = [_number(option, entry) for entry in entries]
    # Lists lose the sizes that follow a 0.
    return _core.Value(name, elements, list(getattr(value, "shape", sizes)))


def _values(option: str, value: object) -> list[_core.Value]:
    if not isinstance(value, Mapping):
        raise _wrong_type(option, 'a dict such as {"rate": 16000}', value)
    return [
        _value(f"{option}[{name!r}]", _text(f"each key of {option}", name), numbers)
        for name, numbers in value.items()
    ]


def _one_of(choices: Mapping[str, object]) -> Callable[[str, object], object]:
    def check(option: str, value: object) -> object:
        if (name := _text(option, value)) not in choices:
            listed = ", ".join(map(repr, choices))
            raise UsageError(f"{option} must be one of {listed}, not {name!r}")
        return choices[name]

    return check


def _time_axes(option: str, value: object) -> list[_core.TimeAxis]:
    if not isinstance(value, Mapping):
        raise _wrong_type(option, 'a dict such as {"x": 1}', value)
    return [
        _core.TimeAxis(_text(f"each key of {option}", name), _integer(f"{option}[{name!r}]", axis))
        for name, axis in value.items()
    ]


def _samples(option: str, value: object) -> object:
    holds_samples = isinstance(value, Iterable) or callable(value) or hasattr(value, "__array__")
    if isinstance(value, bytes) or not holds_samples:
        raise _wrong_type(option, "a path, an array, a dict of arrays or an iterable", value)
    return value


def _specs(option: str, value: object) -> list[Any]:
    return _ordered(option, "a list of tf.TensorSpec", value)


def _callback(option: str, value: object) -> object:
    if not callable(value):
        raise _wrong_type(option, "a function of a stage's name and a node count", value)
    return value


_TARGETS = {target.name.replace("_", "-"): target for target in _core.Target}
_QUANTIZATIONS = {name: _core.Quantization[name] for name in ("float16", "int8", "int16")}

_CHECKS: dict[str, Callable[[str, object], object]] = {
    "inputs": _names,
    "outputs": _names,
    "shapes": _shapes,
    "values": _values,
    "opset": _integer,
    "target": _one_of(_TARGETS),
    "quantize": _one_of(_QUANTIZATIONS),
    "no_fuse": _flag,
    "calibration": checked_path,
    "integer_io": _flag,
    "unroll": _flag,
    "strict": _flag,
    "reset_state": _flag,
    "drop_cell_clip": _flag,
    "dequantize": _flag,
    "stream": _flag,
    "time_axes": _time_axes,
    "assume_right_padded": _flag,
    "require_fused": _flag,
    "rename_inputs": _names,
    "rename_outputs": _names,
    "inputs_as_nchw": _names,
    "outputs_as_nchw": _names,
    "weights": checked_path,
    "tags": _names,
    "signature": _text,
    "use_default": _names,
    "ignore_default": _names,
    "input_signature": _specs,
    "report": _paths,
    "dump_ir": checked_path,
    "stop_after": _integer,
    "verbose": _flag,
    "progress": _callback,
}


def _unknown(function: str, option: str) -> TypeError:
    import difflib

    close = difflib.get_close_matches(option, _CHECKS, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"help(cellfuse.{function}) lists them"
    return TypeError(f"{function}() has no option {option!r}; {advice}")


def checked_options(function: str, options: Mapping[str, object]) -> Settings:
    settings = Settings()
    for option, value in options.items():
        if option not in _CHECKS:
            raise _unknown(function, option)
        if value is None:
            continue
        if option == "shapes":
            shapes = _shapes(option, value)
            settings.native.shapes = [_core.Shape(name, sizes) for name, sizes in shapes.items()]
            settings.fixed_sizes = {
                name: [size if isinstance(size, int) and size >= 0 else None for size in sizes]
                for name, sizes in shapes.items()
            }
        elif option == "calibration" and not isinstance(value, str | os.PathLike):
            settings.samples = _samples(option, value)
        else:
            holder = settings if hasattr(settings, option) else settings.native
            setattr(holder, option, _CHECKS[option](option, value))
    return settings
