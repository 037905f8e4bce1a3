"""The two files, as a person and a compiler see them."""

import subprocess

import numpy as np
import pytest

import cellfuse
from c_writer.harness import calls_of
from support import Graph, run
from support.c import CResult, Machine
from support.program import as_path
from tensorflow_reader.harness import new_graph, new_session, v1
from tflite_writer.layers import onnx_layer

NAMES = [
    "int",
    "a*/ b /* c",
    "x\\\n#error\n",
    "??/",
    '"%41"',
    "é",
    "é́",
    "size_t",
    "m",
    "_" * 70,
    "t1",
]


def test_names_stay_text():
    g = Graph()
    for name in NAMES:
        x = g.input(name, [name, 4])
        g.output(f"{name}'", g.MatMul(x, g.random(4, 4), name=name), [name, 4])
    model = g.model()
    result = CResult(model, name='1 "odd" name')
    assert result.header.prefix == "n1_odd_name"
    assert [port.name for port in result.header.inputs] == NAMES
    result.path.with_suffix(".h").rename(result.folder / "plain.h")
    result.path = result.path.rename(result.folder / "plain.c")
    result.check(*calls_of(model, dict.fromkeys(NAMES, 2)))


def test_two_models_make_one_program_as_c_and_as_cpp():
    first = CResult(onnx_layer("GRU", steps=3), name="first")
    second = CResult(onnx_layer("LSTM", parts=["lengths"]), name="second")
    (first.folder / "main.c").write_text(
        f'#include "first.h"\n#include "first.h"\n#include "{second.folder}/second.h"\n'
        "int main(void) {\n"
        "  return first_memory_size() != FIRST_MEMORY_SIZE || !second_memory_size(9);\n}\n"
    )
    first.compile(Machine("c++ -std=c++11"), "-c", "-x", "c++", first.path)
    first.compile(Machine("cc -std=c99"), "-c", second.path)
    first.compile(
        Machine("c++"), "-x", "c++", "main.c", "-x", "none", "first.o", "second.o", "-o", "both"
    )
    subprocess.run([first.folder / "both"], check=True)

    listing = subprocess.run(["nm", "second.o"], cwd=first.folder, capture_output=True, text=True)
    symbols = [line.split()[-2:] for line in listing.stdout.splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= {
        "memcpy",
        "memset",
        "sqrtf",
        "__stack_chk_fail",
    }
    assert all(name.startswith("second_") for kind, name in symbols if kind == "T")
    # The cell's constant points to its weights, so the loader fills it in.
    assert all(name.startswith("cell") for kind, name in symbols if kind in "bBdDC")


def test_a_layer_is_a_function_and_only_its_kernels_are_there():
    g = Graph()
    g.output("y", g.Relu(g.MatMul(g.input("x", [8, 4]), g.random(4, 20), name="head/fc")), [8, 20])
    text = CResult(g.model()).text
    assert "/* head/fc */\nCF_OUTLINE void layer_head_fc(" in text
    assert text.count("CF_OUTLINE void layer_") == 1
    assert not any(
        name in text for name in ("cf_tanh", "cf_lstm", "cf_index", "cf_set_mode", "cf_pack")
    )


def test_the_report_names_both_files():
    result = CResult(onnx_layer("RNN"))
    header = str(result.path.with_suffix(".h"))
    assert (result.report["result"]["format"], result.report["result"]["header"]) == ("c", header)
    assert f"(C, with {header}): 1 of 1 recurrent layer fused" in result.stdout
    assert result.report["check"]["error"] < 1e-5
    assert result.text == CResult(onnx_layer("RNN")).text


@pytest.mark.parametrize(
    ("name", "options", "says"),
    [
        ("m.cc", [], "--target c"),
        ("m.onnx", ["--target=c"], "ends in .c"),
        ("m.c", ["--target=onnx"], "contradicts"),
        ("m.c", ["--target=tflite"], "contradicts"),
        ("m.c", ["--quantize=int8"], "--quantize"),
        ("m.c", ["--opset=17"], "--opset"),
        ("m.c", ["--unroll"], "--unroll"),
    ],
)
def test_usage_errors(name, options, says, tmp_path):
    done = run("convert", as_path(onnx_layer("RNN"), tmp_path), "-o", tmp_path / name, *options)
    assert (done.returncode, says in done.stderr) == (2, True), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_python_converts_and_compares(stream, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")
    model = onnx_layer("GRU", batch="B")
    result = cellfuse.convert(model, tmp_path / "gru.c", target="c", stream=stream)
    assert result.report.format == "c"
    comparison = cellfuse.compare(model, result, rounds=1)
    assert comparison, comparison
    result.path.write_text(result.path.read_text().replace("{cf_tanh_row,", "{cf_sigmoid_row,"))
    assert not cellfuse.compare(model, result, rounds=0)


def test_python_needs_a_path_for_c():
    with pytest.raises(cellfuse.UsageError, match="two files"):
        cellfuse.convert(onnx_layer("RNN"), target="c")


def test_a_signature_has_its_inputs_in_the_order_of_the_graph(tmp_path):
    with new_graph(), new_session() as session:
        x, gain = (v1.placeholder("float32", [2]) for _ in range(2))
        v1.saved_model.simple_save(
            session, str(tmp_path / "m"), {"x": x, "gain": gain}, {"y": x - gain}
        )
    result = CResult(tmp_path / "m")
    assert [port["name"] for port in result.report["inputs"]] == ["x", "gain"]
    result.check(([np.float32([5, 7]), np.float32([1, 2])], [np.float32([4, 5])]))
