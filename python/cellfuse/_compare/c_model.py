"""A C result, compiled for this machine and called through ctypes."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .errors import CompareError
from .model import STREAM_LAYOUT, Array, Call, Port, Result
from .uses import Uses

_PORT = re.compile(r'^ \*   (in|out)_\w+ +(\w+?)(?:_t)?((?:\[\S*\])?) +"(.*)"$', re.MULTILINE)
_DTYPES = {"float": "float32", "double": "float64"}
_FAULTS = {1: "it cannot take these sizes", 2: "an index is out of range, or a divisor is 0"}


def is_c_result(head: bytes) -> bool:
    return head.startswith(b"/* Written by cellfuse.") and b"The kernels come first" in head[:200]


@dataclass(frozen=True)
class Header:
    """What a result's header says. In a shape, a word is the parameter for an open size."""

    prefix: str
    inputs: list[Port]
    outputs: list[Port]
    parameters: list[str]
    keeps_state: bool
    stream_layout: str | None

    @classmethod
    def read(cls, path: Path) -> "Header":
        text = path.read_text()
        prefix = re.search(r"^#ifndef CELLFUSE_(\w+)_H$", text, re.MULTILINE)
        if not prefix:
            raise CompareError(f"{path} is not the header that cellfuse wrote")
        ports: dict[str, list[Port]] = {"in": [], "out": []}
        for side, kind, sizes, name in _PORT.findall(text):
            shape = tuple(int(s) if s.isdecimal() else s for s in re.findall(r"\[(.*?)\]", sizes))
            dtype = np.dtype(_DTYPES.get(kind, kind))
            ports[side].append(Port(urllib.parse.unquote(name), dtype, shape))
        layout = re.search(rf"^/\* {STREAM_LAYOUT}: (.*) \*/$", text, re.MULTILINE)
        return cls(
            prefix[1],
            ports["in"],
            ports["out"],
            re.findall(r"^ \*   (n_\w+) ", text, re.MULTILINE),
            "\n * The memory keeps the model's state" in text,
            urllib.parse.unquote(layout[1]) if layout else None,
        )

    def sizes_of(self, arrays: Call) -> list[int]:
        """The value of each parameter. The code cannot see an array's shape, so this checks it."""
        sizes: dict[Any, int] = {}
        for port, array in zip(self.inputs, arrays, strict=True):
            pairs = zip(port.shape or (), array.shape, strict=False)
            wanted = tuple(sizes.setdefault(s, n) if isinstance(s, str) else s for s, n in pairs)
            if wanted != array.shape or len(port.shape or ()) != array.ndim:
                raise ValueError(f"{port.name} has the shape {array.shape}, not {port.shape}")
        return [sizes[name] for name in self.parameters]


def _compile(source: Path, library: Path) -> str:
    """Returns the command, without its files."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise CompareError(f"this comparison needs a C compiler: install {compiler[0]}, or set CC")
    command = [*compiler, *shlex.split(os.environ.get("CFLAGS", "-O2 -march=native"))]
    files = ["-shared", "-fPIC", "-x", "c", str(source.absolute()), "-o", str(library), "-lm"]
    done = subprocess.run([*command, *files], capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompareError(f"{shlex.join(command)} failed: {' '.join(done.stderr.split())[:400]}")
    return shlex.join(command)


def _pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class CModel(Result):
    def __init__(self, path: Path, scratch: Path) -> None:
        super().__init__()
        if not path.with_suffix(".h").is_file():
            raise CompareError("a C result needs its header beside it")
        self.header = header = Header.read(path.with_suffix(".h"))
        self.runtime = _compile(path, scratch / "result.so")
        self.library = ctypes.CDLL(str(scratch / "result.so"))
        self._function("memory_size").restype = ctypes.c_size_t
        if header.parameters:
            self._function("output_shapes").restype = ctypes.c_bool
        self.input_names = [port.name for port in header.inputs]
        self.output_names = [port.name for port in header.outputs]
        self.may_keep_state = header.keeps_state
        self.stream_layout = header.stream_layout
        self.is_stream = header.stream_layout is not None
        self.keeps_stream_inside = self.is_stream and header.keeps_state
        self.reset()

    def _function(self, name: str) -> Any:
        return getattr(self.library, f"{self.header.prefix}_{name}")

    def find(self, name: str, *, is_input: bool) -> str | None:
        return name if name in (self.input_names if is_input else self.output_names) else None

    def bind(self, inputs: Sequence[str], outputs: Sequence[str], like: Sequence[Port]) -> None:
        self.inputs = [
            Port(p.name, p.dtype, tuple(s[2:] if isinstance(s, str) else s for s in p.shape or ()))
            for p in self.header.inputs
        ]

    def uses(self) -> list[Uses]:
        return [Uses()] * len(self.inputs)

    def reset(self) -> None:
        self._largest: list[int] | None = None
        self._calls: list[Call] = []

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        sizes = self.header.sizes_of(arrays)
        if self._largest is None or any(a > b for a, b in zip(sizes, self._largest, strict=True)):
            self._start(list(map(max, sizes, self._largest or sizes)))
        if self.may_keep_state and sizes:
            self._calls.append(arrays)
        return self._call(arrays, sizes)

    def _start(self, largest: list[int]) -> None:
        """A larger memory starts without the state, so it gets the earlier calls again."""
        self._largest, arguments = largest, list(map(ctypes.c_size_t, largest))
        size = self._function("memory_size")(*arguments)
        if not size:
            raise ValueError(_FAULTS[1])
        block = np.empty(size + 64, np.uint8)
        self.memory = block[-block.ctypes.data % 64 :]
        self._function("init")(_pointer(self.memory), *arguments)
        for arrays in self._calls:
            self._call(arrays, self.header.sizes_of(arrays))

    def _output_shapes(self, sizes: Sequence[ctypes.c_size_t]) -> list[Any]:
        shapes = [port.shape or () for port in self.header.outputs]
        if not sizes:
            return shapes
        numbers = (ctypes.c_size_t * sum(map(len, shapes)))()
        if not self._function("output_shapes")(numbers, *sizes):
            raise ValueError(_FAULTS[1])
        rest = iter(numbers)
        return [[next(rest) for _ in shape] for shape in shapes]

    def _call(self, arrays: Call, numbers: list[int]) -> list[Array]:
        header, sizes = self.header, list(map(ctypes.c_size_t, numbers))
        inputs = [
            np.require(a, p.dtype, ("C", "A")) for a, p in zip(arrays, header.inputs, strict=True)
        ]
        shapes = self._output_shapes(sizes)
        outputs = [np.empty(s, p.dtype) for s, p in zip(shapes, header.outputs, strict=True)]
        self._function("run")(_pointer(self.memory), *sizes, *map(_pointer, [*inputs, *outputs]))
        if error := self._function("error")(_pointer(self.memory)):
            raise ValueError(_FAULTS[1 if error & 1 else 2])
        return outputs
