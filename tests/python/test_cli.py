"""The command line: statuses, messages, the summary and the report."""

import json
import os
import random
import resource
import select
import subprocess
import sys

import numpy as np
import onnx
import pytest

from support import Graph, assert_close, assert_same, convert, expect_refusal, random_feeds, run
from support.program import PROGRAM, ROOT


def small_model(name="x"):
    g = Graph()
    g.output("y", g.Tanh(g.input(name, ["B", 30]) @ g.random(30, 40)), ["B", 40])
    return g.model()


@pytest.fixture
def model(tmp_path):
    onnx.save(small_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("example") / "tagger.onnx"
    subprocess.run([sys.executable, ROOT / "examples/make_model.py", path], check=True)
    return path


def test_example_is_fused_and_explained(example):
    result = convert(example)
    source = onnx.load(example)
    assert_same(source, result.model, random_feeds(source, T=6, B=2))
    for line in [
        "input   features: f32[T,B,40]",
        "fused   encoder: LSTM 40 -> 64, forward",
        "fused   decoder: GRU 64 -> 32, forward",
        "2 of 2 recurrent layers fused",
    ]:
        assert line in result.stdout
    report = result.report
    assert (report["format_version"], report["error"], report["result"]["opset"]) == (1, None, 17)
    assert report["outputs"][0]["shape"] == ["T", "B", 10]
    assert [(layer["kind"], layer["hidden_size"]) for layer in report["layers"]] == [
        ("LSTM", 64),
        ("GRU", 32),
    ]
    assert all(layer["fused"] and layer["error"] < 1e-5 for layer in report["layers"])


def test_a_loop_that_stays_is_explained():
    g = Graph()
    states = [g.input("h", [2, 3])]
    step = lambda h, x: [g.Sin(h @ g.random(3, 3) + x)]  # noqa: E731
    g.output("y", g.scan(step, states, [g.input("x", ["T", 2, 3])], name="wave")[0], [2, 3])
    result = convert(g.model())
    assert f"not fused [{result.reasons[0]}]" in result.stdout
    assert "wave: note: this" in result.stdout
    assert "0 of 1 recurrent layer fused" in result.stdout


def test_inspect_writes_nothing(example):
    done = run("inspect", example.name, cwd=example.parent)
    assert done.returncode == 0
    assert "encoder: LSTM 40 -> 64" in done.stdout
    assert list(example.parent.iterdir()) == [example]


def test_same_input_gives_same_bytes(example, tmp_path):
    for name in "ab":
        assert run("convert", example, "-o", tmp_path / name).returncode == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_dump_ir_and_verbose(example, tmp_path):
    result = convert(example, "--dump-ir", tmp_path / "ir", "--verbose")
    dumps = sorted((tmp_path / "ir").glob("*.cfir"))
    assert "Scan" in dumps[0].read_text()
    assert "LSTM" in dumps[-1].read_text()
    assert result.stderr.count("stage ") == len(dumps)


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("", "command"),
        ("transmogrify", "transmogrify"),
        ("convert", "MODEL"),
        ("convert model.onnx", "-o"),
        ("convert model.onnx -o out.onnx --nope", "--nope"),
        ("convert model.onnx -o out.onnx --opset 12", "13"),
        ("convert model.onnx -o out.onnx --opset new", "--opset"),
        ("convert model.onnx -o out.onnx --shape x", "NAME=SIZES"),
        ("convert model.onnx -o out.onnx --shape x=1,,2", "1,,2"),
        ("convert model.onnx -o out.onnx --shape x=-5", "-5"),
        ("convert model.onnx -o out.onnx --outputs y,y", "twice"),
        ("convert model.onnx -o out.tflite --opset 17", "TFLite"),
        ("convert model.onnx -o out.onnx --report model.onnx", "overwrite"),
        ("convert model.onnx -o out.onnx --keras other.h5", "one model"),
        ("convert model.onnx -o out.onnx --rename-outputs x", "share"),
        ("convert model.onnx -o out.onnx --custom-ops Foo", "--inputs"),
        ("convert model.onnx -o out.onnx --continue_on_error", "leave it out"),
        ("ops nope", "tensorflow"),
        ("compare a b", "python -m cellfuse compare"),
    ],
)
def test_wrong_usage(model, arguments, mention):
    before = model.read_bytes()
    done = run(*arguments.split(), cwd=model.parent)
    assert done.returncode == 2
    assert mention in done.stderr
    assert (list(model.parent.iterdir()), model.read_bytes()) == ([model], before)


@pytest.mark.parametrize("arguments", ["--help", "convert --help", "--version"])
def test_help(arguments):
    done = run(*arguments.split())
    assert (done.returncode, "cellfuse" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html><html></html>", "HTML"),
        (b"Just some notes.\n", "not a model"),
    ],
)
def test_files_that_are_no_model(content, mention):
    expect_refusal(content, "unknown-format", mentions=mention)


