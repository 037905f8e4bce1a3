"""The seeded generators of the other tests, to C. `make test-c` runs more seeds."""

import importlib

import numpy as np
import pytest

from c_writer.harness import call_of, calls_of, long
from cells.respelled import Respelled
from keras_reader.harness import predict, random_inputs, save
from keras_reader.test_random_models import RandomModel
from streaming.stacks import WIDTH, random_stack
from support import Graph, assert_close, evaluate
from support.c import CResult


@pytest.mark.default_seeds(4)
@pytest.mark.parametrize("varied", [False, True], ids=["usual", "varied"])
def test_every_spelling_fuses_and_agrees(random_seed, varied):
    case = Respelled(random_seed, varied=varied)
    result = CResult(case.model)
    assert result.fused == [case.cell.plainest_kind], case
    result.check(*(call_of(case.model, feeds) for feeds in case.feeds()))


def test_two_diagonal_steps_from_constant_zeros_fuse():
    """With a fixed batch, the first step's products are folded away."""
    g = Graph()
    xs, h = g.split(g.input("x", [2, 4]) @ g.random(4, 9), [1, 1], 0), np.zeros((1, 3), np.float32)
    u = [g.random(3) for _ in range(3)]
    for x in xs:
        z, r, n = g.split(x, [3] * 3, 1)
        z, r = g.Sigmoid(z + g.Mul(h, u[0])), g.Sigmoid(r + g.Mul(h, u[1]))
        h = g.Mul(h, z) - g.Neg((1.0 - z) * g.Tanh(n + g.Mul(h, r) * u[2]))
    g.output("h", h, [1, 3])
    assert CResult(g.model()).check(*calls_of(g.model())).fused == ["GRU"]


@pytest.mark.default_seeds(3)
def test_changed_mathematics_still_agrees(random_seed):
    case = Respelled(random_seed, twisted=True, varied=random_seed % 2 == 1)
    CResult(case.model).check(*(call_of(case.model, feeds) for feeds in case.feeds()))


@pytest.mark.default_seeds(2)
def test_random_keras_model(random_seed, tmp_path):
    keras = importlib.import_module("keras" if random_seed % 2 else "tf_keras")
    keras.backend.clear_session()
    case = RandomModel(keras, random_seed)
    inputs = [random_inputs(case.model, *sizes, random_seed) for sizes in ((1, 1), (2, 4), (5, 9))]
    result = CResult(save(case.model, tmp_path, "keras"))
    assert sorted(result.fused) == sorted(case.fused.elements())
    result.check(*((arrays, predict(case.model, arrays)) for arrays in inputs))


@long
@pytest.mark.default_seeds(4)
def test_random_stream(random_seed):
    result = CResult(random_stack(random_seed, 2, "T"), "--stream")
    layout = result.report["stream"]
    chunk, sequence = layout["chunk"], layout["outputs"][0]
    rate, delay = sequence["steps_per_chunk"], sequence["delay"]
    x = np.random.default_rng(0).standard_normal((2, WIDTH, 432), np.float32)
    wanted = evaluate(random_stack(random_seed, 2, "T", is_oracle=True), {"x": x})
    calls = []
    for part in np.split(x, [chunk, 4 * chunk], 2):
        steps = part.shape[2] // chunk * rate
        calls.append(([part], [np.empty((*wanted[0].shape[:2], steps), np.float32), *wanted[1:]]))
    got = np.concatenate([outputs[0] for _, outputs in result.run(calls)], 2)[..., delay:]
    count = min(got.shape[2], wanted[0].shape[2])
    assert count > wanted[0].shape[2] // 2
    assert_close(got[..., :count], wanted[0][..., :count])
