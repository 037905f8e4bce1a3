"""A source and its result, with their inputs and outputs matched."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._report import StreamInfo, stream_of
from . import interface
from .carrier import Carrier
from .constants import set_arrays, set_ports
from .errors import CompareError
from .model import STREAM_LAYOUT, Array, Call, Model, Port, Result, Rounding
from .result import Difference
from .settings import Settings
from .tflite_model import TfliteModel
from .tolerance import Tolerance

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Pair:
    """Arrays and ports have the result's layout, and lack the ports of its state."""

    def __init__(self, source: Model, result: Result, settings: Settings) -> None:
        states = interface.count_states(source, result)
        self.source, self.result = source, Carrier(result, states)
        self._may_narrow = isinstance(result, TfliteModel)
        self.ports = result.inputs[: len(result.inputs) - states]
        self.outputs = result.output_names[: len(result.output_names) - states]
        names = [port.name for port in self.ports]
        constants = set_ports(source, settings)
        set_names = [port.name for port in constants]
        fed, self.notes = interface.pair(
            source, names, settings.inputs, is_input=True, besides=set_names
        )
        fetched, notes = interface.pair(source, self.outputs, settings.outputs, is_input=False)
        self.notes += notes
        self._images_in = _places("--inputs-as-nchw", settings.inputs_as_nchw, names, fed)
        self._images_out = _places(
            "--outputs-as-nchw", settings.outputs_as_nchw, self.outputs, fetched
        )
        like = self._permuted(self.ports, _CHANNELS_LAST)
        source.bind([*fed, *set_names], fetched, [*like, *constants])
        self._constants = set_arrays(source.inputs[len(fed) :], settings)
        self.shapes = {n: s for n, s in settings.shapes.items() if n not in settings.values}
        self.source_ports = self._permuted(source.inputs[: len(fed)], _CHANNELS_FIRST)
        for at, (theirs, ours) in enumerate(zip(self.source_ports, self.ports, strict=True)):
            if theirs.dtype == np.float32 and ours.quantization and ours.dtype.kind == "i":
                self.result.scaled_inputs.add(at)
            elif theirs.dtype != ours.dtype and not self._is_narrowed(theirs.dtype, ours.dtype):
                raise CompareError(
                    f"its input {theirs.name} is {theirs.dtype}, but the result's is {ours.dtype}"
                )
            dtype = theirs.dtype if at in self.result.scaled_inputs else ours.dtype
            self.ports[at] = dataclasses.replace(
                ours, dtype=dtype, quantization=theirs.quantization
            )
        scaled = result.output_quantization.keys() - source.output_quantization.keys()
        self.result.scaled_outputs = {at for at in scaled if at < len(self.outputs)}
        # A stream says so in its file, but a tool may have dropped that.
        self.is_stream = result.keeps_stream_inside or (
            states > 0 and (result.is_stream or not source.may_keep_state)
        )
        self.stream = _stream_of(result, names, self.outputs)
        # The source comes first, as a result that has lost a mask would not ask for padding.
        both = zip(source.uses()[: len(fed)], result.uses(), strict=False)
        self.uses = [theirs.completed_by(ours) for theirs, ours in both]
        self.tolerance = Tolerance.between(source, result, settings.atol, settings.rtol)
        if self.tolerance.rounding is Rounding.CALIBRATED and settings.data is None:
            self.notes.append(
                "an integer model is made for inputs like its samples; --data compares on such"
            )

    def _is_narrowed(self, theirs: np.dtype[Any], ours: np.dtype[Any]) -> bool:
        """A result for Micro has int32 where its source has int64."""
        return self._may_narrow and theirs == np.int64 and ours == np.int32

    def _permuted(self, ports: Sequence[Port], order: Sequence[int]) -> list[Port]:
        return [
            dataclasses.replace(port, shape=tuple(port.shape[axis] for axis in order))
            if at in self._images_in and port.shape and len(port.shape) == 4
            else port
            for at, port in enumerate(ports)
        ]

    def run_source(self, arrays: Call, *, from_start: bool = False) -> list[Array]:
        if from_start and self.source.may_keep_state:
            self.source.reset()
        try:
            widened = [
                array.astype(np.int64) if self._is_narrowed(port.dtype, array.dtype) else array
                for array, port in zip(arrays, self.source_ports, strict=True)
            ]
            fed = _transposed(widened, self._images_in, _CHANNELS_LAST)
            results = self.source.run([*fed, *self._constants])
        except Exception:
            self.source.recover()
            raise
        return _transposed(results, self._images_out, _CHANNELS_FIRST)

    def difference(self, at: int, got: Array, want: Array) -> Difference:
        if self._is_narrowed(want.dtype, got.dtype):
            got = got.astype(np.int64)
        quantization = self.source.output_quantization.get(at)
        if quantization and want.dtype.kind in "iu" and got.dtype == want.dtype:
            scale, zero = quantization
            got, want = ((array.astype(np.float32) - zero) * scale for array in (got, want))
        return self.tolerance.difference(self.outputs[at], got, want)

    def differences(self, got: Call, wanted: Call) -> list[Difference]:
        return [self.difference(at, *both) for at, both in enumerate(zip(got, wanted, strict=True))]

    def agree(self, got: Call, wanted: Call) -> bool:
        return all(difference.ok for difference in self.differences(got, wanted))


def _stream_of(result: Result, inputs: Sequence[str], outputs: Sequence[str]) -> StreamInfo | None:
    if result.stream_layout is None:
        return None
    with contextlib.suppress(ValueError, LookupError, TypeError):
        info = stream_of(json.loads(result.stream_layout))
        has_ports = {each.name for each in info.inputs} <= set(inputs)
        if info.chunk > 0 and info.inputs and has_ports and len(info.outputs) == len(outputs):
            return info
    raise CompareError(f"the result's metadata {STREAM_LAYOUT} does not describe it")


def _places(option: str, names: Sequence[str], *interfaces: Sequence[str]) -> set[int]:
    places = set()
    for name in names:
        found = [ports.index(name) for ports in interfaces if name in ports]
        if not found:
            raise CompareError(
                f"{option} names {name}, which is none of {', '.join(interfaces[0])}"
            )
        places.add(found[0])
    return places


def _transposed(arrays: Call, places: set[int], order: Sequence[int]) -> list[Array]:
    return [
        np.ascontiguousarray(array.transpose(order)) if at in places and array.ndim == 4 else array
        for at, array in enumerate(arrays)
    ]
