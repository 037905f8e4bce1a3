"""Saves a Keras model, converts it, and compares the result with Keras itself."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from support import assert_close, convert

FILES = ("h5", "keras")


def is_keras3(keras):
    return keras.__name__ == "keras"


def randomize(model, seed=0):
    """Replaces the initial weights, among which are zeros and ones that would hide mistakes."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if "variance" in weight.name:
            weight.assign(rng.uniform(0.5, 1.5, shape))
        elif "count" not in weight.name:
            weight.assign(rng.uniform(-0.5, 0.5, shape))
    return model


def save(model, folder, kind):
    path = Path(folder, "saved" if kind == "savedmodel" else f"model.{kind}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if kind == "savedmodel":
            model.export(str(path))
        else:
            model.save(str(path))
    return path


def random_inputs(model, batch=3, length=5, seed=0):
    """`length` is the size of every open axis but the batch's.

    Integers are tokens below 7. Some steps are all zeros: at either end, inside, and a whole row.
    """
    rng = np.random.default_rng(seed)
    arrays = []
    for tensor in model.inputs:
        shape = [size or (length if axis else batch) for axis, size in enumerate(tensor.shape)]
        dtype = np.dtype(getattr(tensor.dtype, "name", tensor.dtype))
        array = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(1, 7, shape)
        if len(shape) > 1 and tensor.shape[1] is None:
            padding = rng.random(shape[:2]) < 0.35
            padding[0, 0] = padding[-1, -1] = shape[1] > 2
            padding[0, shape[1] // 2] = False
            padding[3:4] = True
            array[padding] = 0
        arrays.append(array.astype(dtype))
    return arrays


def predict(model, arrays):
    """Keras's outputs as a flat list."""
    import tensorflow as tf

    for layer in model.layers:
        if getattr(layer, "stateful", False):
            layer.reset_states()
    tensors = [tf.constant(array) for array in arrays]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = model(tensors if len(tensors) > 1 else tensors[0], training=False)
    return [np.asarray(output) for output in tf.nest.flatten(outputs)]


def run(result, arrays):
    names = [port.name for port in result.model.graph.input]
    return result.run(dict(zip(names, arrays, strict=True)))


def check(model, *options, files=FILES, sizes=((3, 5), (4, 8)), seed=0, fresh_weights=True):
    """Gives the model random weights and compares each kind of file. Returns the last result."""
    if fresh_weights:
        randomize(model, seed)
    inputs = [random_inputs(model, batch, length, seed) for batch, length in sizes]
    wanted = [predict(model, arrays) for arrays in inputs]
    with tempfile.TemporaryDirectory() as folder:
        for kind in files:
            result = convert(save(model, folder, kind), *options)
            for arrays, want in zip(inputs, wanted, strict=True):
                assert_close(run(result, arrays), want, kind)
    return result


def model_of(keras, build, *shapes, dtype="float32"):
    """A Functional model of `build(layers, *inputs)`. The shapes lack the batch axis."""
    inputs = [keras.Input(shape, dtype=dtype, name=f"x{i}") for i, shape in enumerate(shapes)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return keras.Model(inputs if len(inputs) > 1 else inputs[0], build(keras.layers, *inputs))
