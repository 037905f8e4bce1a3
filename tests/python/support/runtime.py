"""ONNX Runtime as the oracle. A model is a path, serialised bytes or a ModelProto."""

import numpy as np
import onnx
import onnxruntime

ATOL = 1e-5
RTOL = 1e-4


def session(model):
    """A session that runs the graph as it is written, on one thread."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def evaluate(model, feeds):
    """The model's outputs, in order."""
    return session(model).run(None, feeds)


def assert_close(got, want, what="", atol=ATOL, rtol=RTOL):
    """Compares two arrays, or two lists of them, in shape, type and value."""
    if isinstance(want, list | tuple):
        assert len(got) == len(want), what
        for index, (a, b) in enumerate(zip(got, want, strict=True)):
            assert_close(a, b, f"{what}[{index}]", atol, rtol)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), what
    if want.dtype.kind in "fc":
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)


def assert_same(source, result, *feeds, atol=ATOL, rtol=RTOL):
    """Two ONNX models have the same interface, and agree on each dictionary of feeds."""
    assert feeds, "there is nothing to compare on"
    before, after = session(source), session(result)
    assert _ports(after.get_inputs()) == _ports(before.get_inputs())
    assert _ports(after.get_outputs()) == _ports(before.get_outputs())
    for feed in feeds:
        outputs = after.run(None, feed), before.run(None, feed), before.get_outputs()
        for got, want, port in zip(*outputs, strict=True):
            assert_close(got, want, port.name, atol, rtol)


def _ports(ports):
    return [(port.name, port.type) for port in ports]


def random_feeds(model, seed=0, **sizes):
    """Random values for a ModelProto's required inputs; `sizes` gives each symbolic size.

    Floats are standard normal; integers and booleans are 0 or 1.
    """
    rng = np.random.default_rng(seed)
    defaults = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for port in model.graph.input:
        if port.name in defaults:
            continue
        tensor = port.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feeds[port.name] = np.asarray(values, dtype)
    return feeds


def all_nodes(model):
    """Every node of a ModelProto, those of subgraphs and functions included."""
    nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    for node in nodes:
        for attribute in node.attribute:
            nodes.extend(attribute.g.node)
    return nodes
