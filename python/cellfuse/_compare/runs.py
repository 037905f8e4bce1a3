"""Loads both models, and runs them on the same inputs."""

import contextlib
import dataclasses
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from . import formats, interface
from .errors import CompareError, brief
from .inputs import Generator, given_inputs
from .layout import Layout, layouts
from .model import Array, Model, Port, Result
from .result import Comparison, Difference, Run
from .settings import Settings
from .stream import Stream
from .tolerance import Tolerance

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_FEWEST_RUNS = 3
_CALLS_OF_A_STREAM = 3
_SECONDS_OF_TIMING = 1.0

Call = Sequence[Array]


@contextlib.contextmanager
def _loading(model: object) -> Iterator[None]:
    name = formats.describe(model)
    try:
        yield
    except CompareError as error:
        raise CompareError(f"{name}: {error}") from error
    except formats.NotAModelError:
        raise
    except OSError as error:
        raise CompareError(f"{name}: {error.strerror or brief(error)}") from error
    except Exception as error:  # Each framework has exceptions of its own.
        raise CompareError(f"{name} cannot be loaded: {brief(error)}") from error


def compare_models(source: object, converted: object, settings: Settings) -> Comparison:
    with contextlib.ExitStack() as stack:
        first, second = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        with _loading(converted):
            result = formats.load_result(converted, second, settings.runtime, settings.signature)
            result.bind(result.input_names, result.output_names, [])
        with _loading(source):
            original = formats.load_source(source, first, settings.tags, settings.signature)
            stack.callback(original.close)
            pair = _Pair(original, result, settings)
        generated, runs = pair.compare()
    if all(run.skipped for run in runs):
        advice = "" if settings.data is not None else " Try --lengths, --shape or --data"
        raise CompareError(f"nothing was compared: {runs[-1].skipped}.{advice}")
    return Comparison(
        formats.describe(source),
        original.runtime,
        formats.describe(converted),
        result.runtime,
        generated,
        str(pair.tolerance),
        tuple(runs),
        tuple(dict.fromkeys([*original.notes, *result.notes, *pair.notes])),
    )


