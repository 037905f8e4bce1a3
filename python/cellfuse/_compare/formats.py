"""Tells a model's format from its content, and loads it in the framework that runs it."""

import os
import re
import tarfile
import zipfile
from pathlib import Path
from typing import Any

from .c_model import CModel, is_c_result
from .errors import CompareError
from .keras_model import KerasModel, holds_only_weights, is_keras_model, load_keras_file
from .keras_pair import description_for, is_description, is_weights, weights_for
from .model import Model, Result
from .onnx_model import OnnxModel, OpenVinoModel
from .settings import Settings
from .tensorflow_model import CheckpointModel, GraphDefModel, SavedModel
from .tfjs_model import is_tfjs, load_tfjs
from .tflite_model import MicroModel, TfliteModel

_CHECKPOINT_FILE = re.compile(r"(.*)\.(meta|index|data-\d+-of-\d+)")
_TEXT_GRAPH = re.compile(rb"^\s*(node|library|versions)\s*:?\s*[{<]", re.MULTILINE)


class NotAModelError(TypeError):
    """Unlike a framework's own TypeError, the caller's mistake."""


def describe(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    return str(model.name) if is_keras_model(model) else type(model).__name__


def _as_path(model: Any, scratch: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(os.fsdecode(model))
    if hasattr(model, "getvalue"):  # A buffer that was just filled is positioned at its end.
        model = model.getvalue()
    elif hasattr(model, "read"):
        model = model.read()
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    if not isinstance(model, bytes | bytearray | memoryview):
        raise NotAModelError(f"expected a path, bytes or a model, not {type(model).__name__}")
    (scratch / "model").write_bytes(model)
    return scratch / "model"


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 16)


def _is_tflite(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def _is_onnx(head: bytes) -> bool:
    """Its first field is the IR version, 3 or more. A SavedModel and CNTK have a 1 or 2 there."""
    return len(head) > 2 and head[0] == 8 and 3 <= head[1] < 128


def _load_tflite(path: Path, signature: str | None, runtime: str | None) -> TfliteModel:
    model = (MicroModel if runtime == "tflite-micro" else TfliteModel)(path, signature)
    return MicroModel(path, signature) if model.needs_micro and runtime is None else model


def load_result(model: object, scratch: Path, runtime: str | None, signature: str | None) -> Result:
    path = _as_path(model, scratch)
    head = b"" if path.is_dir() else _head(path)
    if is_c_result(head):
        if runtime is not None:
            raise CompareError(f"{runtime} does not run C files")
        return CModel(path, scratch)
    if _is_tflite(head) and runtime in (None, "litert", "tflite-micro"):
        return _load_tflite(path, signature, runtime)
    if _is_onnx(head) and runtime in (None, "onnxruntime", "openvino"):
        return (OpenVinoModel if runtime == "openvino" else OnnxModel)(path)
    if _is_tflite(head) or _is_onnx(head):
        raise CompareError(f"{runtime} does not run {'ONNX' if _is_onnx(head) else 'TFLite'} files")
    raise CompareError(
        "it is neither ONNX nor TFLite nor C. The source comes first, the result second"
    )


def load_source(model: object, scratch: Path, settings: Settings) -> Model:
    if is_keras_model(model):
        return KerasModel(model)
    path, tags, signature = _as_path(model, scratch), settings.tags, settings.signature
    if settings.weights is not None:
        return load_keras_file(path, scratch, Path(settings.weights))
    for folder in (path, path.parent, path.parent.parent):
        inside = path.relative_to(folder).parts[:1]
        is_part = inside in ((), ("saved_model.pb",), ("saved_model.pbtxt",), ("variables",))
        if is_part and any((folder / f"saved_model.{end}").is_file() for end in ("pb", "pbtxt")):
            return SavedModel(folder, tags, signature)
    if (path / "config.json").is_file():
        return load_keras_file(path, scratch)
    if loaded := _load_with_separate_weights(path, scratch):
        return loaded
    if prefix := _checkpoint_prefix(path):
        return CheckpointModel(prefix)
    if path.is_dir():
        raise CompareError("the folder holds no SavedModel, checkpoint or Keras model")
    return _load_file(path, scratch, signature)


def _load_with_separate_weights(path: Path, scratch: Path) -> Model | None:
    """A TensorFlow.js model, or a Keras description with its weights."""
    if path.is_dir():
        mains = [file for file in path.iterdir() if is_tfjs(file) or is_weights(file)]
        return _load_with_separate_weights(mains[0], scratch) if len(mains) == 1 else None
    if is_tfjs(path):
        return load_tfjs(path, scratch)
    if is_description(path):
        return load_keras_file(path, scratch, weights_for(path))
    if not path.exists():
        path = Path(f"{path}.index")
    if not is_weights(path):
        return None
    is_bare = (
        not any(path.parent.glob("*.meta")) if path.suffix == ".index" else holds_only_weights(path)
    )
    description = description_for(path) if is_bare else None
    return load_keras_file(description, scratch, path) if description else None


def _checkpoint_prefix(path: Path) -> Path | None:
    if any(Path(f"{path}.{end}").is_file() for end in ("meta", "index")):
        return path
    if path.is_file() and (match := _CHECKPOINT_FILE.fullmatch(path.name)):
        return path.with_name(match[1])
    listing = path / "checkpoint" if path.is_dir() else path
    if listing.name == "checkpoint" and listing.is_file():
        newest = re.search(rb'^model_checkpoint_path:\s*"(.*)"', _head(listing), re.MULTILINE)
        if newest:
            # The path may be one of the machine that trained it. Other bytes are octal escapes.
            name = os.fsdecode(newest[1].decode("unicode_escape").encode("latin-1"))
            return listing.with_name(re.split(r"[/\\]", name)[-1])
    graphs = list(path.glob("*.meta")) if path.is_dir() else []
    return graphs[0].with_suffix("") if len(graphs) == 1 else None


def _load_file(path: Path, scratch: Path, signature: str | None) -> Model:
    head = _head(path)
    if _is_tflite(head):
        return _load_tflite(path, signature, None)
    if _is_onnx(head):
        return OnnxModel(path)
    if head.startswith(b"\x89HDF"):
        return load_keras_file(path, scratch)
    if head.startswith((b"\x08\x01", b"\x08\x02", b"ktnc", b"B\0C\0N\0")):
        if b"serve" in head[:256]:
            raise CompareError("name the SavedModel's folder, in which this is saved_model.pb")
        raise CompareError(
            "CNTK runs in no Python that cellfuse supports, so a CNTK model cannot be compared. "
            "Save its inputs and outputs where CNTK runs, and check the result against those"
        )
    if head.startswith((b"\x0a", b"\x12", b"\x22")) or _TEXT_GRAPH.search(head):
        return GraphDefModel(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "config.json" in archive.namelist():
                return load_keras_file(path, scratch)
    if zipfile.is_zipfile(path) or tarfile.is_tarfile(path):
        raise CompareError("no framework loads this archive; unpack it, and name the model in it")
    raise CompareError("it is not a model in a format that can be compared")
