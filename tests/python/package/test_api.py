"""`convert` and `inspect`, with the command line as their oracle."""

import io
import json
import os
import pickle
import re
import sys
import tempfile
import warnings

import numpy as np
import onnx
import pytest

import cellfuse
from package.harness import execute, in_python, program_result
from support import Graph, assert_same, random_feeds, run


def unfusable():
    """A recurrent layer with an activation that ONNX's RNN lacks."""
    helper = onnx.helper

    def floats(name, shape):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    weights = np.random.default_rng(0).standard_normal((3, 3), np.float32)
    nodes = [
        helper.make_node("MatMul", ["h", "w"], ["z"]),
        helper.make_node("Add", ["z", "step"], ["sum"]),
        helper.make_node("Softmax", ["sum"], ["next"]),
    ]
    inputs = [floats("h", [2, 3]), floats("step", [2, 3])]
    body = helper.make_graph(nodes, "body", inputs, [floats("next", [2, 3])])
    scan = helper.make_node("Scan", ["h0", "x"], ["y"], "odd", body=body, num_scan_inputs=1)
    inputs = [floats("h0", [2, 3]), floats("x", ["T", 2, 3])]
    constants = [onnx.numpy_helper.from_array(weights, "w")]
    graph = helper.make_graph([scan], "odd", inputs, [floats("y", [2, 3])], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def filled_buffer(path):
    buffer = io.BytesIO()
    buffer.write(path.read_bytes())
    return buffer


@pytest.mark.parametrize(
    "form",
    [
        str,
        lambda path: path,
        lambda path: path.read_bytes(),
        lambda path: bytearray(path.read_bytes()),
        lambda path: memoryview(path.read_bytes()),
        lambda path: io.BufferedReader(io.BytesIO(path.read_bytes())),
        filled_buffer,
        onnx.load,
    ],
)
def test_each_form_of_a_model_gives_the_same_bytes(tagger, form):
    result = cellfuse.convert(form(tagger))
    assert result.path is None
    assert result.data == bytes(result) == program_result(tagger)


def test_the_bytes_of_each_single_file_format(models):
    for name, path in models.items():
        if path.is_file():
            result = cellfuse.convert(path.read_bytes())
            assert (result.report.source_format, result.data) == (name, program_result(path))


def test_a_graphdef(models):
    import tensorflow as tf

    path = models["tensorflow-graphdef"]
    result = cellfuse.convert(tf.compat.v1.GraphDef.FromString(path.read_bytes()))
    assert result.data == program_result(path)
    assert str(result).startswith("model   <GraphDef> (tensorflow-graphdef)")


def test_the_result_computes_what_the_source_does(tagger):
    source, result = onnx.load(tagger), onnx.load_from_string(cellfuse.convert(tagger).data)
    assert_same(source, result, random_feeds(source, T=6, B=3))


def test_writes_a_file_and_says_what_the_command_line_does(tagger, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run("convert", tagger, "-o", "out.onnx", "--report", "cli.json")
    expected = (tmp_path / "out.onnx").read_bytes()
    run("convert", tagger, "-o", "out.onnx", "--report", "cli.html")
    os.remove("out.onnx")
    result = cellfuse.convert(tagger, "out.onnx", report=["r.json", tmp_path / "r.html"])
    monkeypatch.chdir("/")
    assert (result.path, result.data) == (tmp_path / "out.onnx", expected)
    assert f"{result}\n" == f"{result.report}\n" == done.stdout
    for suffix, text in (("json", result.report.to_json()), ("html", result.report.to_html())):
        assert (tmp_path / f"r.{suffix}").read_text() == text
        assert (tmp_path / f"cli.{suffix}").read_text() == text
    assert "<svg" in result._repr_html_() and "<html" not in result._repr_html_()


def test_the_report_as_objects(tagger):
    report = cellfuse.inspect(tagger)
    assert (report.source_format, report.format, report.opset) == ("onnx", "onnx", 17)
    assert report.inputs == (
        cellfuse.TensorInfo("features", "tensor", "f32", ("T", "B", 40), has_default=False),
    )
    assert [(x.name, x.kind, x.input_size, x.hidden_size) for x in report.layers] == [
        ("encoder", "LSTM", 40, 64),
        ("decoder", "GRU", 64, 32),
    ]
    assert report.all_fused and report.error is None
    assert report.to_dict()["result"]["path"] is None
    assert cellfuse.inspect(tagger, quantize="int8").quantized[0].kind == "LSTM"


def test_a_layer_that_is_not_fused(tmp_path):
    report = cellfuse.inspect(unfusable())
    assert not report.all_fused
    assert report.layers[0].refusal.code == "activation"
    with pytest.raises(cellfuse.ConversionError) as caught:
        cellfuse.convert(unfusable(), tmp_path / "out.onnx", require_fused=True)
    assert caught.value.code == "activation"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"opset": np.int64(14)}, "--opset 14"),
        ({"target": "tflite", "no_fuse": True}, "--target tflite --no-fuse"),
        ({"shapes": {"features": ("N", 2, 40)}}, "--shape features=N,2,40"),
        ({"shapes": {"features": [None, -1, 40]}}, "--shape features=?,?,40"),
        ({"stream": True}, "--stream"),
        ({"quantize": "int8"}, "--quantize int8"),
        ({"rename_inputs": "a", "rename_outputs": ["b"]}, "--rename-inputs a --rename-outputs b"),
        ({"target": "tflite", "quantize": "float16"}, "--target tflite --quantize float16"),
        (
            {"target": "tflite-micro", "unroll": True, "shapes": {"features": [3, 1, 40]}},
            "--target tflite-micro --unroll --shape features=3,1,40",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::cellfuse.ConversionWarning")
def test_options_do_what_their_flags_do(tagger, options, flags):
    expected = program_result(tagger, *flags.split(), name="result")
    assert cellfuse.convert(tagger, **options).data == expected != program_result(tagger)


def test_every_flag_has_an_option():
    flags = set(re.findall(r"--([a-z][\w-]+)", run("convert", "--help").stdout))
    spellings = {"shape": "shapes", "tag": "tags", "signature_def": "signature"}
    spellings |= {"set": "values", "time-axis": "time_axes"}
    # These name the model or the result, change nothing, or concern a terminal.
    others = {"saved-model", "graphdef", "input", "checkpoint", "keras", "tflite", "output"}
    others |= {"tfjs", "large_model", "help", "quiet", "color", "version"}
    options = {spellings.get(flag, flag.replace("-", "_")) for flag in flags - others}
    assert options == cellfuse.Options.__optional_keys__ - {"progress", "input_signature"}
    assert set(cellfuse._options._CHECKS) == cellfuse.Options.__optional_keys__
    assert all(name in cellfuse.convert.__doc__ for name in options)


def test_none_is_the_default_of_every_option(tagger):
    options = dict.fromkeys(cellfuse.Options.__optional_keys__)
    assert cellfuse.convert(tagger, **options).data == program_result(tagger)


def test_cutting_the_graph():
    g = Graph()
    g.output("y", g.Tanh(g.Relu(g.Abs(g.input("x", ["B", 3])))), ["B", 3])
    model = g.model()
    relu = model.graph.node[1]
    result = cellfuse.convert(model, inputs=relu.input, outputs=relu.output[0])
    assert [node.op_type for node in onnx.load_from_string(result.data).graph.node] == ["Relu"]


def test_progress_and_dumps(tagger, tmp_path, capsys):
    stages = []
    cellfuse.inspect(tagger, progress=lambda *x: stages.append(x), verbose=True, dump_ir=tmp_path)
    assert capsys.readouterr().err == run("inspect", tagger, "-v").stderr
    assert stages[0][0] == "read" and len(stages) == len(list(tmp_path.glob("*.cfir")))


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"shape": {}}, TypeError, "no option 'shape'; did you mean 'shapes'?"),
        ({"opset": "17"}, TypeError, "opset must be an int, not str"),
        ({"opset": True}, TypeError, "opset must be an int, not bool"),
        ({"strict": "no"}, TypeError, "strict must be True or False, not str"),
        ({"inputs": {"a", "b"}}, TypeError, "inputs must be a str or a list of str, not set"),
        ({"outputs": [1]}, TypeError, "each of outputs must be a str, not int"),
        ({"shapes": [1, 2]}, TypeError, "shapes must be a dict"),
        ({"shapes": {"x": "1,T"}}, TypeError, "shapes['x'] must be a list"),
        ({"shapes": {"x": [1.0]}}, TypeError, "a size in shapes['x'] must be an int"),
        ({"report": 1}, TypeError, "report must be a str or a path, not int"),
        ({"progress": True}, TypeError, "progress must be a function"),
        ({"output": b"out"}, TypeError, "output must be a str or a path, not bytes"),
        ({"output": "a\0b"}, cellfuse.UsageError, "output is not a valid path"),
        ({"shapes": {"x": ["40"]}}, cellfuse.UsageError, "give a number as an int"),
        ({"shapes": {"features": [-2]}}, cellfuse.UsageError, "a size cannot be -2"),
        ({"opset": 2**63}, cellfuse.UsageError, "opset cannot be"),
        ({"opset": 9}, ValueError, "[usage]"),
        ({"outputs": ["a", "a"]}, cellfuse.UsageError, "outputs lists 'a' twice"),
        ({"outputs": "\udcff"}, cellfuse.UsageError, "not valid Unicode"),
        ({"target": "coreml"}, cellfuse.UsageError, "'onnx', 'tflite', 'tflite-micro', 'openvino'"),
        ({"unroll": True}, cellfuse.UsageError, "concerns TFLite"),
        ({"input_signature": []}, cellfuse.UsageError, "concerns live Keras models"),
    ],
)
def test_wrong_options(tagger, options, kind, text):
    with pytest.raises(kind, match=re.escape(text)):
        cellfuse.convert(tagger, **options)


