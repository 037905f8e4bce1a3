"""What TF Lite 2.14's XNNPACK gets wrong after a resize is kept from it, and nothing else.

`make test-old-runtimes` runs these results in that runtime too.
"""

import pytest
from onnx import TensorProto

from support import Graph
from support.litert import convert_to_tflite
from tflite_writer.layers import cases_of, onnx_layer

HALVES = ["--quantize", "float16"]


def with_scalar_and_half():
    g = Graph()
    x = g.Tanh(g.input("x", ["T", 3]) @ g.random(3, 4))
    g.output("sum", g.ReduceSum(x, keepdims=0), [])
    halves = g.Cast(g.Sign(x), to=TensorProto.FLOAT16)
    g.output("signs", g.Cast(halves, to=TensorProto.FLOAT), ["T", 4])
    return g.model()


def dense():
    g = Graph()
    g.output("y", g.input("x", ["T", 16]) @ g.random(16, 64) + g.random(64), ["T", 64])
    return g.model()


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: onnx_layer("GRU", batch="B"), []),
        (lambda: onnx_layer("LSTM", units=16), HALVES),
        (with_scalar_and_half, []),
    ],
    ids=["open batch in a loop", "weights of a fused cell", "float16 tensors"],
)
def test_a_model_at_risk_ends_in_a_unique(build, options):
    model = build()
    result = convert_to_tflite(model, *options)
    assert result.name_of(result.model.subgraphs[0].operators[-1]) == "UNIQUE"
    cases = [case for batch in (2, 4) for case in cases_of(model, batch=batch)]
    result.check(*cases, atol=3e-3 if options else 1e-5)

    # Today's XNNPACK stays, and the outputs have their sizes before the first call.
    interpreter = result.interpreter()
    inputs, wanted = cases[0]
    for port, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(port["index"], x.shape)
    interpreter.allocate_tensors()
    assert "DELEGATE" in {op["op_name"] for op in interpreter._get_ops_details()}
    assert [tuple(p["shape"]) for p in interpreter.get_output_details()] == [
        y.shape for y in wanted
    ]


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: onnx_layer("GRU"), []),
        (lambda: onnx_layer("LSTM", units=16, steps=4), HALVES),
        (dense, HALVES),
    ],
    ids=["fixed batch in a loop", "fixed sizes", "weights that XNNPACK takes"],
)
def test_other_models_have_none(build, options):
    assert not convert_to_tflite(build(), *options).ops["UNIQUE"]
