"""What a conversion did, as objects."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from cellfuse._core import Outcome


@dataclass(frozen=True)
class Diagnostic:
    """An error, a warning or a refusal to fuse."""

    code: str
    """A stable reason code, such as "cell-clip"."""
    node: str | None
    """A name in the source; None when the whole model is meant."""
    message: str
    notes: tuple[str, ...]


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of the converted model."""

    name: str
    kind: str
    """One of "tensor", "sequence", "optional-tensor", "optional-sequence" and "other"."""
    dtype: str | None
    """Such as "f32" or "i64"."""
    shape: tuple[int | str | None, ...] | None
    """For each axis a number, a symbol's name or None. None if the rank is unknown."""
    has_default: bool


@dataclass(frozen=True)
class StateInfo:
    """A tensor that lasts from one call of the converted model to the next."""

    layer: str
    """The layer or variable of the source that it belongs to."""
    input: str | None
    output: str | None
    """The ports that pass it on; None if the model keeps it inside."""
    dtype: str
    shape: tuple[int | str | None, ...]
    outlasts_reset: bool = False
    """Resetting the interpreter's variables does not reach it."""


@dataclass(frozen=True)
class Layer:
    """What became of one recurrent layer, or of a loop that is not one."""

    name: str
    form: str
    """How the source spells it: "loop", "unrolled", "step" or "operator"."""
    kind: Literal["LSTM", "GRU", "RNN"] | None
    recurrent: bool
    fused: bool
    direction: Literal["forward", "reverse", "bidirectional"] | None
    input_size: int | None
    hidden_size: int | None
    features: tuple[str, ...]
    error: float | None
    """The largest difference that the numeric check saw."""
    refusal: Diagnostic | None
    """Why it is not fused."""
    faster_unfused: bool = False
    """It is fused, and LiteRT takes less time for it with `no_fuse`."""


@dataclass(frozen=True)
class QuantizedLayer:
    """A layer whose weights the result holds as int8."""

    name: str
    kind: str
    float_bytes: int
    bytes: int
    error: float
    """The largest difference from the float layer, as a share of its largest output."""


@dataclass(frozen=True)
class IntegerPort:
    """An input or output of integers. Each stands for `scale * (integer - zero_point)`."""

    name: str
    dtype: str
    scale: float
    zero_point: int


@dataclass(frozen=True)
class IntegerOutput:
    """How far an output is from the float model's, on the samples."""

    name: str
    error: float
    """The root mean square of the differences, as a share of that of the float model's output."""
    largest_difference: float


@dataclass(frozen=True)
class IntegerLayer:
    """What integers cost in one layer."""

    name: str
    kind: str
    bits: int | None
    """Of its activations; None if it computes in float only."""
    error: float
    """At the model's outputs, if no other layer rounds."""
    float_operators: tuple[str, ...]
    why_float: str | None


@dataclass(frozen=True)
class IntegerInfo:
    """Of a result that computes with integers."""

    samples: int
    """0 if the source's own integers were kept."""
    error: float
    """Of all outputs, which count alike."""
    outputs: tuple[IntegerOutput, ...]
    layers: tuple[IntegerLayer, ...]
    worst_layer: str | None
    ports: tuple[IntegerPort, ...]


@dataclass(frozen=True)
class ModelCheck:
    """The whole result against the whole source, on generated inputs."""

    error: float | None
    """The largest difference at an output; None if the model could not be run."""
    limitation: str | None
    """Why it could not be run, or what the error leaves out."""


@dataclass(frozen=True)
class StreamInput:
    """An input that is cut into chunks."""

    name: str
    axis: int


@dataclass(frozen=True)
class StreamOutput:
    """What a chunk gives at an output, and how late."""

    name: str
    axis: int | None
    """Of time. None if the output is the answer for the input so far."""
    steps_per_chunk: int | None
    delay: int
    """The steps that come before the source's first. Without time: the chunks with no answer."""
    outer: int | str | None = 1
    """The axis has outer * steps * inner entries, in that order. In [B*T,F] this is B."""
    inner: int | str | None = 1


@dataclass(frozen=True)
class StreamInfo:
    """How a stream is fed."""

    chunk: int
    """The fewest steps of a call. Each call takes a multiple of it."""
    unused_steps: int
    """The last steps of the input so far that an output without time leaves out."""
    inputs: tuple[StreamInput, ...]
    outputs: tuple[StreamOutput, ...]


