"""Saves a live Keras 2 or 3 model in a form that the readers take."""

from __future__ import annotations

import functools
import importlib
import inspect
import io
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from cellfuse._errors import ConversionError
from cellfuse._options import Settings

MODELS = {("keras", "Model"), ("tf_keras", "Model")}

# An export borrows `sys.stdout` and the model's TimeDistributed layers, and must hand them back.
_exporting = threading.Lock()


def saved_forms(
    model: Any, package: str, settings: Settings, folder: Path, label: str
) -> Iterator[Path]:
    """A .keras file, which holds no code, and then a SavedModel, which holds a trace of any."""
    keras = importlib.import_module(package)
    if not model.built and settings.input_signature is None:
        raise _failure(
            label, "unknown-rank", "the model is not built", "call it on an input, or build it"
        )
    is_plain = settings.input_signature is None and is_made_of_builtins(model, package)
    if is_plain:
        try:
            model.save(str(folder / "model.keras"))
        except (TypeError, ValueError, NotImplementedError):
            is_plain = False  # Its configuration holds an object of the user's.
        else:
            yield folder / "model.keras"
    if is_plain and not _can_trace(keras):
        return
    try:
        with _exporting, _mended_time_distributed(model), _cleared_states(model):
            _export(model, keras, settings, folder / "saved_model")
    except (ConversionError, OSError):
        raise
    except Exception as error:
        if is_plain:
            return  # The reader's refusal says more.
        raise _failure(
            label,
            "unsupported-feature",
            f"the model has code of its own, which TensorFlow could not trace: {error}",
            "this needs Keras's TensorFlow backend; input_signature says what the inputs are",
        ) from error
    yield folder / "saved_model"


def _failure(label: str, code: str, message: str, note: str) -> ConversionError:
    return ConversionError(f"{label}: error [{code}]\n  {message}\n  note: {note}", code)


def is_made_of_builtins(model: Any, package: str) -> bool:
    """By module, since a class of the user's may have the name of one of Keras's."""
    return all(
        type(layer).__module__.partition(".")[0] == package for layer in model._flatten_layers()
    )


def _can_trace(keras: Any) -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def time_distributed_layers(model: Any) -> list[Any]:
    """Keras 3's, which take the batch size for the length if they are traced with that open."""
    return [
        layer
        for layer in model._flatten_layers()
        if type(layer).call.__qualname__ == "TimeDistributed.call"
        and type(layer).call.__module__.startswith("keras.src.layers.rnn.")
        and hasattr(layer, "_call_has_mask_arg")  # Up to 2.15, Keras 2 had that name too.
    ]