def test_what_is_no_model(tagger):
    cases = [(None, "not NoneType"), (onnx.load(tagger).graph, "pass the ModelProto")]
    with open(tagger) as text_file:
        for model, text in [*cases, (text_file, "binary mode"), (io.StringIO(), "binary mode")]:
            with pytest.raises(TypeError, match=text):
                cellfuse.inspect(model)


def test_an_error_has_the_text_of_the_command_line(tagger, tmp_path):
    for model, options, flags, code in [
        (tagger, {"outputs": "tagz"}, ["--outputs", "tagz"], "unknown-tensor"),
        (tmp_path / "absent", {}, [], "io"),
    ]:
        with pytest.raises(cellfuse.ConversionError) as caught:
            cellfuse.inspect(model, report=tmp_path / "report.json", **options)
        assert f"{caught.value}\n" == run("inspect", model, *flags).stderr
        assert caught.value.code == caught.value.report.error.code == code
        assert json.loads((tmp_path / "report.json").read_text())["error"]["code"] == code


def test_a_report_spares_the_model(tagger, tmp_path):
    before = tagger.read_bytes()
    for report in (tagger, tmp_path / "absent/report.json"):
        with pytest.raises(cellfuse.ConversionError):
            cellfuse.convert(tagger, tmp_path / "out.onnx", report=report)
    assert tagger.read_bytes() == before and not list(tmp_path.iterdir())


