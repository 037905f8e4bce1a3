"""The advice of the targets."""

import re

import numpy as np
import onnx
from onnxruntime.quantization import quantize_dynamic

from cells.plain import SEQUENCE, fused
from followed_advice.harness import advice, of_open_rank, of_x
from manual.test_reasons import cell_clip
from state.harness import LiteCaller, play, random_calls
from support import Graph, assert_close, convert
from support.litert import convert_to_tflite
from support.program import ROOT
from tflite_reader.harness import floats
from tflite_writer.layers import cases_of, layer_with_outliers, onnx_layer

X = floats(2, 3)
MICRO = ("--target", "tflite-micro")


def test_cell_clip():
    result = convert(of_x(cell_clip, SEQUENCE))
    assert "--drop-cell-clip fuses it" in result.stdout
    assert convert(of_x(cell_clip, SEQUENCE), "--drop-cell-clip").fused == {"LSTM": 1}


def test_opset():
    model = of_x(lambda g, x: g.Trilu(x), [2, 3])
    [opset] = advice("--opset {} can express it", model, "--opset", "13")
    assert_close(convert(model, "--opset", opset).run({"x": X}), [np.triu(X)])


def test_rank_that_depends_on_a_size():
    model = of_x(of_open_rank, ["N", 3])
    advice("fixing the sizes of the inputs with --shape may settle them", model)
    assert_close(convert(model, "--shape", "x=2,3").run({"x": X}), [X])
    advice("fixing the sizes of the inputs with --shape may settle it", model, "--target=openvino")
    convert(model, "--target", "openvino", "--shape", "x=2,3")
    [name] = advice("fixing the open sizes with --shape {}=... may settle that", model, to="tflite")
    convert_to_tflite(model, "--shape", f"{name}=2,3").check(([X], [X]))


def test_operator_without_a_builtin():
    model = of_x(lambda g, x: g.Unique(g.Neg(x, name="minus")), [2, 3])
    advice("write an .onnx file instead, or cut the graph with --inputs and", model, to="tflite")
    assert_close(convert(model).run({"x": X}), [np.unique(-X)])
    convert_to_tflite(model, "--outputs", model.graph.node[0].output[0]).check(([X], [-X]))


def test_input_with_a_default():
    model = of_x(lambda g, x: x + g.input("z", [2, 3]), [2, 3])
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "z"))
    advice("one that --inputs leaves out becomes a constant", model, "--target", "openvino")
    result = convert(model, "--target", "openvino", "--inputs", "x")
    assert result.stderr == ""
    assert_close(result.run({"x": X}), [2 * X])
    advice("one that --inputs or --shape names stays an input, and must be fed", model, to="tflite")
    for option in (["--inputs", "x,z"], ["--shape", "z=2,3"]):
        convert_to_tflite(model, *option).check(([X, -X], [0 * X]))


def test_batch_size():
    model = onnx_layer("LSTM", batch="B")
    [name] = advice("choose another with --shape {}=...", model, to="tflite")
    result = convert_to_tflite(model, "--shape", f"{name}=T,4,3")
    assert result.fused and not result.warnings
    result.check(*cases_of(model, batch=4))


def test_batch_that_follows_from_a_length():
    model = of_x(
        lambda g, x: fused(g, "LSTM", x + g.Transpose(x, perm=[1, 0, 2]))[1], ["T", "T", 3]
    )
    result = convert_to_tflite(model)
    assert result.reasons == ["batch-assumed"]
    assert "give the inputs' sizes with --shape" in result.stdout
    assert convert_to_tflite(model, "--shape", "x=4,4,3").fused


def test_batch_that_is_left_open():
    model = onnx_layer("LSTM", batch="B")
    result = convert_to_tflite(model, "--shape", "x=T,B,3")
    assert "with a number for the batch in --shape, the layer is fused" in result.stdout
    assert convert_to_tflite(model, "--shape", "x=T,2,3").fused


def test_output_whose_size_depends_on_the_data():
    model = of_x(lambda g, x: g.Slice(x, [0], g.input("n", [1], np.int64), [0]), [2, 3])
    text = "run it with the Interpreter, or fix that size with --set"
    advice(text, model, "--no-fuse", to="tflite")
    convert_to_tflite(model, "--no-fuse").check(([X, np.int64([2])], [X]))
    result = convert_to_tflite(model, "--no-fuse", "--set", "n=2")
    assert not result.warnings
    result.check_compiled(([X], [X]))


def test_unroll():
    model = onnx_layer("GRU")
    advice("give the length with --shape", model, "--unroll", to="tflite")
    convert_to_tflite(model, "--unroll", "--shape", "x=6,2,3").check(*cases_of(model, [6]))