class _Pair:
    """Arrays have the result's layout, except inside `_run_source`."""

    def __init__(self, source: Model, result: Result, settings: Settings) -> None:
        self._source, self._result, self._settings = source, result, settings
        self._states = interface.count_states(source, result)
        self._ports = result.inputs[: len(result.inputs) - self._states]
        self._outputs = result.output_names[: len(result.output_names) - self._states]
        names = [port.name for port in self._ports]
        fed, self.notes = interface.pair(source, names, settings.inputs, is_input=True)
        fetched, notes = interface.pair(source, self._outputs, settings.outputs, is_input=False)
        self.notes += notes
        self._images_in = _places("--inputs-as-nchw", settings.inputs_as_nchw, names, fed)
        self._images_out = _places(
            "--outputs-as-nchw", settings.outputs_as_nchw, self._outputs, fetched
        )
        source.bind(fed, fetched, self._permuted(self._ports, _CHANNELS_LAST))
        self._source_ports = self._permuted(source.inputs, _CHANNELS_FIRST)
        for at, (theirs, ours) in enumerate(zip(self._source_ports, self._ports, strict=True)):
            if theirs.dtype != ours.dtype:
                raise CompareError(
                    f"its input {theirs.name} is {theirs.dtype}, but the result's is {ours.dtype}"
                )
            self._ports[at] = dataclasses.replace(ours, quantization=theirs.quantization)
        self.tolerance = Tolerance.between(source, result, settings.atol, settings.rtol)
        self._stream: Stream | None = None
        self._keeps_state = False

    def _permuted(self, ports: Sequence[Port], order: Sequence[int]) -> list[Port]:
        return [
            dataclasses.replace(port, shape=tuple(port.shape[axis] for axis in order))
            if at in self._images_in and port.shape and len(port.shape) == 4
            else port
            for at, port in enumerate(ports)
        ]

    def compare(self) -> tuple[dict[str, str], list[Run]]:
        settings = self._settings
        if settings.data is not None:
            given = given_inputs(settings.data, self._source_ports, self._ports)
            if self._states:
                self._stream = Stream(self._result, self._states, self._layouts()[0])
            return {}, [self._run(iter([arrays])) for arrays in given]

        layout, generator = self._working_layout()
        lengths = list(settings.lengths)
        if self._states:
            self._stream = Stream(self._result, self._states, layout)
            lengths = [self._stream.usable_length(length) for length in lengths]
        pairs = itertools.product(settings.batch_sizes, lengths)
        sizes = list({tuple(layout.shapes_at(*each)): each for each in pairs}.values())
        # Where the shapes are fixed, other values and padding are still worth a run.
        sizes = list(itertools.islice(itertools.cycle(sizes), max(len(sizes), _FEWEST_RUNS)))

        def calls(at: int) -> Iterator[Call]:
            for call in range(_CALLS_OF_A_STREAM):
                yield generator.make(*sizes[at], draw=at + call * len(sizes))

        return generator.descriptions(), [self._run(calls(at)) for at in range(len(sizes))]

    def _layouts(self) -> list[Layout]:
        states = self._result.inputs[len(self._ports) :]
        sizes = [size for port in states for size in port.shape or ()]
        return layouts(
            self._source_ports,
            self._ports,
            self._result.uses()[: len(self._ports)],
            self._settings.shapes,
            is_stream=bool(states),
            has_fixed_batch=bool(states) and all(isinstance(size, int) for size in sizes),
        )

    def _working_layout(self) -> tuple[Layout, Generator]:
        """With several inputs, the source itself tells which of their axes belong together."""
        settings = self._settings
        options = [(x, Generator(x, settings.padding, settings.seed)) for x in self._layouts()]
        if len(self._ports) > 1 and len(options) > 1:
            length = max(settings.lengths)
            for layout, generator in options:
                try:
                    self._run_source(generator.make(2 + (length == 2), length, draw=0))
                except Exception:
                    self._source.recover()
                else:
                    self._source.reset()
                    return layout, generator
        return options[0]

    def _run_source(self, arrays: Call) -> list[Array]:
        results = self._source.run(_transposed(arrays, self._images_in, _CHANNELS_LAST))
        return _transposed(results, self._images_out, _CHANNELS_FIRST)

    def _run_result(self, arrays: Call, wanted: Call, *, carries_on: bool = False) -> list[Array]:
        if self._stream is None:
            return self._result.run(arrays)
        if not carries_on:
            self._stream.restart()
        return self._stream.run(arrays, [array.shape for array in wanted])

    def _wanted(self, calls: Iterator[Call]) -> list[tuple[Call, list[Array]]]:
        """Inputs and the source's outputs: one call, or several if that is how a stream is fed."""
        if self._keeps_state:
            self._source.reset()
        arrays = next(calls)
        first = self._run_source(arrays)
        if not self._keeps_state and self._differ(self._run_source(arrays), first):
            self._keeps_state = True
            self._source.reset()
            if self._differ(self._run_source(arrays), first):
                self.notes.append("the source is random: it disagrees with itself")
            elif self._stream is None:
                self.notes.append("the source keeps state, and was reset before each run")
        if self._stream is None or len(self._stream.chunks(arrays)) > 1:
            return [(arrays, first)]
        if not self._keeps_state:
            self.notes.append("the source takes only one chunk, so no state was carried on")
            return [(arrays, first)]
        return [(arrays, first), *((later, self._run_source(later)) for later in calls)]

    @staticmethod
    def _differ(first: Call, second: Call) -> bool:
        exact = Tolerance(atol=1e-7, rtol=1e-6)
        return not all(exact.difference("", *both).ok for both in zip(first, second, strict=True))

    def _run(self, calls: Iterator[Call]) -> Run:
        arrays = next(calls)
        shapes = {port.name: a.shape for port, a in zip(self._ports, arrays, strict=True)}
        try:
            cases = self._wanted(itertools.chain([arrays], calls))
        except Exception as error:
            self._source.recover()
            return Run(shapes, skipped=f"the source fails on these inputs: {brief(error)}")
        wanted = cases[0][1]
        if not any(np.isfinite(a).any() if a.dtype.kind == "f" else a.size for a in wanted):
            return Run(shapes, skipped="the source's outputs are empty or not finite")

        # A second call shows state that the result should not keep.
        repeats = 1 if self._keeps_state else 2
        worst: dict[int, Difference] = {}
        try:
            if self._keeps_state:
                self._result.reset()
            for _, (call, (fed, want)) in itertools.product(range(repeats), enumerate(cases)):
                got = self._run_result(fed, want, carries_on=call > 0)
                for at, both in enumerate(zip(got, want, strict=True)):
                    found = self._difference(at, *both)
                    worst[at] = max(worst.get(at, found), found, key=lambda d: (not d.ok, d.error))
            seconds = self._time(lambda: self._run_result(arrays, wanted))
        except Exception as error:
            self._result.recover()
            return Run(shapes, failure=brief(error))
        source_seconds = self._time(lambda: self._run_source(arrays))
        return Run(shapes, tuple(worst.values()), source_seconds, seconds)

    def _difference(self, at: int, got: Array, want: Array) -> Difference:
        quantization = self._source.output_quantization.get(at)
        if quantization and want.dtype.kind in "iu" and got.dtype == want.dtype:
            scale, zero = quantization
            got, want = ((array.astype(np.float32) - zero) * scale for array in (got, want))
        return self.tolerance.difference(self._outputs[at], got, want)

    def _time(self, call: Callable[[], object]) -> float | None:
        times: list[float] = []
        while len(times) < self._settings.rounds and sum(times) < _SECONDS_OF_TIMING:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times) if times else None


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
