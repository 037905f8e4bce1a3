"""Which axis is time, how long a call is, and what a stream says of itself."""

import json
import warnings

import numpy as np
import pytest

import cellfuse
from streaming.harness import Stream, check_all_targets, check_calls, check_chunks
from support import Graph, assert_close, convert, evaluate, expect_refusal, random_feeds
from support.litert import convert_to_tflite


def gru(g, steps, width=3):
    return g.squeeze(g.GRU(steps, g.random(1, 9, width), g.random(1, 9, 3), hidden_size=3), 1)


def dual_path(steps):
    """[bins, steps, 3]: a forward GRU along each of its first two axes."""
    g = Graph()
    across = gru(g, g.input("x", [5, steps, 3]))
    g.output("y", gru(g, g.Transpose(across, perm=[1, 0, 2])), [steps, 5, 3])
    return g.model()


def spotter(steps, *, only_last=False):
    """A chunk is two frames, and an output needs the frame that follows them."""
    g = Graph()
    fewer = g.Conv(g.input("x", [1, 2, steps]), g.random(3, 2, 3), strides=[2], name="window")
    y = gru(g, g.Transpose(fewer, perm=[2, 0, 1]))
    g.output("y", g.Gather(y, -1) if only_last else y, [None] * (3 - only_last))
    return g.model()


def test_time_is_the_open_axis_whatever_shape_says():
    model = dual_path("T")
    _, lite, _ = check_all_targets(model, random_feeds(model, T=8)["x"], chunk=1, delay=0)
    assert "WHILE" not in lite.ops and "is unrolled" in lite.stdout


@pytest.mark.parametrize("axis", [0, 1])
def test_two_fixed_axes_that_would_do(axis):
    model = dual_path(8)
    advice = f"--time-axis x={axis}"
    expect_refusal(model, "ambiguous-interface", "--stream", mentions=advice)
    result = convert(model, "--stream", *advice.split())
    assert result.report["stream"]["inputs"] == [{"name": "x", "axis": axis}]
    feeds = random_feeds(model)
    check_calls(result, feeds["x"], evaluate(model, feeds)[0], 1)


def test_a_time_axis_that_the_model_lacks():
    expect_refusal(dual_path(8), "unknown-tensor", "--stream", "--time-axis", "z=1", mentions="z")
    expect_refusal(dual_path(8), "unknown-tensor", "--stream", "--time-axis", "x=3", mentions="3")
    with pytest.raises(cellfuse.UsageError, match="needs"):
        cellfuse.convert(dual_path(8), time_axes={"x": 1})


def test_a_length_that_the_exporter_built_in():
    g = Graph()
    y = gru(g, g.input("x", ["T", 1, 3]))
    g.output("y", g.Reshape(y, [24, 3]) * g.Expand(g.random(3), [24, 3]), [24, 3])
    check_all_targets(g.model(), random_feeds(g.model(), T=24)["x"], chunk=1, delay=0)


def test_a_length_that_is_built_into_a_concat():
    g = Graph()
    speaker = g.Expand(g.random(3), [24, 1, 3])
    g.output("y", gru(g, g.Concat(g.input("x", [24, 1, 3]), speaker, axis=2), 6), [24, 1, 3])
    check_all_targets(g.model(), random_feeds(g.model())["x"], chunk=1, delay=0)


def test_a_stride_does_not_make_frequency_time():
    g = Graph()
    y = g.Conv(g.input("x", [1, 1, 24, 8]), g.random(2, 1, 3, 3), strides=[1, 2], pads=[1] * 4)
    g.output("y", y, [1, 2, 24, 4])
    expect_refusal(g.model(), "ambiguous-interface", "--stream")