def test_warnings_point_at_the_caller(tagger):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = cellfuse.convert(tagger, target="tflite").report
    assert [warning.code for warning in report.warnings] == ["batch-assumed"]
    (warning,) = caught
    assert (warning.category, warning.filename) == (cellfuse.ConversionWarning, __file__)
    assert f"{warning.message}\n" == run("inspect", tagger, "--target", "tflite").stderr


def test_temporary_files_leave_no_trace(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = cellfuse.convert(tagger.read_bytes())
    with pytest.raises(cellfuse.ConversionError) as caught:
        cellfuse.convert(b"not a model")
    assert str(caught.value).startswith("<bytes>: error [unknown-format]")
    for report in (result.report, caught.value.report):
        assert str(tmp_path) not in report.to_json() + report.to_html() + str(report)
    assert not list(tmp_path.iterdir())


def test_paths_that_are_not_utf8(tagger, tmp_path):
    source, output = (tmp_path / os.fsdecode(name) for name in (b"in\xff", b"out\xfe.onnx"))
    source.write_bytes(tagger.read_bytes())
    assert cellfuse.convert(source, output).path == output
    assert output.read_bytes() == program_result(tagger)


def test_results_and_errors_can_cross_processes(tagger):
    result = cellfuse.convert(tagger)
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(cellfuse.UsageError) as caught:
        cellfuse.inspect(tagger, opset=9)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.code) == (cellfuse.UsageError, str(caught.value), "usage")


def test_the_module_runs_the_program(tagger):
    output = execute(sys.executable, "-m", "cellfuse", "inspect", tagger)
    assert output == run("inspect", tagger).stdout
    assert run("--version").stdout.split()[1] == cellfuse.__version__


def test_nothing_outside_the_standard_library_is_imported(tagger):
    script = """
        import sys
        before = set(sys.modules)
        import cellfuse
        cellfuse.convert(open(sys.argv[1], "rb"))._repr_html_()
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    assert set(in_python(script, tagger).split()) - sys.stdlib_module_names == {"cellfuse"}