def test_missing_model_and_empty_folder(tmp_path):
    expect_refusal(tmp_path / "absent.onnx", "io", mentions="absent.onnx")
    expect_refusal(tmp_path, "unknown-format", mentions="folder")


def test_model_that_is_cut_short():
    expect_refusal(small_model().SerializeToString()[:900], "malformed-model", mentions="cut short")


def test_damaged_model_never_crashes(random_seed, example, tmp_path):
    rng = random.Random(random_seed)
    source = onnx.load(example)
    for tensor in source.graph.initializer:  # So that the damage falls on the structure.
        if len(tensor.raw_data) > 100:
            onnx.external_data_helper.set_external_data(tensor, "weights")
    onnx.save(source, tmp_path / "model")
    content = bytearray((tmp_path / "model").read_bytes())
    content[rng.randrange(len(content))] = rng.choice([0, 1, 2, 3, 7, 49, 50, 127, 255])
    (tmp_path / "model").write_bytes(content)
    done = run("inspect", tmp_path / "model")
    assert done.returncode in (0, 1)
    assert "[internal]" not in done.stderr


def test_failure_keeps_the_old_output_and_is_reported(model, tmp_path):
    output, report = tmp_path / "out.onnx", tmp_path / "report.json"
    output.write_text("old")
    done = run("convert", model, "-o", output, "--outputs", "nope", "--report", report)
    assert (done.returncode, output.read_text()) == (1, "old")
    error = json.loads(report.read_text())["error"]
    assert (error["code"], error["node"]) == ("unknown-tensor", "nope")


def test_a_write_that_fails_leaves_nothing_behind(model, tmp_path):
    output = tmp_path / "out.onnx"
    output.write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = run("convert", model, "-o", output, preexec_fn=limit_file_size)
    assert (done.returncode, "[io]" in done.stderr) == (1, True)
    assert (output.read_text(), set(tmp_path.iterdir())) == ("old", {model, output})


def test_a_report_that_cannot_be_written_stops_the_conversion(model, tmp_path):
    expect_refusal(model, "io", "--report", tmp_path / "absent/report.json")


def test_conversion_in_place(model):
    assert run("convert", model, "-o", model).returncode == 0
    assert_same(small_model(), onnx.load(model), random_feeds(small_model(), B=2))


def test_names_stay_text():
    name = 'é\x1b[2J\n"\u202e'
    result = convert(small_model(name))
    assert 'é\\x1b[2J\\x0a"\\xe2\\x80\\xae' in result.stdout
    assert result.report["inputs"][0]["name"] == result.model.graph.input[0].name == name


@pytest.mark.parametrize("flag", ["--input", "--graphdef", "--saved-model", "--keras"])
def test_tf2onnx_command_line(flag, tmp_path):
    g = Graph()
    x = g.input("x:0", ["N", "H", "W", 3])
    g.output("y:0", x + np.float32([1, 2, 3]), ["N", "H", "W", 3])
    onnx.save(g.model(), tmp_path / "model")
    arguments = (
        f"convert {flag} model --output out.onnx --inputs x:0[-1,4,5,3] --outputs y:0 --opset 15 "
        "--rename-inputs image --rename-outputs shifted --inputs-as-nchw x:0 --outputs-as-nchw y:0 "
        "--large_model --dequantize"
    )
    assert run(*arguments.split(), cwd=tmp_path).returncode == 0
    result = convert(tmp_path / "out.onnx")
    assert [
        (p["name"], p["shape"][1:]) for p in result.report["inputs"] + result.report["outputs"]
    ] == [
        ("image", [3, 4, 5]),
        ("shifted", [3, 4, 5]),
    ]
    image = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)
    assert_close(result.run({"image": image}), [image + np.float32([1, 2, 3])[:, None, None]])


def test_interface_options_that_do_not_fit(model):
    expect_refusal(model, "unknown-tensor", "--rename-inputs", "a,b", mentions="2 names")
    expect_refusal(model, "unknown-tensor", "--inputs-as-nchw", "nope", mentions="nope")
    assert "4 axes" in convert(model, "--inputs-as-nchw", "x").stderr


def test_ops():
    assert {"LSTM", "Bidirectional"} <= set(run("ops", "keras").stdout.splitlines())
    assert "BlockLSTM" in run("ops").stdout.split()


def test_documented_operators_are_current():
    page = (ROOT / "docs/operators.md").read_text()
    assert page == run("ops", "--markdown").stdout, "run `make docs`"


def test_a_terminal_shows_progress(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    g = Graph()
    g.output("y", g.Tanh(g.input("x", [2])), [2])
    source, output = tmp_path / "model.onnx", tmp_path / "pipe"
    source.write_bytes(g.model().SerializeToString())
    os.mkfifo(output)  # Writing waits for a reader, so the conversion takes as long as we like.
    ours, theirs = os.openpty()
    with subprocess.Popen([PROGRAM, "convert", source, "-o", output], stderr=theirs) as process:
        shown = os.read(ours, 100) if select.select([ours], [], [], 60)[0] else b""
        assert output.read_bytes()
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    assert b"converting for 1 s" in shown
