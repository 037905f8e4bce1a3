"""The files that recording/record.py writes: fixtures/, or the folder $CNTK_RECORDINGS."""

import json
import math
import os
from pathlib import Path

import numpy as np

from support import assert_close, convert

FIXTURES = Path(__file__).parent / "fixtures"
ALL = sorted(Path(os.environ.get("CNTK_RECORDINGS", FIXTURES)).glob("*.npz"))


class Recording:
    """`model` is the file's bytes, and each of `runs` has inputs by name and outputs by uid."""

    def __init__(self, source):
        with np.load(FIXTURES / f"{source}.npz" if isinstance(source, str) else source) as file:
            self.arrays = dict(file)
        self.model = self.arrays["model"].tobytes()
        about = json.loads(self.arrays["about"].tobytes())
        self.expected = about["expected"]
        numbers = iter(self.arrays["numbers"])

        def take(ports):
            return {
                name: np.fromiter(numbers, dtype, math.prod(shape)).reshape(shape)
                for name, dtype, shape in ports
            }

        self.runs = [(take(run["inputs"]), take(run["outputs"])) for run in about["runs"]]

    def batch_options(self, size):
        """The --shape options that fix the batch size, and leave the steps open."""
        shapes = {port["name"]: port["shape"] for port in convert(self.model).report["inputs"]}
        options = []
        for name, shape in shapes.items():
            sizes = (size if own == "batch" else own or "free" for own in shape)
            options += ["--shape", f"{name}={','.join(map(str, sizes))}"]
        return options

    def check(self, run):
        """`run` takes the inputs, and must return what CNTK did."""
        for inputs, outputs in self.runs:
            for got, (uid, want) in zip(run(inputs), outputs.items(), strict=True):
                assert_close(got, want, uid)
