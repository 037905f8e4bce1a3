"""What the report says that a device needs, and the result as source code.

No package has Micro's headers. So the source code is compiled against a stand-in for the one that
it includes, and what the program then holds is run in the real Micro.
"""

import json
import re
import subprocess

import keras
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from keras_reader.harness import model_of, randomize, save
from support import Graph, evaluate, random_feeds, run
from support.litert import Lite, convert_to_tflite
from tflite_writer.layers import cases_of, onnx_layer
from tflite_writer.onnx_cases import CASES, SIZES, Case

MICRO = ("--target", "tflite-micro")

# Of MicroMutableOpResolver. Each adds the builtin of that name.
METHODS = """Abs Add ArgMax ArgMin AssignVariable AveragePool2D BatchMatMul BroadcastTo CallOnce
Cast Ceil Concatenation Conv2D Cos CumSum DepthToSpace DepthwiseConv2D Dequantize Div Elu Equal Exp
Fill Floor FloorMod FullyConnected Gather GatherNd Greater GreaterEqual HardSwish If LeakyRelu Less
LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr Logistic MaxPool2D Maximum Mean Minimum
MirrorPad Mul Neg NotEqual Pad PadV2 Prelu Quantize ReadVariable ReduceMax Relu Relu6 Reshape
ResizeBilinear ResizeNearestNeighbor Round SelectV2 Sin Slice Softmax SpaceToDepth Split SplitV Sqrt
StridedSlice Sub Sum Tanh Transpose TransposeConv UnidirectionalSequenceLSTM VarHandle While"""

STAND_IN = """#include <cstdio>
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
#define METHOD(name) TfLiteStatus Add##name() { return add(#name); }
namespace tflite {
template <unsigned int capacity>
struct MicroMutableOpResolver {
  unsigned int room = capacity;
  TfLiteStatus add(const char* name) {
    std::printf("%s ", name);
    return room-- > 0 ? kTfLiteOk : kTfLiteError;
  }
  METHODS
};
}
""".replace("METHODS", " ".join(f"METHOD({name})" for name in METHODS.split()))

MAIN = """#include "my net.h"
#include "my net.h"
int main() {
  my_net_op_resolver resolver;
  if (my_net_add_operators(resolver) != kTfLiteOk || resolver.room != 0) return 1;
  if (reinterpret_cast<unsigned long>(my_net_model) % 16 != 0) return 2;
  std::printf("%d %d\\n", MY_NET_ARENA_SIZE, MY_NET_VARIABLE_COUNT);
  std::fwrite(my_net_model, 1, MY_NET_MODEL_SIZE, stdout);
}
"""


def compiled(model, folder, *options, suffix=".cc"):
    """The result, made of what a program finds in the source code."""
    source, report = folder / f"my net{suffix}", folder / "report.json"
    done = run("convert", model, "-o", source, "--report", report, *MICRO, *options)
    assert done.returncode == 0, done.stderr
    header = folder / "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    header.parent.mkdir(parents=True)
    header.write_text(STAND_IN)
    (folder / "main.cc").write_text(MAIN)
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    language = ["cc", "-std=c11"] if suffix == ".c" else ["c++", "-std=c++11"]
    subprocess.run([*language, *strict, "-c", source, "-o", "model.o"], cwd=folder, check=True)
    subprocess.run(
        ["c++", "-std=c++11", *strict, "-I.", "main.cc", "model.o"], cwd=folder, check=True
    )
    printed = subprocess.run([folder / "a.out"], capture_output=True, check=True).stdout
    line, _, content = printed.partition(b"\n")
    *added, arena, variables = line.decode().split()
    result = Lite(content, json.loads(report.read_bytes()), done.stdout, done.stderr)
    assert sorted(name.upper() for name in added) == sorted(n.replace("_", "") for n in result.ops)
    assert (int(arena), int(variables)) == (result.arena, result.variable_count)
    return result


@pytest.mark.parametrize(("kind", "suffix"), [("GRU", ".cc"), ("LSTM", ".c")])
def test_a_layer_as_source_code(kind, suffix, tmp_path):
    model = onnx_layer(kind, batch=1, steps=6, direction="bidirectional")
    onnx.save(model, tmp_path / "model.onnx")
    result = compiled(tmp_path / "model.onnx", tmp_path, suffix=suffix)
    assert result.content == convert_to_tflite(model, *MICRO).content
    result.check_on_micro(*cases_of(model, lengths=[6]))


