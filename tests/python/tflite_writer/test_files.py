"""The interface of a TFLite result, how it stores weights, and the options that choose it."""

import importlib

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from keras_reader.harness import model_of, predict, random_inputs, randomize, save
from support import Graph, assert_close, evaluate, run
from support.litert import convert_to_tflite, expect_tflite_refusal
from tflite_writer.layers import cases_of, onnx_layer


def test_names_and_signature():
    model = onnx_layer("LSTM", parts=["states"])
    result = convert_to_tflite(model)
    interpreter = result.interpreter()
    assert [port["name"] for port in interpreter.get_input_details()] == ["x", "h0", "c0"]
    assert [port["name"] for port in interpreter.get_output_details()] == ["y", "h", "c"]
    assert list(interpreter.get_input_details()[0]["shape_signature"]) == [-1, 2, 3]
    runner = interpreter.get_signature_runner("serving_default")
    for (x, h0, c0), wanted in cases_of(model):
        got = runner(x=x, h0=h0, c0=c0)
        assert_close([got[name] for name in "yhc"], wanted)
    assert result.report["result"] | {"path": None} == {
        "path": None,
        "format": "tflite",
        "opset": None,
        "external_data": None,
        "header": None,
    }


def test_tflite_source_keeps_its_signature():
    import tensorflow as tf

    module = tf.Module()
    specs = [tf.TensorSpec([2], name="b"), tf.TensorSpec([2], name="a")]
    module.f = tf.function(lambda b, a: {"z": b - a, "w": a * 3}, input_signature=specs)
    function = module.f.get_concrete_function()
    source = tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert()
    before, after = (
        tf.lite.Interpreter(model_content=source),
        convert_to_tflite(source).interpreter(),
    )
    assert after.get_signature_list() == before.get_signature_list()
    for details in ("get_input_details", "get_output_details"):
        names = [[port["name"] for port in getattr(i, details)()] for i in (before, after)]
        assert names[0] == names[1]
    got = after.get_signature_runner()(a=np.float32([1, 2]), b=np.float32([5, 9]))
    assert_close([got["z"], got["w"]], [np.float32([4, 7]), np.float32([3, 6])])


def test_tflite_source_keeps_all_its_signatures(tmp_path):
    import tensorflow as tf

    module, spec = tf.Module(), tf.TensorSpec([2], name="x")
    signatures = {
        "encode": tf.function(lambda x: {"code": x * 3}).get_concrete_function(spec),
        "decode": tf.function(lambda x: {"text": x + 1}).get_concrete_function(spec),
    }
    tf.saved_model.save(module, str(tmp_path), signatures)
    source = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    interpreter, x = convert_to_tflite(source).interpreter(), np.float32([1, 2])
    assert_close(interpreter.get_signature_runner("encode")(x=x)["code"], x * 3)
    assert_close(interpreter.get_signature_runner("decode")(x=x)["text"], x + 1)
    chosen = convert_to_tflite(source, "--signature", "decode").interpreter()
    assert list(chosen.get_signature_list()) == ["decode"]


def test_outputs_that_are_inputs_constants_or_each_other():
    g = Graph()
    x = g.input("x", ["T", 3])
    y = g.Tanh(x)
    for name, value in {"same": x, "first": y, "second": y}.items():
        g.output(name, value, ["T", 3])
    g.output("constant", g.value(g.random(4)), [4])
    result = convert_to_tflite(g.model())
    names = [port["name"] for port in result.interpreter().get_output_details()]
    assert names == ["same", "first", "second", "constant"]
    result.check(*cases_of(g.model()))


def test_input_with_a_default_is_a_constant_unless_it_is_named():
    g = Graph()
    g.output("y", g.input("x", [3]) * g.input("gain", [3]), [3])
    model = g.model()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "gain"))
    x = np.float32([4, 5, 6])
    frozen = convert_to_tflite(model)
    assert frozen.warnings == ["unsupported-feature"]
    frozen.check(([x], evaluate(model, {"x": x})))
    convert_to_tflite(model, "--shape", "gain=3").check(([x, x], [x * x]))


def test_bias_and_activation_are_fused_at_the_lowest_version():
    g = Graph()
    dense = g.Relu(g.input("x", ["T", 3]) @ g.random(3, 4) + g.random(4))
    g.output("y", g.clip(dense + dense, 0.0, 6.0), ["T", 4])
    result = convert_to_tflite(g.model())
    assert result.ops == {"FULLY_CONNECTED": 1, "ADD": 1}
    assert [code.version for code in result.model.operatorCodes] == [1, 1]
    result.check(*cases_of(g.model()))


