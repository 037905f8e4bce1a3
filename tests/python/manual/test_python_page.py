"""What docs/python.md and docs/compare.md promise for models in memory."""

import importlib
import io
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import onnx
import pytest

import cellfuse
from support import assert_close, session

both_generations = pytest.mark.parametrize("package", ["keras", "tf_keras"])


def sequences(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_agrees(result, model, x):
    [port] = result.report.inputs
    [got] = session(onnx.load_from_string(result.data)).run(None, {port.name: x})
    assert_close(got, np.asarray(model(x)), "output")


def subclassed(package):
    generation = importlib.import_module(package)

    class Encoder(generation.Model):
        def __init__(self):
            super().__init__()
            self.lstm = generation.layers.LSTM(4)

        def call(self, x):
            return self.lstm(x)

    model = Encoder()
    model(sequences(2, 5, 3))
    return model


@pytest.mark.parametrize("is_traced", [False, True], ids=["saved", "traced"])
def test_time_distributed_keeps_an_open_length(is_traced):
    L = keras.layers
    first = L.Lambda(lambda x: x * x) if is_traced else L.Identity()
    frames = L.TimeDistributed(keras.Sequential([L.Conv1D(2, 2), L.Flatten()]))
    layers = [first, frames, L.LSTM(4, return_sequences=True), L.TimeDistributed(L.Dense(2))]
    model = keras.Sequential([keras.Input((None, 5, 3)), *layers])
    result = cellfuse.convert(model, require_fused=True)
    assert "call" not in vars(frames)
    assert_agrees(result, model, sequences(2, 7, 5, 3))
    assert cellfuse.compare(model, result, lengths=[4], rounds=0)


@both_generations
@pytest.mark.filterwarnings("error::cellfuse.ConversionWarning")
def test_shapes_open_the_length_of_a_subclassed_model(package):
    model = subclassed(package)
    [port] = cellfuse.inspect(model).inputs
    result = cellfuse.convert(model, shapes={port.name: ["B", "T", 3]})
    assert_agrees(result, model, sequences(3, 8, 3))


@both_generations
def test_threads_that_trace_leave_standard_output_alone(package, capsys):
    model, before = subclassed(package), sys.stdout
    with ThreadPoolExecutor(3) as pool:
        assert all(result.report.all_fused for result in pool.map(cellfuse.convert, [model] * 3))
    assert sys.stdout is before and not capsys.readouterr().out


def test_compare_takes_a_buffer_that_was_just_filled():
    buffer = io.BytesIO()
    buffer.write(cellfuse.convert(subclassed("keras")).data)
    assert cellfuse.compare(buffer, cellfuse.convert(buffer), rounds=0)