def _call_on_all_steps(wrapper: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    """TimeDistributed's `call`, with the steps taken as further rows of the batch."""
    if inputs.shape[1] is not None:
        return type(wrapper).call(wrapper, inputs, training=training, mask=mask)
    ops = importlib.import_module("keras").ops

    def as_rows(tensor: Any) -> Any:
        return ops.reshape(tensor, (-1, *ops.shape(tensor)[2:]))

    arguments = {"training": training} if wrapper.layer._call_has_training_arg else {}
    if wrapper.layer._call_has_mask_arg and mask is not None:
        arguments["mask"] = as_rows(mask)
    rows = wrapper.layer.call(as_rows(inputs), **arguments)
    return ops.reshape(rows, (*ops.shape(inputs)[:2], *ops.shape(rows)[1:]))


@contextmanager
def _mended_time_distributed(model: Any) -> Iterator[None]:
    layers = [layer for layer in time_distributed_layers(model) if "call" not in vars(layer)]
    for layer in layers:
        vars(layer)["call"] = functools.partial(_call_on_all_steps, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["call"]


def layer_states(model: Any) -> list[Any]:
    """The variables in which the stateful layers keep their states."""

    def leaves(part: Any) -> list[Any]:
        if isinstance(part, list | tuple):
            return [leaf for item in part for leaf in leaves(item)]
        return [part] if hasattr(part, "assign") else []

    stateful = (layer for layer in model._flatten_layers() if getattr(layer, "stateful", False))
    return [leaf for layer in stateful for leaf in leaves(getattr(layer, "states", None))]


@contextmanager
def _cleared_states(model: Any) -> Iterator[None]:
    """A trace then starts from zeros, as a Keras file does."""
    found = [(state, state.numpy().copy()) for state in layer_states(model)]
    for state, value in found:
        state.assign(importlib.import_module("numpy").zeros_like(value))
    try:
        yield
    finally:
        for state, value in found:
            state.assign(value)


def input_specs(model: Any, tf: Any) -> list[Any] | None:
    """The positional arguments of a call, as nests of TensorSpec."""

    def spec(tensor: Any) -> Any:
        return tf.TensorSpec(tensor.shape, tensor.dtype, tensor._keras_history[0].name)

    if getattr(model, "inputs", None):
        inputs = getattr(model, "_inputs_struct", None)  # Keras 3
        if inputs is None:
            inputs = getattr(model, "_nested_inputs", None)  # Keras 2
        if inputs is None:
            inputs = model.inputs[0] if len(model.inputs) == 1 else model.inputs
        return [tf.nest.map_structure(spec, inputs)]
    if hasattr(model, "save_spec"):  # Keras 2 remembers the first call.
        call = model.save_spec()
        return list(call[0]) if call else None

    def from_shapes(shapes: Any) -> Any:
        if isinstance(shapes, dict):
            return {key: from_shapes(shape) for key, shape in shapes.items()}
        if all(size is None or isinstance(size, int) for size in shapes):
            return tf.TensorSpec([None, *shapes[1:]] if shapes else [], model.input_dtype)
        return [from_shapes(shape) for shape in shapes]

    # Keras 3 remembers its shapes, but not its types.
    built_for = getattr(model, "_build_shapes_dict", None) or {}
    return [from_shapes(shapes) for shapes in built_for.values()] or None


def _distinct(names: list[str]) -> list[str]:
    """A layer's further outputs get _1, _2, as they do from a Keras file."""
    seen: Counter[str] = Counter()
    distinct: list[str] = []
    for name in names:
        candidate = name
        while candidate in distinct:
            seen[name] += 1
            candidate = f"{name}_{seen[name]}"
        distinct.append(candidate)
    return distinct


def _output_names(model: Any, outputs: Any, count: int) -> list[str]:
    # AutoGraph rewrites this function, and cannot read `:=`.
    tensors = getattr(model, "outputs", None) or ()
    if len(tensors) == count:
        return _distinct([tensor._keras_history[0].name for tensor in tensors])
    if isinstance(outputs, dict) and len(outputs) == count:
        return [str(key) for key in sorted(outputs)]
    return _distinct(["output"] * count)


def _export(model: Any, keras: Any, settings: Settings, folder: Path) -> None:
    """Also tells `settings` the order of the inputs and outputs, which a signature lacks."""
    tf = importlib.import_module("tensorflow")
    nested = settings.input_signature or input_specs(model, tf)
    if nested is None:
        raise ValueError("its inputs are not known")
    if len(nested) > 1 and len(getattr(model, "inputs", None) or ()) == len(nested):
        nested = [nested]  # A functional model takes all its inputs as one argument.
    specs = tf.nest.flatten(nested)
    input_names = _distinct([spec.name or "input" for spec in specs])
    output_names: list[str] = []

    def by_name(outputs: Any) -> dict[str, Any]:
        tensors = tf.nest.flatten(outputs)
        output_names[:] = _output_names(model, outputs, len(tensors))
        return dict(zip(output_names, tensors, strict=True))

    # AutoGraph is for the model's code, and stumbles over ours.
    untraced_by_name = tf.autograph.experimental.do_not_convert(by_name)

    def serve(*inputs: Any) -> Any:
        arguments = tf.nest.pack_sequence_as(nested, list(inputs))
        return untraced_by_name(model(*arguments, training=False))

    # A trace holds its sizes as constants, so `shapes` could not replace the first call's later.
    is_guessed = settings.input_signature is None and not getattr(model, "inputs", None)
    shapes = settings.fixed_sizes if is_guessed else {}
    signature = [
        tf.TensorSpec(shapes.get(name, spec.shape), spec.dtype, name)
        for spec, name in zip(specs, input_names, strict=True)
    ]
    archive = keras.export.ExportArchive()
    # Traced first, since that builds a model that was never called.
    function = tf.function(serve, input_signature=signature)
    function.get_concrete_function()
    archive.track(model)
    archive.add_endpoint("serving_default", function, signature)
    if "verbose" in inspect.signature(archive.write_out).parameters:
        archive.write_out(str(folder), verbose=False)
    else:
        with redirect_stdout(io.StringIO()):
            archive.write_out(str(folder))
    native = settings.native
    native.inputs = native.inputs or (input_names if input_names != sorted(input_names) else [])
    native.outputs = native.outputs or (
        output_names if output_names != sorted(output_names) else []
    )
