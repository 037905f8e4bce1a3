"""The advice of the C target."""

import numpy as np

from c_writer.harness import calls_of
from followed_advice.harness import advice, of_x
from support import Graph, convert, evaluate, run
from support.c import CResult
from support.program import as_path
from tflite_writer.onnx_cases import Case

X = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)


def test_size_that_an_input_holds():
    model = Case(lambda g, x, n: [g.Tile(x, n)], ([3], [1]), dtypes=(np.float32, np.int64)).model()
    advice("if an input holds a size, give its value with --set", model, to="c")
    advice("or write an .onnx file instead", model, to="c")
    assert "out_y0  float[6]" in CResult(model, "--set", "x1=2").header_text
    assert convert(model).ops["Tile"] == 1


def test_size_that_a_float_makes_of_an_open_one():
    model = of_x(lambda g, x: g.Resize(x, None, [1.0, 1.0, 1.0, 1.5]), [1, 1, 3, "W"])
    advice("if it depends only on open sizes, fix those with --shape", model, to="c")
    CResult(model, "--shape", "x=1,1,3,4").check(([X], evaluate(model, {"x": X})))


def test_sizes_that_are_too_intricate():
    names = [f"n{i}" for i in range(12)]
    model = of_x(lambda g, x: g.Pad(x, [1] * 12 + [0] * 12), names)
    advice("fix the open sizes of the inputs with --shape", model, to="c")
    CResult(model, "--shape", "x=" + ",".join("1" * 12))


def test_state_that_doubles():
    g = Graph()
    x = g.input("x", ["T", 2])

    def step(t, going, seen):
        return [going, g.Concat(seen, g.Tanh(g.Gather(x, t) + seen), axis=0)]

    [seen] = g.loop(step, g.size(x, 0), None, [g.random(1, 2)])
    g.output("y", seen, ["all", 2])
    model = g.model()
    advice("with a fixed number of steps, from --shape, the loop may be unrolled", model, to="c")
    CResult(model, "--shape", "x=4,2").check(*calls_of(model, {"T": 4}))


def test_name_that_says_no_target(tmp_path):
    model = of_x(lambda g, x: -x, [3])
    advice("give --target c for code that needs no runtime", model, to="cc")
    assert (
        run(
            "convert", as_path(model, tmp_path), "-o", tmp_path / "m.cc", "--target", "c"
        ).returncode
        == 0
    )
    assert (tmp_path / "m.h").exists()


def test_too_many_weights():
    table = np.arange(17 << 20, dtype=np.int32)
    model = Case(lambda g, i: [g.Gather(table, i)], ([2],), dtypes=(np.int64,)).model()
    advice("write an .onnx or a .tflite file instead", model, to="c")
    assert convert(model).ops["Gather"] == 1