def test_micro():
    model = onnx_layer("LSTM")
    [name] = advice("give every size of this input with --shape {}=...", model, *MICRO, to="tflite")
    fixed = (*MICRO, "--shape", f"{name}=6,2,3")
    advice("leave --quantize out", model, *fixed, "--quantize", "int8", to="tflite")
    convert_to_tflite(model, *fixed).check_on_micro(*cases_of(model, [6]))


def test_integers_on_micro():
    g = Graph()
    g.output("y", g.input("ids", [4], np.int64) * 2**40, [4], np.int64)
    advice("LiteRT does: convert with --target tflite", g.model(), *MICRO, to="tflite")
    ids = np.arange(4)
    convert_to_tflite(g.model(), "--target", "tflite").check(([ids], [ids * 2**40]))


def test_state_of_open_size(tmp_path):
    import tf_keras as keras

    keras.utils.set_random_seed(0)
    x = keras.Input((2, 3), 2, "x")
    model, path = keras.Model(x, keras.layers.GRU(4, stateful=True)(x)), tmp_path / "model.h5"
    model.save(path)
    calls = random_calls((2, 2, 3), count=2)
    wanted = [[model(x).numpy()] for [x] in calls]
    # An open batch would be taken to be 1, but not one that is also the length.
    any_batch = ("--shape", "x=N,N,3")
    advice("with --reset-state, every call starts from the saved", path, *any_batch, to="tflite")
    convert_to_tflite(path, *any_batch, "--reset-state").check((calls[0], wanted[0]))
    advice("or give the inputs' sizes with --shape", path, *any_batch, to="tflite")
    play(LiteCaller(convert_to_tflite(path, "--shape", "x=2,2,3")), calls, wanted)


def test_quantized_lstm(tmp_path):
    onnx.save(onnx_layer("LSTM", units=32, width=32), tmp_path / "float.onnx")
    model = tmp_path / "int8.onnx"
    quantize_dynamic(tmp_path / "float.onnx", model)
    advice("convert it without --strict, or with --dequantize for", model, "--strict", to="tflite")
    assert not convert_to_tflite(model, "--strict", "--dequantize").warnings


def test_quantized_lstm_whose_weights_change(tmp_path):
    def build(g, x):
        return g.LSTM(x * 0.5, g.random(1, 128, 32), g.random(1, 128, 32), hidden_size=32)

    onnx.save(of_x(build, ["T", 1, 32]), tmp_path / "float.onnx")
    model = tmp_path / "int8.onnx"
    quantize_dynamic(tmp_path / "float.onnx", model)
    advice("--quantize int8 makes them small again", model, "--stream")
    assert convert(model, "--stream", "--quantize", "int8").ops["DynamicQuantizeLSTM"] == 1


def test_int8_weights_that_lose_much():
    model = layer_with_outliers()
    cases = cases_of(model, [8])
    int8 = ("--quantize", "int8")
    assert "--require-fused keeps the fused operator" in convert_to_tflite(model, *int8).stdout
    assert convert_to_tflite(model, *int8, "--require-fused").fused
    text = "try it on your own data; --quantize float16 loses far less"
    advice(text, model, *int8, "--require-fused", to="tflite")
    convert_to_tflite(model, "--quantize", "float16").check(*cases, atol=0.01)

    model = layer_with_outliers(rows=slice(None), column=0)
    advice("try it on your own data; without --quantize it is exact", model, *int8)
    [(inputs, wanted)] = cases_of(model, [8])
    assert_close(convert(model).run({"x": inputs[0]}), wanted, atol=1e-4)


def test_one_step_of_a_stream():
    model = onnx_layer("LSTM")
    (name,) = (port.name for port in model.graph.input)
    width = model.graph.input[0].type.tensor_type.shape.dim[2].dim_value
    options = ["--stream", "--shape", f"{name}=1,1,{width}"]
    plain = convert_to_tflite(model, *options)
    assert "--require-fused keeps the fused operator" in plain.stdout
    assert (plain.fused, plain.reasons) == ({}, ["slower"])
    assert convert_to_tflite(model, *options, "--require-fused").fused


def test_every_advice_of_these_folders_is_followed():
    tests = "".join(
        path.read_text() for path in (ROOT / "tests/python/followed_advice").glob("*.py")
    )
    folders = ("read/onnx", "read/tflite", "read/cntk", "targets", "cli", "ops/infer")
    sources = "".join(p.read_text() for f in folders for p in (ROOT / "src" / f).rglob("*.cc"))
    openings = re.findall(r'\.advise\(\s*(?:fmt::format\(\s*)?"([^"{]{0,24})', sources)
    assert len(openings) > 20
    # The first takes a model of 2 GB.
    exempt = ("--quantize makes the wei", "tf2onnx's --target is")
    assert [text for text in openings if text not in tests and not text.startswith(exempt)] == []
