"""Runs ONNX models in cellfuse's interpreter. tests/tools/interpret.cc describes the protocol."""

import io
import struct
import subprocess

import numpy as np
from onnx import TensorProto, numpy_helper

from support import PROGRAM

LIST, NONE = -1, 0


def plain(value):
    """An array, a list of arrays, or None for an empty optional."""
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain(entry) for entry in value]
    return None if value is None else np.asarray(value)


def numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def text(data):
    return numbers(len(data)) + data


def encode(value):
    if value is None:
        return numbers(NONE)
    if isinstance(value, list):
        return numbers(LIST) + encode_all(value)
    tensor = numpy_helper.from_array(value)
    return numbers(tensor.data_type, len(tensor.dims), *tensor.dims) + text(tensor.raw_data)


def encode_all(values):
    return numbers(len(values)) + b"".join(encode(plain(value)) for value in values)


class Answers(io.BytesIO):
    def number(self):
        return struct.unpack("<q", self.read(8))[0]

    def text(self):
        return self.read(self.number())

    def value(self):
        dtype = self.number()
        if dtype in (LIST, NONE):
            return self.values() if dtype == LIST else None
        dims = [self.number() for _ in range(self.number())]
        return plain(TensorProto(data_type=dtype, dims=dims, raw_data=self.text()))

    def values(self):
        return [self.value() for _ in range(self.number())]


def interpret(runs):
    """For each (model, inputs), the text of an error, which may be empty, and the outputs."""
    request = b"".join(text(model.SerializeToString()) + encode_all(fed) for model, fed in runs)
    done = subprocess.run(
        [PROGRAM.with_name("interpret")], input=request, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    answers = Answers(done.stdout)
    return [(answers.text().decode(), answers.values()) for _ in runs]
