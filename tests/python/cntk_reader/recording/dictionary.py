"""Reads and writes CNTK's Dictionary files, for models that CNTK cannot save or run on a CPU.

A dictionary is a dict and a vector a list. Every other value stays as its encoded bytes.
"""

import struct

import numpy as np

VECTOR, DICTIONARY, ARRAY = 11, 12, 13


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def fields(data):
    """Each field's number and content."""
    position = 0

    def take_varint():
        nonlocal position
        number = shift = 0
        while True:
            byte, position = data[position], position + 1
            number, shift = number | (byte & 127) << shift, shift + 7
            if byte < 128:
                return number

    while position < len(data):
        tag = take_varint()
        if tag & 7 == 0:
            yield tag >> 3, take_varint()
        else:
            size = take_varint() if tag & 7 == 2 else {1: 8, 5: 4}[tag & 7]
            position += size
            yield tag >> 3, data[position - size : position]


def decode(data):
    entries = (dict(fields(entry)) for number, entry in fields(data) if number == 2)
    return {entry[1].decode(): _decode_value(entry[2]) for entry in entries}


def _decode_value(data):
    parts = dict(fields(data))
    if VECTOR in parts:
        return [_decode_value(item) for _, item in fields(parts[VECTOR])]
    if DICTIONARY in parts:
        return decode(parts[DICTIONARY])
    return parts[8].decode() if 8 in parts else parts.get(5, data)


def encode(dictionary):
    entries = (field(1, k.encode()) + field(2, _encode_value(v)) for k, v in dictionary.items())
    return field(1, 1) + b"".join(field(2, entry) for entry in entries)


def _encode_value(value):
    if isinstance(value, bytes):
        return value
    if isinstance(value, list):
        return _tagged(VECTOR, b"".join(field(1, _encode_value(item)) for item in value))
    if isinstance(value, dict):
        return _tagged(DICTIONARY, encode(value))
    return _tagged(8, value.encode()) if isinstance(value, str) else _tagged(5, value)


def _tagged(number, content):
    return field(1, 1) + field(2, number - 2) + field(number, content)


def shape(*sizes):
    """In Python's order."""
    return _tagged(9, field(1, b"".join(varint(size) for size in reversed(sizes))))


def elements(array):
    """The floats of an encoded array."""
    values = dict(fields(dict(fields(array))[ARRAY]))[4]
    return np.frombuffer(dict(fields(values))[1], np.float32)


def with_trailing_data(model):
    """The framing of a file above 2 GB: the arrays' elements follow the message."""
    data = []

    def strip(variable):
        if "value" not in variable:
            return variable
        data.append(elements(variable["value"]).tobytes())
        parts = fields(dict(fields(variable["value"]))[ARRAY])
        array = b"".join(field(number, content) for number, content in parts if number != 4)
        return {**variable, "value": _tagged(ARRAY, array)}

    message = encode({**model, "inputs": [strip(variable) for variable in model["inputs"]]})
    return struct.pack("<II", 0x636E746B, len(message)) + message + b"".join(data)