def test_a_resize_does_not_make_the_batch_time():
    g = Graph()
    x = g.input("x", ["B", 2, "T"])
    fewer = g.Conv(x, g.random(2, 2, 2), strides=[2])
    more = g.Resize(
        fewer,
        None,
        None,
        g.Shape(x),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    g.output("y", g.Conv(more, g.random(2, 2, 3), pads=[1, 1]), ["B", 2, "T"])
    check_all_targets(g.model(), random_feeds(g.model(), B=1, T=12)["x"], chunk=2, delay=1)


def test_a_sequence_that_is_not_named_is_given_whole():
    g = Graph()
    x, enrolment = g.input("x", ["T", 1, 3]), g.input("enrolment", ["U", 1, 3])
    g.output("y", gru(g, x * g.Gather(gru(g, enrolment), -1)), ["T", 1, 3])
    result = convert(g.model(), "--stream", "--time-axis", "x=0")
    feeds = random_feeds(g.model(), T=8, U=5)
    arrays, wanted = list(feeds.values()), evaluate(g.model(), feeds)
    check_chunks(result, arrays, wanted, batch=1, axes_in=[0, None], axes_out=[0])


@pytest.mark.parametrize(
    ("batch", "order", "merged"),
    [
        (1, [0, 2, 1], [1, 1]),
        (2, [0, 2, 1], [2, 1]),
        ("B", [0, 2, 1], ["B", 1]),
        ("B", [2, 0, 1], [1, "B"]),
    ],
)
def test_an_output_with_rows_on_its_axis_of_time(batch, order, merged, tmp_path):
    g = Graph()
    y = g.Conv(g.input("x", [batch, 2, "T"]), g.random(3, 2, 3), pads=[1, 1])
    g.output("y", g.Reshape(g.Transpose(y, perm=order), [-1, 3]), [None, 3])
    (tmp_path / "source.onnx").write_bytes(g.model().SerializeToString())
    paths = tmp_path / "source.onnx", tmp_path / "stream.onnx"
    with warnings.catch_warnings(action="ignore"):
        report = cellfuse.convert(*paths, stream=True).report
    (output,) = report.stream.outputs
    assert [output.outer, output.inner, output.delay] == [*merged, 1]
    assert [each.code for each in report.warnings] == ["ambiguous-interface"] * (batch != 1)
    assert cellfuse.compare(*paths).ok


def test_an_open_batch_is_not_time_because_of_a_running_sum():
    g = Graph()
    g.output("y", g.CumSum(gru(g, g.input("x", [4, "B", 3])), 1), [4, "B", 3])
    expect_refusal(g.model(), "ambiguous-interface", "--stream", mentions="--time-axis x=0")


@pytest.mark.parametrize("picks", [[[0], [-1]], [[1, 2]]], ids=["both_ends", "most_steps"])
def test_a_short_export_that_picks_its_steps(picks):
    g = Graph()
    steps = len(picks[0]) + 1
    y = gru(g, g.input("x", [steps, 1, 3]))
    parts = [g.Sin(g.Gather(y, one)) * float(at + 2) for at, one in enumerate(picks)]
    g.output("y", g.Concat(*parts[::-1], axis=0) + g.Gather(y, [-1]), [2, 1, 3])
    if len(picks) == 1:
        g.output("z", g.Gather(y, [2, 0]), [2, 1, 3])
    expect_refusal(g.model(), "looks-ahead", "--stream")


def test_layers_of_unequal_widths_that_give_their_previous_states():
    g = Graph()
    y = g.input("x", ["T", 1, 3])
    for width, units in [(3, 2), (2, 5)]:
        weights = g.random(1, units, width), g.random(1, units, units)
        y = g.squeeze(g.RNN(y, *weights, hidden_size=units), 1)
        y = g.slice(g.Concat(g.random(1, 1, units), y, axis=0), 0, -1, 0)
    g.output("y", y, ["T", 1, 5])
    check_all_targets(g.model(), random_feeds(g.model(), T=8)["x"], chunk=1, delay=0)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_move_between_time_and_the_channels(mode):
    g = Graph()
    fewer = g.SpaceToDepth(g.input("x", [1, 1, "T", 4]), blocksize=2)
    mixed = g.Conv(fewer, g.random(8, 4, 3, 1), pads=[1, 0, 1, 0])
    g.output("y", g.DepthToSpace(mixed, blocksize=2, mode=mode), [1, 2, "T", 4])
    check_all_targets(g.model(), random_feeds(g.model(), T=24)["x"], chunk=2, delay=2)


def test_segments_of_a_dual_path_with_an_open_batch():
    g = Graph()
    x = g.input("x", ["B", "T", 3])
    rows = g.slice(g.Shape(x), 0, 1, 0)

    def shaped(value, *sizes):
        return g.Reshape(value, g.Concat(rows, list(sizes), axis=0))

    segments = g.Transpose(g.Reshape(x, [-1, 4, 3]), perm=[1, 0, 2])
    weights = g.random(1, 9, 3), g.random(1, 9, 3)
    within = g.squeeze(g.GRU(segments, *weights, hidden_size=3, direction="reverse"), 1)
    within = shaped(g.Transpose(within, perm=[1, 0, 2]), -1, 4, 3)
    across = g.Reshape(g.Transpose(within, perm=[1, 0, 2, 3]), [0, -1, 3])
    y = g.Reshape(gru(g, across), g.Concat([-1], rows, [12], axis=0))
    g.output("y", shaped(g.Transpose(y, perm=[1, 0, 2]), -1, 3), ["B", "T", 3])
    feeds = random_feeds(g.model(), B=3, T=24)
    stream = Stream(convert(g.model(), "--stream"), 3)
    calls = [stream(part)[0] for part in np.split(feeds["x"], [4, 16], 1)]
    assert_close([np.concatenate(calls, 1)], evaluate(g.model(), feeds))
    check_all_targets(g.model(), feeds["x"][:1], chunk=4, delay=0)


def test_a_count_of_elements_does_not_overflow_in_micro():
    g = Graph()
    x = g.input("x", ["T", 1])
    counts = g.Cast(g.Range(512, g.size(x, 0) * 512 + 512, 512), to=1)
    g.output("y", g.CumSum(x, 0) + g.unsqueeze(counts, 1), ["T", 1])
    options = ["--stream", "--target", "tflite-micro", "--shape", "x=1,1"]
    stream = Stream(convert_to_tflite(g.model(), *options), 1)
    (counter,) = (state for state in stream.state.values() if state.dtype == np.int32)
    counter[...] = 2**23 - 1
    assert stream(np.zeros((1, 1), np.float32))[0].item() == 2**32


def test_a_loop_that_always_takes_its_first_step():
    g = Graph()
    x = g.input("x", ["T", 1, 3])
    w, r = g.random(3, 3), g.random(3, 3)

    def step(i, _, h):
        return [g.Less(i + 1, g.size(x, 0)), *[g.Tanh(g.Gather(x, i) @ w + h @ r)] * 2]

    g.output("y", g.loop(step, None, True, [np.zeros((1, 3), np.float32)])[1], [None, 1, 3])
    check_all_targets(g.model(), random_feeds(g.model(), T=8)["x"], chunk=1, delay=0)


def test_a_call_takes_whole_chunks():
    options = ["--stream", "--shape", "x=1,2,3"]
    expect_refusal(spotter("T"), "unsupported-feature", *options, mentions="a multiple of 2")
    with pytest.raises(Exception, match="out of data bounds"):
        Stream(convert(spotter("T"), "--stream"), 1)(np.zeros((1, 2, 3), np.float32))


def test_a_fixed_source_that_ends_within_a_chunk():
    model = spotter(21, only_last=True)
    result = convert(model, "--stream")
    assert result.report["stream"]["unused_steps"] == 1
    assert "the input so far but its last 1 step" in result.stdout
    feeds = random_feeds(model)
    longer = np.pad(feeds["x"], [(0, 0), (0, 0), (0, 1)], constant_values=9)
    check_calls(result, longer, evaluate(model, feeds)[0], 2)
    assert cellfuse.compare(model, result.model)


def test_every_account_of_a_stream_agrees():
    result = cellfuse.convert(spotter("T"), stream=True, time_axes={"x": -1})
    report, stream = result.report, result.report.to_dict()["stream"]
    assert report.stream == cellfuse.StreamInfo(
        2, 0, (cellfuse.StreamInput("x", 2),), (cellfuse.StreamOutput("y", 0, 1, 1),)
    )
    for text in (str(report), report.to_html()):
        assert "time is axis 2 of x; a chunk is 2 steps" in text
        assert "1 step for each chunk on axis 0, with a delay of 1 step" in text
    in_onnx, lite = convert(spotter("T"), "--stream"), convert_to_tflite(spotter("T"), "--stream")
    (entry,) = lite.model.metadata
    assert entry.name == b"cellfuse.stream.layout"
    entries = {each.key: each.value for each in in_onnx.model.metadata_props}
    texts = entries["cellfuse.stream.layout"], bytes(lite.model.buffers[entry.buffer].data)
    for own, text in zip((in_onnx, lite), texts, strict=True):
        assert json.loads(text) == stream | {"states": own.report["states"]}
    assert [state["shape"] for state in lite.report["states"]] == [[1, 2, 2], [1, 3], [1]]


@pytest.mark.parametrize("only_last", [False, True])
@pytest.mark.parametrize("runtime", ["onnxruntime", "litert", "tflite-micro"])
def test_compare_allows_for_the_delay(runtime, only_last):
    model = spotter("T", only_last=only_last)
    options = {"onnxruntime": {}, "litert": {"target": "tflite"}}.get(
        runtime, {"target": runtime, "shapes": {"x": [1, 2, 2]}}
    )
    result = cellfuse.convert(model, stream=True, **options)
    comparison = cellfuse.compare(model, result, runtime=runtime)
    assert comparison.ok
    assert all(run.chunk_seconds for run in comparison.runs)
    assert " a chunk" in str(comparison)


@pytest.mark.parametrize("stated", [0, 2])
def test_compare_finds_a_wrong_delay(stated):
    result = convert(spotter("T"), "--stream").model
    entry = next(each for each in result.metadata_props if each.key == "cellfuse.stream.layout")
    entry.value = entry.value.replace('"delay":1', f'"delay":{stated}')
    assert not cellfuse.compare(spotter("T"), result)


def test_a_frame_of_a_convolutional_network_is_lean():
    g = Graph()

    def normalized(x):
        return g.Elu(g.BatchNormalization(x, g.random(3), g.random(3), g.random(3), [1.0, 2, 3]))

    x = g.input("x", [1, 1, "T", 7])
    for inputs in (1, 3):
        x = normalized(g.Conv(x, g.random(3, inputs, 2, 3), pads=[1, 1, 0, 1]))
    weights = gru(g, g.Transpose(g.reduce("ReduceMean", x, 3), perm=[2, 0, 1]))
    x = x * g.unsqueeze(g.Transpose(weights, perm=[1, 2, 0]), 3)
    x = normalized(g.slice(g.ConvTranspose(x, g.random(3, 3, 2, 3), strides=[1, 2]), 0, -1, 2))
    g.output("y", g.reduce("ReduceSum", x, 1), [1, "T", 15])
    model = g.model()
    in_onnx, *lites = check_all_targets(model, random_feeds(model, T=8)["x"], chunk=1, delay=0)
    assert not {"BatchNormalization", "Slice", "Where", "Pad"} & in_onnx.ops.keys()
    assert in_onnx.report["states"][2]["shape"] == [1, 1, 3]
    assert in_onnx.fused == {"GRU": 1}
    for lite in lites:
        assert not {"WHILE", "TRANSPOSE", "STRIDED_SLICE"} & lite.ops.keys()
        assert "is one step in plain operators" in lite.stdout + lite.stderr


def test_the_segments_of_an_input_without_time_may_span_its_rows():
    g = Graph()
    y = gru(g, g.input("x", ["T", 1, 3]))
    segments = g.Reshape(g.input("voice", ["N", "S", 3]), [-1, 4, 3])
    g.output("y", y + g.reduce("ReduceMax", g.reduce("ReduceSum", segments, 1), 0), ["T", 1, 3])
    feeds = random_feeds(g.model(), T=6, N=2, S=6)
    result = convert(g.model(), "--stream", "--time-axis", "x=0")
    wanted = evaluate(g.model(), feeds)
    check_chunks(result, list(feeds.values()), wanted, batch=1, axes_in=[0, None], axes_out=[0])
