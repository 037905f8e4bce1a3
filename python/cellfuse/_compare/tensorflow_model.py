"""A GraphDef, checkpoint or SavedModel in a TensorFlow session, which can feed any tensor."""

import contextlib
import logging
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .errors import CompareError, require
from .model import Array, Model, Port, Rounding
from .tensorflow_graph import uses_in, writes_variables
from .uses import Uses


def quieten_tensorflow() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def import_tensorflow() -> ModuleType:
    quieten_tensorflow()
    return require("tensorflow", "tensorflow")


@contextlib.contextmanager
def _without_warnings(logger: logging.Logger) -> Iterator[None]:
    """TensorFlow warns that sessions are deprecated, about which the caller can do nothing."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


class SessionModel(Model):
    """A subclass's `_load` fills the default graph and the session's variables."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        tensorflow = import_tensorflow()
        self._tf = tensorflow.compat.v1
        self._path = path
        self._keys: dict[bool, dict[str, str]] = {True: {}, False: {}}
        self.runtime = f"TensorFlow {tensorflow.__version__}"
        self._open()
        operations = self._session.graph.get_operations()
        placeholders = [op.outputs[0].name for op in operations if op.type == "Placeholder"]
        self.input_names = sorted(self._keys[True]) or placeholders
        self.output_names = sorted(self._keys[False])
        types = {tensor.dtype.name for op in operations for tensor in op.outputs}
        if types & {"float16", "bfloat16"}:
            self.rounding.add(Rounding.HALF)

    @abstractmethod
    def _load(self) -> None: ...

    def _open(self) -> None:
        config = self._tf.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        with _without_warnings(self._tf.get_logger()), self._tf.Graph().as_default() as graph:
            self._session = self._tf.Session(graph=graph, config=config)
            self._load()
        self._was_called = False

    def _tensor(self, name: str, *, is_input: bool) -> Any:
        name = self._keys[is_input].get(name, name)
        return self._session.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")

    def find(self, name: str, *, is_input: bool) -> str | None:
        keys = self._keys[is_input]
        if name in keys:
            return name
        try:
            found = str(self._tensor(name, is_input=is_input).name)
        except (KeyError, ValueError):
            return None
        return next((key for key, tensor in keys.items() if tensor == found), found)

    def bind(self, inputs: Sequence[str], outputs: Sequence[str], like: Sequence[Port]) -> None:
        fed = [self._tensor(name, is_input=True) for name in inputs]
        for name, tensor in zip(inputs, fed, strict=True):
            shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
            self.inputs.append(Port(name, np.dtype(tensor.dtype.as_numpy_dtype), shape))
        self._fed = [tensor.name for tensor in fed]
        self._fetched = [self._tensor(name, is_input=False).name for name in outputs]
        graph = self._session.graph.as_graph_def()
        self.may_keep_state = writes_variables(graph, self._fetched)
        self._uses = uses_in(graph, self._fed, self._tf)

    def uses(self) -> list[Uses]:
        return self._uses

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        self._was_called = True
        results = self._session.run(self._fetched, dict(zip(self._fed, arrays, strict=True)))
        return [np.asarray(result) for result in results]

    def reset(self) -> None:
        if self._was_called:
            self.close()
            self._open()

    def close(self) -> None:
        self._session.close()


def _parsed(message: Any, path: Path) -> Any:
    content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or any(ord(character) < 9 or character == "\x12" for character in text[:4096]):
        message.ParseFromString(content)
        return message
    return require("google.protobuf.text_format", "tensorflow", "protobuf").Parse(text, message)


class GraphDefModel(SessionModel):
    def _load(self) -> None:
        self._tf.import_graph_def(_parsed(self._tf.GraphDef(), self._path), name="")


class CheckpointModel(SessionModel):
    """`path` is the prefix of its files."""

    def _load(self) -> None:
        own = Path(f"{self._path}.meta")
        graphs = [own] if own.exists() else list(self._path.parent.glob("*.meta"))
        if len(graphs) != 1:
            raise CompareError(f"there is no {own.name}, which would hold the checkpoint's graph")
        saver = self._tf.train.import_meta_graph(str(graphs[0]), clear_devices=True)
        if saver is not None:
            saver.restore(self._session, str(self._path))


class SavedModel(SessionModel):
    def __init__(self, path: Path, tags: Sequence[str], signature: str | None) -> None:
        self._tags, self._signature = list(tags), signature
        super().__init__(path)

    def _only_tags(self) -> list[str]:
        schema = require("tensorflow.core.protobuf.saved_model_pb2", "tensorflow", "tensorflow")
        graphs = _parsed(schema.SavedModel(), min(self._path.glob("saved_model.pb*"))).meta_graphs
        return list(graphs[0].meta_info_def.tags) if len(graphs) == 1 else ["serve"]

    def _load(self) -> None:
        self._tags = self._tags or self._only_tags()
        graph = self._tf.saved_model.load(
            self._session, self._tags, str(self._path), clear_devices=True
        )
        keys = sorted(key for key in graph.signature_def if not key.startswith("__"))
        if not keys and self._signature is None:
            return
        only = keys[0] if len(keys) == 1 else "serving_default"
        key = self._signature or only
        if key not in keys:
            raise CompareError(
                f"there is no signature {key}; give --signature one of: " + ", ".join(keys)
            )
        signature = graph.signature_def[key]
        self._keys = {
            True: {name: info.name for name, info in signature.inputs.items()},
            False: {name: info.name for name, info in signature.outputs.items()},
        }
