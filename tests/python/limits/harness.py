"""Runs the program as a host with little to spare would, and builds models without a framework."""

import io
import json
import os
import resource
import tempfile
import zipfile

import h5py
import pytest

from support.program import as_path, run

STACK_BYTES = int(os.environ.get("CELLFUSE_STACK_KIB", "512")) << 10
both_targets = pytest.mark.parametrize("target", ["onnx", "tflite"])


def constrain():
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES))


def inspect(model, target="onnx", *options):
    """The error's code and the messages; the code is None on success."""
    with tempfile.TemporaryDirectory() as scratch:
        path = as_path(model, scratch)
        done = run("inspect", path, "--target", target, *options, preexec_fn=constrain)
    assert done.returncode in (0, 1), done.stderr
    if done.returncode == 0:
        return None, done.stdout + done.stderr
    assert "error [" in done.stderr, done.stderr  # A sanitizer ends with 1 too.
    return done.stderr.split("error [")[1].split("]")[0], done.stderr


def expect(code, model, target="onnx", *options, mentions=""):
    found, messages = inspect(model, target, *options)
    assert found == code, messages
    assert mentions in messages


def keras_layer(kind, name, shared=None, **config):
    entry = {"module": "keras.layers", "class_name": kind, "config": {"name": name, **config}}
    return entry if shared is None else entry | {"shared_object_id": shared}


def keras_file(layers, shape=(None, 5, 3)):
    """A Sequential model without weights."""
    first = keras_layer("InputLayer", "x", batch_shape=shape, dtype="float32")
    weights, archive = io.BytesIO(), io.BytesIO()
    h5py.File(weights, "w").close()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("metadata.json", json.dumps({"keras_version": "3.5.0"}))
        model = keras_layer("Sequential", "model", layers=[first, *layers])
        members.writestr("config.json", json.dumps(model))
        members.writestr("model.weights.h5", weights.getvalue())
    return archive.getvalue()


def text_node(name, op, *inputs, **attributes):
    """A node of a GraphDef in text; an attribute's value is given as text too."""
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {text} }} }}' for key, text in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def text_shape(sizes):
    return "{ " + " ".join(f"dim {{ size: {size} }}" for size in sizes) + " }"


def text_input(name, sizes, dtype="DT_FLOAT"):
    return text_node(
        name, "Placeholder", dtype=f"type: {dtype}", shape=f"shape {text_shape(sizes)}"
    )


def text_constant(name, sizes, values, dtype="DT_FLOAT"):
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {text_shape(sizes)} {values} }}"
    return text_node(name, "Const", dtype=f"type: {dtype}", value=tensor)
