"""Converts a small model, and holds the result to ONNX Runtime on the source for hostile inputs."""

import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from support import Graph, assert_close, convert, session

FAILURES = (ort.Fail, ort.InvalidArgument, ort.RuntimeException)
FAR = 2**63 - 1
TRIALS = 40
FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 6.0]
FLOATS += [sign * size for sign in (1, -1) for size in (3e38, 1e20, 100, 17, 1e-5, 1e-30)]


@dataclass
class Input:
    """A size is a number or a name. Without `between`, the elements include the type's extremes."""

    dtype: type
    shape: tuple
    between: tuple | None = None

    def draw(self, rng, shape):
        if self.dtype == np.bool_:
            return np.asarray(rng.random(shape) < 0.5)
        if np.dtype(self.dtype).kind == "f":
            if self.between:
                return np.asarray(rng.uniform(*self.between, shape), self.dtype)
            plain, hostile = rng.standard_normal(shape) * 2, rng.choice(FLOATS, shape)
        else:
            if self.between:
                return np.asarray(rng.integers(*self.between, shape, endpoint=True), self.dtype)
            low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
            plain = rng.integers(max(low, -9), 9, shape, self.dtype)
            hostile = rng.choice(np.array([low, low + 1, high // 2, high], self.dtype), shape)
        with np.errstate(over="ignore"):
            return np.where(rng.random(shape) < 0.6, hostile, plain).astype(self.dtype)


def _inputs_of(dtype):
    return lambda *shape, between=None: Input(dtype, shape, between)


f16, f32, f64 = map(_inputs_of, (np.float16, np.float32, np.float64))
u8, i32, u32, i64, flags = map(_inputs_of, (np.uint8, np.int32, np.uint32, np.int64, np.bool_))


@dataclass
class Case:
    """build(g, *inputs) gives a value or a list of them."""

    build: Callable
    inputs: tuple
    opset: int = 18
    atol: float = 1e-37  # So that tiny results keep their digits.
    rtol: float = 1e-5
    smallest: int = 0  # ONNX Runtime crashes on some empty tensors.
    alike: bool = False  # Its Concat gives garbage for an empty part whose other sizes differ.
    fires: tuple = ()
    stays: tuple = ()

    @property
    def name(self):
        return "_".join([*self.fires[:1], f"line{self.build.__code__.co_firstlineno}"])

    def model(self, shapes=None, constants=None):
        """With the inputs' own sizes, with these fixed ones, or with constants for inputs."""
        g = Graph(self.opset)
        shapes = shapes or [port.shape for port in self.inputs]
        values = [
            g.value(constants[f"x{i}"]) if constants else g.input(f"x{i}", shape, port.dtype)
            for i, (port, shape) in enumerate(zip(self.inputs, shapes, strict=True))
        ]
        results = self.build(g, *values)
        for index, result in enumerate(results if isinstance(results, list) else [results]):
            g.output(f"y{index}", result, None)
        model = g.model()
        for port in model.graph.output:
            port.ClearField("type")
        return model

    def draw_shapes(self, rng):
        """Most axes of one name are equal. The others are 1, to broadcast, or anything."""
        sizes = {}

        def size_of(name):
            usual = sizes.setdefault(name, rng.choice([0, 1, 1, 2, 3, 3, 4, 7]))
            size = rng.choice([usual, 1, rng.integers(5)], p=[0.8, 0.12, 0.08])
            return max(int(usual if self.alike else size), self.smallest)

        return [[size_of(s) if isinstance(s, str) else s for s in p.shape] for p in self.inputs]

    def runs(self, model, rng, shapes=None, trials=TRIALS):
        """(feeds, outputs) of the trials that the source accepts."""
        source = session(model)
        for _ in range(trials):
            ports = enumerate(zip(self.inputs, shapes or self.draw_shapes(rng), strict=True))
            feeds = {f"x{i}": port.draw(rng, shape) for i, (port, shape) in ports}
            try:
                outputs = source.run(None, feeds)
            except FAILURES:
                continue
            yield feeds, outputs


def case(build, *inputs, fires="", stays="", **options):
    """`fires` and `stays` name the rules that must, and must not, be applied with open sizes."""
    return Case(build, inputs, fires=tuple(fires.split()), stays=tuple(stays.split()), **options)


def joining(build, *inputs, **options):
    """A case in which sizes of one name are equal."""
    return case(build, *inputs, alike=True, **options)


def convert_with_dumps(model, *options):
    """The result, and the text of the graph after each stage."""
    with tempfile.TemporaryDirectory() as folder:
        result = convert(model, "--dump-ir", folder, *options)
        return result, [path.read_text() for path in sorted(Path(folder).iterdir())]


def applied_rules(dumps):
    lines = (line.split() for dump in dumps for line in dump.splitlines())
    return Counter(words[2] for words in lines if words[:2] == ["//", "applied"])


def assert_agrees(each, result, runs):
    for feeds, want in runs:
        what = f"{feeds}\n{onnx.printer.to_text(result.model.graph)}"
        try:
            got = result.run(feeds)
        except FAILURES as failure:
            raise AssertionError(f"the result fails on {what}") from failure
        assert_close(got, want, what, each.atol, each.rtol)


def is_valid(model):
    """ONNX Runtime joins an empty part whose other sizes differ, which ONNX itself forbids."""
    try:
        onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        return "Concat" not in str(error)
    return True


def check(each, seed):
    """Converts with open sizes, and then with fixed ones. Returns the first's dumps and runs."""
    rng = np.random.default_rng(seed)
    model = each.model()
    runs = list(each.runs(model, rng))
    while len(runs) < 5:
        more = list(each.runs(model, rng, trials=10 * TRIALS))
        assert more, "the source never runs"
        runs += more
    result, dumps = convert_with_dumps(model)
    assert_agrees(each, result, runs)

    shapes = [feed.shape for feed in runs[0][0].values()]
    if shapes != [port.shape for port in each.inputs]:
        more = each.runs(model, rng, shapes, trials=8)
        if is_valid(fixed := each.model(shapes)):
            assert_agrees(each, convert(fixed), [runs[0], *more])
    return dumps, runs
