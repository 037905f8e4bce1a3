import enum
from collections.abc import Callable, Sequence
from typing import TypedDict, type_check_only

class Target(enum.Enum):
    onnx = 0
    tflite = 1
    tflite_micro = 2
    openvino = 3
    c = 4

class Quantization(enum.Enum):
    none = 0
    float16 = 1
    int8 = 2
    int16 = 3

class Shape:
    def __init__(self, name: str, sizes: Sequence[int | str | None], /) -> None: ...

class Value:
    def __init__(
        self, name: str, elements: Sequence[int | float], sizes: Sequence[int], /
    ) -> None: ...

class TimeAxis:
    def __init__(self, name: str, axis: int, /) -> None: ...

class Options:
    inputs: list[str]
    outputs: list[str]
    shapes: list[Shape]
    values: list[Value]
    opset: int | None
    stop_after: int | None
    target: Target | None
    quantize: Quantization
    no_fuse: bool
    calibration: bytes
    integer_io: bool
    unroll: bool
    strict: bool
    reset_state: bool
    drop_cell_clip: bool
    dequantize: bool
    stream: bool
    time_axes: list[TimeAxis]
    assume_right_padded: bool
    require_fused: bool
    rename_inputs: list[str]
    rename_outputs: list[str]
    inputs_as_nchw: list[str]
    outputs_as_nchw: list[str]
    weights: bytes
    tags: list[str]
    signature: str
    use_default: list[str]
    ignore_default: list[str]

@type_check_only
class Outcome(TypedDict):
    json: str
    summary: str
    page: str
    fragment: str
    error: str
    warnings: list[str]

def version() -> str: ...
def run(
    model: bytes,
    label: str | None,
    output: bytes | None,
    returns_bytes: bool,
    reports: Sequence[bytes],
    dump_folder: bytes,
    options: Options,
    on_stage: Callable[[str, int], object],
) -> Outcome: ...
