"""`cellfuse.compare`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .._result import Result
from .errors import require
from .result import Comparison
from .settings import Settings

Names = str | Sequence[str]


def compare(
    source: object,
    converted: object,
    *,
    data: Any = None,
    batch_sizes: Sequence[int] = (1, 3),
    lengths: Sequence[int] = (11, 32),
    shapes: Mapping[str, str | Sequence[int | str | None]] | None = None,
    padding: Literal["any", "right", "none"] = "any",
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    rounds: int = 9,
    runtime: Literal["onnxruntime", "openvino", "litert", "tflite-micro"] | None = None,
    inputs: Names = (),
    outputs: Names = (),
    inputs_as_nchw: Names = (),
    outputs_as_nchw: Names = (),
    signature: str | None = None,
    tags: Names = (),
    reset_state: bool = False,
    values: Mapping[str, Any] | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Runs a source in its own framework and a converted model in its runtime, on the same inputs.

    The framework loads the source, and may run code that it holds: compare only what you trust.

    Args:
        source: A path, bytes, an `onnx.ModelProto`, a GraphDef or a live Keras model.
        converted: ONNX or TFLite, as a path, bytes, an `onnx.ModelProto`, or what `convert` gave.
            Or the path of a C result, which is compiled with `$CC $CFLAGS` and run in this process.
        data: Inputs to use instead of generated ones: a mapping from names to arrays, an array
            if there is one input, or a .npz or .npy file. A list of those gives several runs.
        batch_sizes, lengths: The sizes of open axes. Every combination is run.
        shapes: Inputs' shapes, such as `{"x": "T,B,40"}`. `B` is the batch and `T` the length.
        padding: Where generated sequences are padded. "right" suits `assume_right_padded`.
        seed: Of the generated inputs.
        atol, rtol: A value may differ by `atol + rtol * abs(value)`, by default 1e-5 and 1e-4.
            If neither is given, half precision adds 1% of the output's largest value, and int8 5%.
        rounds: The most calls to time in each run; 0 for none.
        runtime: For the converted model. By default ONNX Runtime or LiteRT.
        inputs, outputs: The source's tensor for each one of the converted model, if renamed.
        inputs_as_nchw, outputs_as_nchw, signature, tags, reset_state, values: As for `convert`.
        weights: For a Keras description, as for `convert`.

    Returns:
        The error and time of each run. It is true if the models agree, and prints as a table.

    Raises:
        CompareError: A framework is missing, a model does not load, the interfaces do not match,
            the source ran on none of the inputs, or a wrong result would have agreed too.
    """
    settings = Settings(
        data=data,
        batch_sizes=tuple(batch_sizes),
        lengths=tuple(lengths),
        shapes={name: _shape(shape) for name, shape in (shapes or {}).items()},
        padding=padding,
        seed=seed,
        atol=atol,
        rtol=rtol,
        rounds=rounds,
        runtime=runtime,
        inputs=_names(inputs),
        outputs=_names(outputs),
        inputs_as_nchw=_names(inputs_as_nchw),
        outputs_as_nchw=_names(outputs_as_nchw),
        signature=signature,
        tags=_names(tags),
        reset_state=reset_state,
        values=dict(values or {}),
        weights=weights,
    )
    require("numpy", "onnx")
    from .runs import compare_models

    if isinstance(converted, Result):
        converted = converted.path or converted.data
    return compare_models(source, converted, settings)


def _names(names: Names) -> list[str]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names)


def _shape(shape: str | Sequence[int | str | None]) -> list[int | str | None]:
    if not isinstance(shape, str):
        return list(shape)
    return [None if s in ("?", "-1") else int(s) if s.isdecimal() else s for s in _names(shape)]