def test_same_input_gives_the_same_bytes():
    model = onnx_layer("GRU", parts=["lengths"], direction="bidirectional")
    assert convert_to_tflite(model).content == convert_to_tflite(model).content


# The size that is left, and an error that rounding each weight to 11 or 8 bits stays under.
STORAGE = {"float16": (0.56, 3e-3), "int8": (0.36, 6e-2)}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(
    ("kind", "parts", "direction"),
    [
        ("LSTM", ("peepholes",), "forward"),
        ("LSTM", ("states",), "bidirectional"),
        ("LSTM", ("lengths", "learned states"), "reverse"),
        ("RNN", (), "bidirectional"),
        ("GRU", (), "forward"),
    ],
)
def test_quantized_layer(storage, kind, parts, direction):
    model = onnx_layer(kind, batch=3, units=96, width=64, parts=parts, direction=direction)
    plain, result = convert_to_tflite(model), convert_to_tflite(model, "--quantize", storage)
    share, error = STORAGE[storage]
    assert result.reasons == plain.reasons
    assert len(result.content) < share * len(plain.content)
    result.check(*cases_of(model, lengths=[5, 2]), atol=error)


@pytest.mark.parametrize("storage", STORAGE)
def test_quantized_table_and_convolution(storage, tmp_path):
    def build(L, tokens):
        x = L.Conv1D(24, 3, activation="tanh")(L.Embedding(500, 16)(tokens))
        return L.Dense(64)(x)

    model = randomize(model_of(importlib.import_module("keras"), build, (None,), dtype="int32"))
    result = convert_to_tflite(save(model, tmp_path, "keras"), "--quantize", storage)
    stored = [t for t in result.model.subgraphs[0].tensors if t.buffer and np.prod(t.shape) > 999]
    assert [t.type for t in stored] == [getattr(schema.TensorType, storage.upper())] * 3
    inputs = random_inputs(model, 2, 7)
    result.check((inputs, predict(model, inputs)), atol=STORAGE[storage][1])


def test_float16_source_stays_small_and_exact():
    source = convert_to_tflite(onnx_layer("LSTM", units=64, steps=4), "--quantize", "float16")
    result = convert_to_tflite(source.content)
    assert len(result.content) < 1.05 * len(source.content)


@pytest.mark.parametrize("heavy", ["first", "second"])
def test_float16_weights_of_any_signature_stay_small(heavy, tmp_path):
    import tensorflow as tf

    weights = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    spec = tf.TensorSpec([1, 128], name="x")
    signatures = {
        name: tf.function(
            lambda x, name=name: {"y": x @ weights if name == heavy else tf.tanh(x)}
        ).get_concrete_function(spec)
        for name in ("first", "second")
    }
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]
    assert len(convert_to_tflite(converter.convert()).content) < 0.6 * weights.nbytes


def test_what_no_builtin_says_is_refused_by_name():
    g = Graph()
    g.output("y", g.op("Det", g.input("x", [3, 3]), name="volume"), [])
    message = expect_tflite_refusal(g.model(), "unsupported-operator")
    assert "volume" in message
    assert "Det" in message


@pytest.mark.parametrize(
    "arguments",
    [
        ("a.tflite", "--opset", "17"),
        ("a.tflite", "--target", "onnx"),
        ("a.tflite", "--quantize", "int4"),
        ("a.onnx", "--target", "tflite"),
        ("a.onnx", "--unroll"),
    ],
)
def test_contradictory_options(arguments, tmp_path):
    onnx.save(onnx_layer("RNN"), tmp_path / "model")
    assert run("convert", "model", "-o", *arguments, cwd=tmp_path).returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_target_chooses_the_format_where_the_name_does_not(tmp_path):
    onnx.save(onnx_layer("GRU"), tmp_path / "model")
    assert (
        run("convert", "model", "-o", "a.bin", "--target", "tflite", cwd=tmp_path).returncode == 0
    )
    assert (tmp_path / "a.bin").read_bytes()[4:8] == b"TFL3"
    summary = run("inspect", "model", "--target", "tflite", cwd=tmp_path).stdout
    assert "TFLite has no GRU operator" in summary
    assert "would write TFLite" in summary
