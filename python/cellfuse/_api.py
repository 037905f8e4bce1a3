"""`convert` and `inspect`."""

from __future__ import annotations

import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Unpack

from cellfuse import _core, _gate
from cellfuse._calibration import write_samples
from cellfuse._errors import ConversionError, ConversionWarning, UsageError
from cellfuse._options import Options, Settings, StrPath, checked_options, checked_path
from cellfuse._report import Report, report_of
from cellfuse._result import Result
from cellfuse._sources import Model, sources_of

# The refusals that another form of the same model may not meet.
_DEPEND_ON_FORM = {"unsupported-operator", "unsupported-feature", "malformed-model"}


def convert(model: Model, output: StrPath | None = None, **options: Unpack[Options]) -> Result:
    """Converts a model to ONNX, TFLite or C, with every LSTM, GRU and RNN as one fused operator.

    Args:
        model: The path of a file or folder in any format that cellfuse reads; a file's bytes or a
            binary file; an `onnx.ModelProto`; a `GraphDef`; or a live Keras 2 or 3 model.
        output: The file to write, whole or not at all. It is TFLite if the name ends in
            ".tflite", and C, with a header beside it, if it ends in ".c". Without it the result
            holds the model's bytes, which C cannot be.

    Keyword Args:
        inputs, outputs: The names of the tensors at which to cut the graph.
        shapes: The inputs' shapes, such as `{"x": [1, "T", 40]}`. A word is a symbolic size, and
            None an unknown one.
        values: Inputs that become constants, such as `{"rate": 16000}`. Each is a number, which
            fills the input's shape, or a list or an array.
        opset: 13 or later. By default 17, or an ONNX source's own, raised only as needed.
        target: "onnx", "openvino", "tflite", "tflite-micro" or "c", where the name does not say.
        quantize: "float16" (TFLite only) or "int8", to store the weights in fewer bits. With
            `calibration`, "int8" or "int16" are the bits of the activations.
        calibration: For TFLite, sample inputs, with which the result computes in integers. It is
            the path of an .npz or .npy file, an array, a dict of arrays, or an iterable of samples.
        integer_io: With `calibration`, the inputs and outputs are integers too.
        no_fuse: For TFLite, write cells without fused operators or variable tensors.
        unroll: For TFLite, write the steps of a layer that is not fused rather than a loop.
        reset_state: Start each call from the saved state, where the source keeps state.
        drop_cell_clip: Leave out the clip on an LSTM's cell state, so that it fuses.
        dequantize: Give the plain float model of a quantised source.
        strict: Refuse a source whose quantised kernels can only be approximated.
        stream: The result takes chunks, and has its state as further inputs and outputs.
        time_axes: With `stream`, the inputs' axes of time, such as `{"x": 1}`, if in doubt.
        assume_right_padded: A promise that masked steps only come last.
        require_fused: Fail if a recurrent layer is not fused.
        rename_inputs, rename_outputs: New names for all of them, in order.
        inputs_as_nchw, outputs_as_nchw: These images are channels first in the result.
        weights: The weights of a Keras model's JSON description, if they do not lie beside it.
        tags, signature: Which graph and signature of a SavedModel or TFLite file to read.
        use_default, ignore_default: TensorFlow's placeholders that keep, or lose, their default.
        input_signature: A `tf.TensorSpec` for each argument of a live Keras model's `call`.
        report: A ".json" or ".html" file for the report, or a list of them.
        dump_ir: A folder for the graph as text after each stage.
        stop_after: Stop after this many rewrites, with the graph of that moment in `dump_ir`.
        verbose: Print each stage to standard error as it ends.
        progress: Called after each stage with its name and the number of nodes. An exception
            that it raises stops the conversion.

    Returns:
        The result, with its `report`, its `path` and its bytes as `data`.

    Raises:
        ConversionError: The model cannot be converted, or a file cannot be read or written.
        UsageError: An option's value is malformed or contradicts another.
        TypeError: An argument has the wrong type, or there is no such option.

    Warns:
        ConversionWarning: For each warning of the report.
    """
    settings = checked_options("convert", options)
    with _scratch_folder() as scratch:
        if output is None:
            path = scratch() / "result"
            report = _run(model, os.fsencode(path), settings, scratch, returns_bytes=True)
            return Result(report, None, path.read_bytes())
        written = checked_path("output", output)
        path = Path(os.fsdecode(written)).absolute()
        return Result(_run(model, written, settings, scratch), path)


def inspect(model: Model, **options: Unpack[Options]) -> Report:
    """What `convert` would report, without writing a model.

    It takes the same models and options, and raises the same exceptions: see `convert`.
    """
    settings = checked_options("inspect", options)
    with _scratch_folder() as scratch:
        return _run(model, None, settings, scratch)


@contextmanager
def _scratch_folder() -> Iterator[Callable[[], Path]]:
    """Made when it is first asked for: a conversion between files needs none."""
    with ExitStack() as stack:
        yield functools.cache(
            lambda: Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cellfuse-")))
        )


def _run(
    model: Model,
    output: bytes | None,
    settings: Settings,
    scratch: Callable[[], Path],
    returns_bytes: bool = False,
) -> Report:
    def on_stage(stage: str, nodes: int) -> None:
        with _gate.outside():
            settings.on_stage(stage, nodes)

    if settings.samples is not None:
        write_samples(settings.samples, path := scratch() / "samples.npz")
        settings.native.calibration = os.fsencode(path)
    for source in sources_of(model, settings, scratch):
        with _gate.inside():
            outcome = _core.run(
                model=source.path,
                label=source.label,
                output=output,
                returns_bytes=returns_bytes,
                reports=settings.report,
                dump_folder=settings.dump_ir,
                options=settings.native,
                on_stage=on_stage,
            )
        report = report_of(outcome)
        if not report.error or report.error.code not in _DEPEND_ON_FORM:
            break
    for text in outcome["warnings"]:
        warnings.warn(text.rstrip("\n"), ConversionWarning, stacklevel=3)
    if report.error:
        kind = UsageError if report.error.code == "usage" else ConversionError
        raise kind(outcome["error"].rstrip("\n"), report.error.code, report)
    return report
