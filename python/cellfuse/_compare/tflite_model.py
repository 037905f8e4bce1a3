"""A TFLite model in LiteRT or TFLite Micro."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from .errors import CompareError, require
from .model import STREAM_LAYOUT, Array, Port, Result, Rounding, numbered
from .uses import Flow, Uses

# Their results hold elements of the first operand, or of any.
_COPY_FIRST = {
    *("BROADCAST_TO", "CAST", "EXPAND_DIMS", "GATHER", "GATHER_ND", "PAD", "PADV2", "RESHAPE"),
    *("REVERSE_SEQUENCE", "REVERSE_V2", "SLICE", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE"),
    *("TRANSPOSE", "UNPACK"),
}
_COPY_ANY = {"CONCATENATION", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "PACK", "SPLIT"}
# Which operand is the table, and which the indices.
_LOOKUPS = {"GATHER": (0, 1), "GATHER_ND": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else list(vector)


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


class TfliteModel(Result):
    """Runs in LiteRT, with its default delegate."""

    needs_micro = False
    """It has a fused LSTM of 16 bits, for which LiteRT has no kernel."""

    def __init__(self, path: Path, signature: str | None) -> None:
        super().__init__()
        self._litert = require("ai_edge_litert.interpreter", "tflite", "ai-edge-litert")
        schema = require("ai_edge_litert.schema_py_generated", "tflite", "ai-edge-litert")
        self.runtime = f"LiteRT {metadata.version('ai-edge-litert')}"
        self._content = path.read_bytes()
        self._model = schema.ModelT.InitFromPackedBuf(self._content, 0)
        self._types, builtins = _names_of(schema.TensorType), _names_of(schema.BuiltinOperator)
        self._opcodes = [
            builtins.get(max(code.builtinCode, code.deprecatedBuiltinCode), "")
            for code in _listed(self._model.operatorCodes)
        ]
        self._signature = self._choose_signature(signature)
        self._index = self._signature.subgraphIndex if self._signature else 0
        self._graph = self._model.subgraphs[self._index]
        self._name_tensors()
        self.is_stream = _text(self._graph.name) == "stream"
        buffers = {
            _text(m.name): self._model.buffers[m.buffer] for m in _listed(self._model.metadata)
        }
        layout = buffers.get(STREAM_LAYOUT)
        self.stream_layout = _text(bytes(layout.data)) if layout else None
        for graph in self._model.subgraphs:
            self._find_rounding(graph)
            self.restarts_when_resized |= any(t.isVariable for t in _listed(graph.tensors))
        self.may_keep_state = self.restarts_when_resized or "ASSIGN_VARIABLE" in self._opcodes

    def _find_rounding(self, graph: Any) -> None:
        for operator in _listed(graph.operators):
            only_widens = self._opcodes[operator.opcodeIndex] in ("DEQUANTIZE", "DENSIFY")
            places = (*_listed(operator.inputs), *_listed(operator.outputs))
            for tensor in (graph.tensors[at] for at in places if at >= 0):
                if self._types[tensor.type] == "FLOAT16":
                    is_weight = only_widens or self._is_constant(tensor)
                    self.rounding.add(Rounding.HALF_WEIGHTS if is_weight else Rounding.HALF)
                elif "INT" in self._types[tensor.type] and self._quantization(tensor):
                    self.rounding.add(Rounding.INT8_WEIGHTS if only_widens else Rounding.INT8)
            op = self._opcodes[operator.opcodeIndex]
            results = [graph.tensors[at] for at in _listed(operator.outputs)]
            if op != "GATHER" and any(map(self._quantization, results)):
                self.rounding.add(Rounding.CALIBRATED)
            if op == "UNIDIRECTIONAL_SEQUENCE_LSTM" and self._types[results[0].type] == "INT16":
                self.needs_micro = True

    def _choose_signature(self, key: str | None) -> Any:
        signatures = {_text(s.signatureKey): s for s in _listed(self._model.signatureDefs)}
        if len(signatures) < 2:
            return next(iter(signatures.values()), None)
        key = key or ("serving_default" if "serving_default" in signatures else min(signatures))
        if key not in signatures:
            raise CompareError(f"there is no signature {key}, only {', '.join(signatures)}")
        self.notes.append(f"of the signatures {', '.join(signatures)}, only {key} is compared")
        return signatures[key]

    def _name_tensors(self) -> None:
        names = [_text(t.name) or f"tensor_{at}" for at, t in enumerate(self._graph.tensors)]
        inputs, outputs = _listed(self._graph.inputs), _listed(self._graph.outputs)
        unique = numbered(names[at] for at in inputs + outputs)
        self.input_names, self.output_names = unique[: len(inputs)], unique[len(inputs) :]
        every = {name: at for at, name in reversed(list(enumerate(names)))}
        self._places = {True: dict(every), False: dict(every)}
        for is_input, own, places in (
            (True, self.input_names, inputs),
            (False, self.output_names, outputs),
        ):
            if self._signature:
                keys = _listed(self._signature.inputs if is_input else self._signature.outputs)
                self._places[is_input] |= {_text(key.name): key.tensorIndex for key in keys}
            self._places[is_input] |= dict(zip(own, map(int, places), strict=True))

    def _is_constant(self, tensor: Any) -> bool:
        buffer = self._model.buffers[tensor.buffer]
        return buffer.offset > 1 or (buffer.data is not None and len(buffer.data) > 0)

    @staticmethod
    def _quantization(tensor: Any) -> tuple[float, int] | None:
        scales = _listed(tensor.quantization.scale) if tensor.quantization else []
        if not scales or not scales[0]:
            return None
        return float(scales[0]), int(next(iter(_listed(tensor.quantization.zeroPoint)), 0))

    def _span(self, at: int) -> tuple[float, float] | None:
        """The widest range to which an input is rounded. 16 bits have twice what was seen."""
        rounded = [
            operator.outputs[0]
            for operator in _listed(self._graph.operators)
            if self._opcodes[operator.opcodeIndex] == "QUANTIZE" and operator.inputs[0] == at
        ]
        spans = []
        for tensor in (self._graph.tensors[place] for place in (at, *rounded)):
            if quantization := self._quantization(tensor):
                scale, zero = quantization
                limits = np.iinfo(self._dtype(tensor))
                step = scale / 2 if limits.bits == 16 else scale
                spans.append(((limits.min - zero) * step, (limits.max - zero) * step))
        return max(spans, key=lambda span: span[1] - span[0], default=None)

    def _dtype(self, tensor: Any) -> np.dtype[Any]:
        name = self._types[tensor.type].lower()
        return np.dtype(object if name == "string" else name)

    def find(self, name: str, *, is_input: bool) -> str | None:
        places = self._places[is_input]
        if name not in places:
            return None
        own = self.input_names if is_input else self.output_names
        return name if name in own else next((n for n in own if places[n] == places[name]), name)

    def bind(self, inputs: Sequence[str], outputs: Sequence[str], like: Sequence[Port]) -> None:
        self._fed = [self._places[True][name] for name in inputs]
        self._fetched = [self._places[False][name] for name in outputs]
        tensors = self._graph.tensors
        for name, at in zip(inputs, self._fed, strict=True):
            sizes = _listed(tensors[at].shapeSignature) or _listed(tensors[at].shape)
            shape = tuple(None if size < 0 else int(size) for size in sizes)
            dtype = self._dtype(tensors[at])
            quantization = self._quantization(tensors[at])
            self.inputs.append(Port(name, dtype, shape, quantization, self._span(at)))
        for place, at in enumerate(self._fetched):
            if quantization := self._quantization(tensors[at]):
                self.output_quantization[place] = quantization
        if set(inputs) != set(self.input_names) or not set(outputs) <= set(self.output_names):
            self._cut()
        self.reset()

    def _cut(self) -> None:
        if self._index != 0 or any(buffer.offset > 1 for buffer in self._model.buffers):
            raise CompareError("a TFLite file can be cut only in its first signature, below 2 GB")
        graph, fed = self._graph, set(self._fed)
        operators, needed = _listed(graph.operators), set(self._fetched) - fed
        kept: set[int] = set()
        count = -1
        while count != len(kept):
            count = len(kept)
            for at, operator in reversed(list(enumerate(operators))):
                op, operands = self._opcodes[operator.opcodeIndex], _listed(operator.inputs)
                written = operands[:1] if op == "ASSIGN_VARIABLE" else _listed(operator.outputs)
                if op == "CALL_ONCE" or needed.intersection(written):
                    kept.add(at)
                    needed |= set(operands) - fed
        for name, at in zip(self.input_names, _listed(graph.inputs), strict=True):
            if at in needed:
                raise CompareError(f"the outputs need the input {name} too")
        graph.operators = [operators[at] for at in sorted(kept)]
        graph.inputs, graph.outputs, self._model.signatureDefs = self._fed, self._fetched, None
        builder = require("flatbuffers", "tflite").Builder(len(self._content))
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        self._content = bytes(builder.Output())

    def reset(self) -> None:
        self._interpreter = self._litert.Interpreter(model_content=self._content)
        self._shapes: list[tuple[int, ...]] | None = None

    def ignore_declared_sizes(self) -> bool:
        return True  # `run` resizes any axis.

    def recover(self) -> None:
        self.reset()

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        if self._index != 0:
            return self._run_signature(arrays)
        interpreter, shapes = self._interpreter, [array.shape for array in arrays]
        if shapes != self._shapes:
            for at, shape in zip(self._fed, shapes, strict=True):
                interpreter.resize_tensor_input(at, shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for at, array in zip(self._fed, arrays, strict=True):
            interpreter.set_tensor(at, array)
        interpreter.invoke()
        return [interpreter.get_tensor(at) for at in self._fetched]

    def _run_signature(self, arrays: Sequence[Array]) -> list[Array]:
        signature, fed = self._signature, dict(zip(self._fed, arrays, strict=True))
        runner = self._interpreter.get_signature_runner(_text(signature.signatureKey))
        results = runner(**{_text(key.name): fed[key.tensorIndex] for key in signature.inputs})
        fetched = {key.tensorIndex: results[_text(key.name)] for key in signature.outputs}
        return [fetched[at] for at in self._fetched]

    def _scalar(self, tensor: Any) -> float | None:
        data = self._model.buffers[tensor.buffer].data
        if data is None or len(data) != self._dtype(tensor).itemsize:
            return None
        return float(np.frombuffer(bytes(data), self._dtype(tensor))[0])

    def uses(self) -> list[Uses]:
        flow = Flow()
        for index, graph in enumerate(self._model.subgraphs):
            operators = _listed(graph.operators)
            widened = {
                int(operator.outputs[0])
                for operator in operators
                if self._opcodes[operator.opcodeIndex] == "DEQUANTIZE"
            }
            for operator in operators:
                self._follow(flow, index, operator, widened)
        return [flow.uses_of((self._index, at)) for at in self._fed]

    def _follow(self, flow: Flow, graph: int, operator: Any, widened: set[int]) -> None:
        tensors, options = self._model.subgraphs[graph].tensors, operator.builtinOptions
        op, operands = self._opcodes[operator.opcodeIndex], list(map(int, _listed(operator.inputs)))
        if "DIRECTIONAL_SEQUENCE" in op:
            flow.steps_along((graph, operands[0]), 0 if options.timeMajor else 1)
        if op in _LOOKUPS:
            table, indices = (operands[at] for at in _LOOKUPS[op])
            # A WHILE hands its body the table as an argument.
            if graph != self._index or table in widened or self._is_constant(tensors[table]):
                axis = getattr(options, "axis", 0)
                sizes = _listed(tensors[table].shapeSignature) or _listed(tensors[table].shape)
                flow.indexes((graph, indices), int(sizes[axis]) if sizes else 0)
        if op == "ONE_HOT":
            flow.indexes((graph, operands[0]), int(self._scalar(tensors[operands[1]]) or 0))
        elif op in ("EQUAL", "NOT_EQUAL"):
            for tensor, other in (operands, operands[::-1]):
                if (constant := self._scalar(tensors[other])) is not None:
                    flow.is_compared((graph, tensor), constant)
        elif op == "ADD" and not any(self._is_constant(tensors[at]) for at in operands):
            # This is how a negative index is wrapped.
            flow.copies((graph, operands[0]), (graph, int(operator.outputs[0])))
        elif op == "WHILE":
            body = options.bodySubgraphIndex
            for operand, argument in zip(operands, self._model.subgraphs[body].inputs, strict=True):
                flow.copies((graph, operand), (body, int(argument)))
        elif op in _COPY_FIRST or op in _COPY_ANY or op.startswith("SELECT"):
            copied = operands[:1] if op in _COPY_FIRST else operands[op.startswith("SELECT") :]
            for operand in copied:
                for result in operator.outputs:
                    flow.copies((graph, operand), (graph, int(result)))


class MicroModel(TfliteModel):
    """Runs in TFLite Micro's reference kernels."""

    def reset(self) -> None:
        micro = require("tflite_micro", "micro", "tflite-micro").runtime
        self.runtime = "TFLite Micro"
        tensors = [t for graph in self._model.subgraphs for t in graph.tensors]
        elements = sum(int(np.prod(_listed(t.shape))) for t in tensors if not self._is_constant(t))
        arena = 8 * elements + 256 * len(tensors) + (1 << 20)
        self._interpreter = micro.Interpreter.from_bytes(self._content, arena_size=arena)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for at, array in enumerate(arrays):
            self._interpreter.set_input(np.array(array, order="C"), at)
        self._interpreter.invoke()
        return [self._interpreter.get_output(at) for at in range(len(self._fetched))]