@dataclass(frozen=True)
class OperatorUse:
    """One kind of builtin operator in a TFLite result."""

    name: str
    version: int
    """The highest that occurs."""
    count: int


@dataclass(frozen=True)
class Footprint:
    """What a device needs for a TFLite result."""

    bytes: int
    operators: tuple[OperatorUse, ...]
    oldest_runtime: str
    arena_bytes: int | None
    """For Micro: the size of an arena that is enough for its reference kernels."""


@dataclass(frozen=True, repr=False)
class Report:
    """What a conversion did. It prints as the command line's summary; a notebook draws it."""

    source_format: str | None
    format: Literal["onnx", "tflite", "c"] | None
    """Of the result; None after an error."""
    opset: int | None
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    states: tuple[StateInfo, ...]
    layers: tuple[Layer, ...]
    quantized: tuple[QuantizedLayer, ...]
    quantization_error: float | None
    """What quantising changes at most in an output, as a share of its largest value."""
    warnings: tuple[Diagnostic, ...]
    error: Diagnostic | None
    check: ModelCheck | None
    stream: StreamInfo | None
    footprint: Footprint | None
    integer: IntegerInfo | None
    _texts: Outcome = field(compare=False)

    @property
    def all_fused(self) -> bool:
        """Whether the model converts, and no recurrent layer is left unfused."""
        return not self.error and all(layer.fused for layer in self.layers if layer.recurrent)

    def to_json(self) -> str:
        """What `--report FILE.json` writes."""
        return self._texts["json"]

    def to_dict(self) -> dict[str, Any]:
        """The same, parsed."""
        content: dict[str, Any] = json.loads(self.to_json())
        return content

    def to_html(self) -> str:
        """What `--report FILE.html` writes."""
        return self._texts["page"]

    def _repr_html_(self) -> str:
        return self._texts["fragment"]

    def __repr__(self) -> str:
        return self._texts["error" if self.error else "summary"].rstrip("\n")


def _record(kind: type[Any], entry: dict[str, Any] | None) -> Any:
    """Takes the fields that both have, since a result may be from another release."""
    if entry is None:
        return None
    values = {name: entry[name] for name in kind.__dataclass_fields__ if name in entry}
    if "refusal" in values:
        values["refusal"] = _record(Diagnostic, values["refusal"])
    if "operators" in values:
        values["operators"] = [_record(OperatorUse, each) for each in values["operators"]]
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items()})


def stream_of(entry: dict[str, Any]) -> StreamInfo:
    """From the report's JSON, or from the metadata of a result."""
    return StreamInfo(
        entry["chunk"],
        entry["unused_steps"],
        tuple(_record(StreamInput, each) for each in entry["inputs"]),
        tuple(_record(StreamOutput, each) for each in entry["outputs"]),
    )


def _integer_of(entry: dict[str, Any]) -> IntegerInfo:
    kinds = {"outputs": IntegerOutput, "layers": IntegerLayer, "ports": IntegerPort}
    lists = {key: [_record(kind, each) for each in entry[key]] for key, kind in kinds.items()}
    info: IntegerInfo = _record(IntegerInfo, entry | lists)
    return info


def report_of(outcome: Outcome) -> Report:
    content = json.loads(outcome["json"])
    result = content["result"] or {}

    def records(kind: type[Any], key: str) -> tuple[Any, ...]:
        return tuple(_record(kind, entry) for entry in content[key])

    return Report(
        source_format=content["source"]["format"],
        format=result.get("format"),
        opset=result.get("opset"),
        inputs=records(TensorInfo, "inputs"),
        outputs=records(TensorInfo, "outputs"),
        states=records(StateInfo, "states"),
        layers=records(Layer, "layers"),
        quantized=records(QuantizedLayer, "quantized"),
        quantization_error=content["quantization_error"],
        warnings=records(Diagnostic, "warnings"),
        error=_record(Diagnostic, content["error"]),
        check=_record(ModelCheck, content["check"]),
        stream=stream_of(content["stream"]) if content["stream"] else None,
        footprint=_record(Footprint, content["footprint"]),
        integer=_integer_of(content["integer"]) if content["integer"] else None,
        _texts=outcome,
    )
