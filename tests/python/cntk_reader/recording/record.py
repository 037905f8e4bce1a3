"""Saves models with CNTK 2.7, together with inputs and what CNTK computes from them.

    record.py FOLDER [NAME...]      the models of models.py and special.py
    record.py FOLDER --random N     N random models

It needs Python 3.6; docs/internals/readers.md says how to set that up.
Each model becomes one .npz file.
"""

import argparse
import json
import re
import tempfile
import zlib
from multiprocessing import Process
from pathlib import Path

import cntk as C
import numpy as np
import special
from models import MODELS
from random_models import random_model
from scipy.sparse import csr_matrix

# Of each run: the steps on the first sequence axis, the batch, and any free size.
SIZES = (5, 3, 2), (4, 1, 3)


def randomize(function, rng):
    """Biases start at zero and stabilisers at one, which would hide a mix-up."""
    for parameter in function.parameters:
        parameter.value = np.asarray(rng.uniform(-0.9, 0.9, parameter.shape), parameter.dtype)
    for constant in function.constants:
        if constant.name in ("aggregate_mean", "aggregate_variance"):
            constant.value = rng.uniform(0.5, 1.5, constant.shape).astype(constant.dtype)


def random_input(variable, rng, sizes):
    """Batch first. A name such as ids7 asks for -1 to 6, and lengths5 for 1 to 5."""
    time, batch, free = sizes
    shape = [free if size < 0 else size for size in variable.shape]
    if len(variable.dynamic_axes) == 2:
        shape.insert(0, time if variable.dynamic_axes[1] == C.Axis.default_dynamic_axis() else 3)
    shape.insert(0, batch)
    whole = re.search(r"(ids|lengths)(\d+)$", variable.name)
    if not whole:
        return rng.standard_normal(shape).astype(variable.dtype)
    values = rng.randint(-1 if whole[1] == "ids" else 1, int(whole[2]), shape)
    if whole[1] == "lengths":
        values[-1] = int(whole[2])  # CNTK insists that some row is full.
    return values.astype(variable.dtype)


def time_first(data, variable):
    """Sequences are padded with zeros."""
    if len(variable.dynamic_axes) < 2:
        return np.asarray(data)
    padded = np.zeros((max(map(len, data)), len(data), *data[0].shape[1:]), variable.dtype)
    for row, sequence in enumerate(data):
        padded[: len(sequence), row] = sequence
    return padded


def record(path, function, expected, save=None):
    rng = np.random.RandomState(zlib.crc32(path.stem.encode()))
    function = C.combine(function) if isinstance(function, list) else function
    if not save:
        randomize(function, rng)
    with tempfile.NamedTemporaryFile() as file:
        (save or function.save)(file.name)
        arrays = {"model": np.frombuffer(Path(file.name).read_bytes(), np.uint8)}
        if Path(file.name + ".ckp").exists():
            arrays["trainer_state"] = np.frombuffer(Path(file.name + ".ckp").read_bytes(), np.uint8)
            Path(file.name + ".ckp").unlink()
    runs, numbers = [], []

    def keep(array):
        numbers.append(np.ravel(array).astype(np.float64))
        return array.dtype.name, array.shape

    for sizes in SIZES:
        feeds = {variable: random_input(variable, rng, sizes) for variable in function.arguments}
        given = {v: [*map(csr_matrix, x)] if v.is_sparse else x for v, x in feeds.items()}
        results = function.forward(given, function.outputs)[1]
        inputs = [(v.name or v.uid, *keep(time_first(data, v))) for v, data in feeds.items()]
        outputs = [(v.uid, *keep(time_first(results[v], v))) for v in function.outputs]
        runs.append({"inputs": inputs, "outputs": outputs})
    about = json.dumps({"expected": expected, "runs": runs}).encode()
    numbers = np.concatenate(numbers).astype(np.float32)
    np.savez_compressed(str(path), about=np.frombuffer(about, np.uint8), numbers=numbers, **arrays)


def record_random(folder, seed):
    record(folder / f"random_{seed}.npz", *random_model(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--random", type=int, default=0)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for seed in range(arguments.random):
        # CNTK itself fails on some of them, and not always with an exception.
        process = Process(target=record_random, args=(arguments.folder, seed))
        process.start()
        process.join()
    for name in [] if arguments.random else arguments.names or [*MODELS, *special.MODELS]:
        path = arguments.folder / f"{name}.npz"
        if name in MODELS:
            make, expected = MODELS[name]
            record(path, make(), expected)
        else:
            record(path, *special.MODELS[name]())


if __name__ == "__main__":
    main()