def test_irregular_method_names_and_a_port_name_that_looks_like_code(tmp_path):
    name = "x\n#error */ \\"
    g = Graph()
    x = g.MaxPool(g.input(name, [1, 2, 4, 4]), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Pad(g.CumSum(g.MatMul(x, g.Tanh(x)), np.int64(1)), [0] * 7 + [1], np.float32(2))
    g.output("y", g.Where(g.Less(x, 1.0), g.clip(x, 0.0, 6.0), x), [1, 2, 2, 3])
    onnx.save(g.model(), tmp_path / "model.onnx")
    result = compiled(tmp_path / "model.onnx", tmp_path)
    assert {"BATCH_MATMUL", "CUMSUM", "MAX_POOL_2D", "PADV2", "SELECT_V2"} <= set(result.ops)
    feeds = random_feeds(g.model())
    result.check_on_micro(([feeds[name]], evaluate(g.model(), feeds)))


def test_kept_state_is_counted(tmp_path):
    x = keras.Input((3, 4), batch_size=1)
    model = randomize(keras.Model(x, keras.layers.GRU(5, stateful=True)(x)))
    result = compiled(save(model, tmp_path, "keras"), tmp_path)
    assert result.variable_count == 1
    result.check_arena()


@pytest.mark.parametrize("options", [(), MICRO])
def test_the_report_describes_the_file(options, tmp_path):
    model = onnx_layer("GRU", batch=1, steps=6)
    result = convert_to_tflite(model, *options)
    footprint = result.report["footprint"]
    assert footprint["bytes"] == len(result.content)
    assert {each["name"]: each["count"] for each in footprint["operators"]} == result.ops
    for each in footprint["operators"]:
        number = getattr(schema.BuiltinOperator, each["name"])
        codes = [code for code in result.model.operatorCodes if code.builtinCode == number]
        assert each["version"] == max(code.version for code in codes)
    # DYNAMIC_UPDATE_SLICE came with 2.9.
    oldest = "TFLite Micro of March 2025" if options else "TensorFlow Lite 2.9"
    assert (footprint["oldest_runtime"], result.arena is None) == (oldest, not options)

    onnx.save(model, tmp_path / "model.onnx")
    target = options or ("--target", "tflite")
    run("inspect", "model.onnx", *target, "--report", "page.html", cwd=tmp_path)
    sizes = [f"{size:,} bytes" for size in (footprint["bytes"], result.arena) if size]
    for text in (result.stdout, (tmp_path / "page.html").read_text()):
        assert all(fact in text for fact in [*sizes, oldest])
        assert all(re.search(rf"\b{name}\b", text) for name in result.ops)


def spotter(L, x):
    x = L.LSTM(48, return_sequences=True)(L.MaxPooling1D()(L.Conv1D(32, 3, activation="relu")(x)))
    x = L.Bidirectional(L.GRU(24, return_sequences=True))(L.LayerNormalization()(x))
    return L.Dense(3, activation="softmax")(L.GlobalMaxPooling1D()(L.Attention()([x, x])))


@pytest.mark.parametrize("options", [(), ("--unroll",), ("--no-fuse",)])
def test_arena_of_a_whole_model(options, tmp_path):
    path = save(randomize(model_of(keras, spotter, (49, 20))), tmp_path, "keras")
    convert_to_tflite(path, *MICRO, *options).check_arena()


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_an_integer_model_as_source_code(kind, tmp_path):
    path = save(randomize(model_of(keras, spotter, (12, 6))), tmp_path, "keras")
    np.save(
        tmp_path / "samples.npy", np.random.default_rng(0).standard_normal((8, 12, 6), np.float32)
    )
    result = compiled(path, tmp_path, "--quantize", kind, "--calibration", tmp_path / "samples.npy")
    assert {"QUANTIZE", "UNIDIRECTIONAL_SEQUENCE_LSTM", "WHILE"} <= set(result.ops)
    result.check_arena()


@pytest.mark.parametrize("name", ["activations", "conv_1d", "network_2d", "pool_2d"])
def test_arena_of_many_small_operators(name):
    convert_to_tflite(CASES[name].model(SIZES[0]), *MICRO).check_arena()


def test_arena_of_one_operator():
    convert_to_tflite(Case(lambda g, x: [g.Tanh(x)], [[2]]).model(), *MICRO).check_arena()


def test_a_loop_holds_its_input_and_not_the_wider_gates(tmp_path):
    steps, units = 100, 64
    model = randomize(model_of(keras, lambda L, x: L.GRU(units)(x), (steps, 8)))
    assert convert_to_tflite(save(model, tmp_path, "keras"), *MICRO).arena < steps * 3 * units * 4
