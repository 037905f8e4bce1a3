"""The reported error is the one that the runtimes' kernels give."""

import pytest

from integer.harness import MICRO, checked, float_operators
from integer.models import RandomModel


@pytest.mark.default_seeds(24)
def test_random_model(random_seed):
    made = RandomModel(random_seed)
    bits, target = (8, 16)[random_seed % 2], ((), MICRO)[random_seed // 2 % 2]
    result = checked(made.model, made.samples, *target, bits=bits, most=0.1 if bits == 8 else 0.03)
    layers = result.report["integer"]["layers"]
    named = {name for layer in layers for name in layer["float_operators"]}
    assert float_operators(result) - {"WHILE"} == named
