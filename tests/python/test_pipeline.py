"""What a user sees of the pipeline: the trace, the check and the limits of the search."""

import numpy as np
import onnx
import pytest

from support import Graph, assert_same, convert, expect_refusal, random_feeds, run


def unrolled_rnn(steps=4, heads=0):
    g = Graph()
    x = g.input("x", [steps, "B", 3])
    h = g.input("h", ["B", 4])
    w, r = g.value(g.random(3, 4)), g.value(g.random(4, 4))
    weights = [g.value(g.random(4, 2)) for _ in range(heads)]
    scores = []
    for step in range(steps):
        h = g.Tanh(g.Gather(x, step) @ w + h @ r)
        scores += [g.Relu(h @ head) for head in weights]
    g.output("y", g.Concat(h, *scores, axis=1), ["B", None])
    return g.model()


def patches(folder):
    lines = (folder / "trace.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("-")]


def test_the_trace_numbers_each_patch(tmp_path):
    convert(unrolled_rnn(), "--dump-ir", tmp_path)
    lines = patches(tmp_path)
    assert [int(line.split()[0]) for line in lines] == list(range(1, len(lines) + 1))
    assert sum("fuse-unrolled: fuse-steps at" in line for line in lines) == 1


def test_stopping_shows_the_graph_on_each_side_of_a_patch(tmp_path):
    g = Graph()
    x = g.Identity(g.input("x", ["T", "B", 3]))
    g.output("y", g.Transpose(g.Transpose(x, perm=[1, 0, 2]), perm=[1, 2, 0]), ["T", 3, "B"])
    convert(g.model(), "--dump-ir", tmp_path / "all")
    whole = patches(tmp_path / "all")
    graphs = []
    for count in range(1, len(whole) + 1):
        folder = tmp_path / str(count)
        expect_refusal(g.model(), "stopped", "--dump-ir", folder, "--stop-after", count)
        assert patches(folder) == whole[:count]
        graphs += [path.read_text() for path in folder.glob("*-stopped.cfir")]
    counts = [graph.count("= Transpose(") for graph in graphs]
    assert (len(counts), counts[0], counts[-1]) == (len(whole), 2, 1)


def test_stopping_needs_a_folder(tmp_path):
    onnx.save(unrolled_rnn(), tmp_path / "model.onnx")
    done = run("inspect", tmp_path / "model.onnx", "--stop-after", 1)
    assert done.returncode == 2
    assert "--dump-ir" in done.stderr


@pytest.mark.parametrize("options", [[], ["--stream"]])
def test_the_check_is_reported(options):
    result = convert(unrolled_rnn(), *options)
    assert result.report["check"]["error"] < 1e-6
    assert not result.report["check"]["limitation"]
    assert "check   the whole model against its source: error" in result.stdout


def test_the_check_says_that_it_leaves_quantisation_out():
    assert "quantised" in convert(unrolled_rnn(), "--quantize=int8").report["check"]["limitation"]


def test_the_check_says_why_it_could_not_run():
    g = Graph()
    g.output("y", g.RandomNormalLike(g.input("x", ["B", 3])), ["B", 3])
    result = convert(g.model())
    assert result.report["check"] == {"error": None, "limitation": "RandomNormalLike is random"}
    assert "could not be run: RandomNormalLike is random" in result.stdout


def test_many_heads_on_each_step_do_not_hide_the_cell():
    source = unrolled_rnn(heads=100)
    result = convert(source)
    assert (result.fused, result.reasons) == ({"RNN": 1}, [])
    assert_same(source, result.model, random_feeds(source, B=2))


def test_a_search_that_is_cut_off_says_so():
    assert convert(unrolled_rnn(heads=1100)).reasons == ["search-limit"]


@pytest.mark.parametrize("between", ["Einsum", "RMSNormalization", "LayerNormalization"])
def test_two_directions_merge_behind_what_treats_steps_alike(between):
    g = Graph(opset=23)
    x = g.input("x", ["T", "B", 3])
    weights = g.value(g.random(3, 3) if between == "Einsum" else g.random(3))
    attributes = {"equation": "tbi,io->tbo"} if between == "Einsum" else {}

    def layer(steps):
        steps = g.op(between, steps, weights, **attributes)
        return g.RNN(steps, g.random(1, 4, 3), g.random(1, 4, 4), hidden_size=4)

    g.output("y", g.Concat(layer(x), g.flip(layer(g.flip(x, 0)), 0), axis=1), ["T", 2, "B", 4])
    result = convert(g.model())
    assert (result.fused, result.bidirectional) == ({"RNN": 1}, 1)
    assert_same(g.model(), result.model, random_feeds(g.model(), T=5, B=2))


def test_a_fixed_size_still_decides_what_a_squeeze_drops():
    g = Graph()
    g.output("y", g.Softmax(g.Squeeze(g.input("x", [1, 5, 3])), axis=0), [5, 3])
    result = convert(g.model())
    assert result.report["outputs"][0]["shape"] == [5, 3]
    assert_same(g.model(), result.model, random_feeds(g.model()))


def test_no_message_shows_the_symbol_of_a_fixed_size():
    g = Graph()
    g.output("y", g.input("x", [2, 5]) @ g.random(4, 3), [2, 3])
    expect_refusal(g.model(), "malformed-model", mentions="f32[2,5]")


def test_a_state_too_wide_for_the_search_says_so():
    g = Graph()
    x, h = g.input("x", ["T", "B", 1]), g.input("h", ["B", 200000])
    w = g.random(200000, 1)
    g.output("y", g.scan(lambda h, x: [g.Tanh(x + h @ w + h)], [h], [x])[0], ["B", 200000])
    assert convert(g.model()).reasons == ["search-limit"]


def test_a_flag_that_is_spread_over_one_row_is_a_mask():
    g = Graph()
    x, flags = g.input("x", ["T", 1, 3]), g.input("mask", ["T", 1, 1], bool)
    w, r = g.random(3, 4), g.random(4, 4)

    def step(h, x, flag):
        return [g.Where(g.Expand(flag, [1, 4]), g.Tanh(x @ w + h @ r), h)]

    g.output("y", g.scan(step, [np.zeros((1, 4), np.float32)], [x, flags])[0], [1, 4])
    result = convert(g.model())
    assert result.fused == {"RNN": 1}
    assert_same(g.model(), result.model, random_feeds(g.model(), T=9))


def test_a_middle_step_that_reads_the_input_before_is_no_copy():
    g = Graph()
    x, h = g.input("x", [24, "B", 3]), g.input("h", ["B", 4])
    w, r = ([g.value(g.random(rows, 4)) for _ in range(3)] for rows in (3, 4))
    # The check's own inputs are far too small to show a mistake behind this scale.
    steps = [g.Gather(x * np.float32(1e-6), step) for step in range(24)]
    for step in range(24):
        z = g.Sigmoid(steps[step - (step == 12)] @ w[0] + h @ r[0])
        reset = g.Sigmoid(steps[step] @ w[1] + h @ r[1])
        h = z * h + g.Sub(np.float32(1), z) * g.Tanh(steps[step] @ w[2] + (reset * h) @ r[2])
        g.output(f"y{step}", h, ["B", 4])
    feeds = random_feeds(g.model(), B=2)
    assert_same(g.model(), convert(g.model()).model, feeds | {"x": feeds["x"] * np.float32(1e6)})


def test_the_check_lets_a_chaotic_cell_pass_that_reads_tokens(tmp_path):
    g = Graph()
    x = g.Gather(g.random(6, 8), g.input("tokens", [300, 1], np.int64))
    weights = g.random(1, 192, 8), g.random(1, 192, 64, scale=2)
    g.output("y", g.GRU(x, *weights, hidden_size=64), [300, 1, 1, 64])
    onnx.save(g.model(), tmp_path / "model.onnx")
    done = run("inspect", tmp_path / "model.onnx", "--target=tflite")
    assert done.returncode == 0, done.stderr
    assert "amplifies rounding errors" in done.stdout


def test_the_check_leaves_out_a_model_whose_tensors_are_huge():
    g = Graph()
    g.output("y", g.Relu(g.Tile(g.input("x", [1, 100, 64]), [1, 100, 100])), [1, 10000, 6400])
    assert convert(g.model()).report["check"]["error"] is None
