"""Builds TFLite files with LiteRT's own schema, and runs them in LiteRT.

m = Model()
x = m.input("x", [2, 3])
m.output(m.op("FULLY_CONNECTED", [x, m.random(4, 3), None], [2, 4]))
y, = run_litert(m.bytes(), [np.ones([2, 3], np.float32)])
"""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def tensor_type(dtype):
    return getattr(schema.TensorType, np.dtype(dtype).name.upper())


def table(kind, **fields):
    """A table of the schema, such as table("AddOptions", fusedActivationFunction=1)."""
    made = getattr(schema, kind + "T")()
    for field, value in fields.items():
        assert hasattr(made, field), field
        setattr(made, field, value)
    return made


class Model:
    """One subgraph of a model; `subgraph()` adds another. A tensor is its index."""

    def __init__(self, root=None):
        self.root = root or table(
            "Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")]
        )
        self.index = len(self.root.subgraphs)
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.root.subgraphs.append(self.graph)
        self.rng = np.random.default_rng(self.index)

    def subgraph(self):
        return Model(self.root)

    def tensor(self, shape, dtype=np.float32, scale=None, zero=0, axis=0, **fields):
        index = len(self.graph.tensors)
        fields = {"name": f"t{self.index}_{index}", "type": tensor_type(dtype), **fields}
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            fields["quantization"] = table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=[zero] * len(scales),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(table("Tensor", shape=list(shape), **fields))
        return index

    def input(self, name, shape, dtype=np.float32, **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, name=name, **fields))
        return self.graph.inputs[-1]

    def output(self, *tensors):
        self.graph.outputs.extend(tensors)

    def constant(self, values, dtype=None, shape=None, **fields):
        values = np.asarray(values, dtype)
        self.root.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        shape = values.shape if shape is None else shape
        return self.tensor(shape, values.dtype, buffer=len(self.root.buffers) - 1, **fields)

    def ints(self, values):
        return self.constant(values, np.int32)

    def random(self, *shape):
        return self.constant(self.rng.uniform(-0.8, 0.8, shape), np.float32)

    def state(self, *shape):
        return self.tensor(shape, isVariable=True)

    def add(self, name, inputs, outputs, options=None, **fields):
        """An operator on existing tensors; None is an absent input."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        self.root.operatorCodes.append(
            table(
                "OperatorCode",
                builtinCode=code,
                version=2 if name == "BROADCAST_TO" else 1,  # It has no first version.
                deprecatedBuiltinCode=min(code, 127),
                customCode=name if code == schema.BuiltinOperator.CUSTOM else None,
            )
        )
        if options:
            fields["builtinOptions"] = options
            fields["builtinOptionsType"] = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.graph.operators.append(
            table(
                "Operator",
                opcodeIndex=len(self.root.operatorCodes) - 1,
                inputs=[-1 if tensor is None else tensor for tensor in inputs],
                outputs=list(outputs),
                **fields,
            )
        )

    def op(self, name, inputs, /, shape=(), options=None, dtype=np.float32, **fields):
        """An operator with one new result. LiteRT works most shapes out by itself."""
        result = self.tensor(shape, dtype, **fields)
        self.add(name, inputs, [result], options)
        return result

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def run_litert(model, inputs):
    """The outputs of a fresh interpreter without delegates, resized to the inputs."""
    interpreter = Interpreter(
        model_content=model,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    ports = interpreter.get_input_details()
    for port, values in zip(ports, inputs, strict=True):
        if list(port["shape"]) != list(values.shape):
            interpreter.resize_tensor_input(port["index"], values.shape)
    interpreter.allocate_tensors()
    for port, values in zip(ports, inputs, strict=True):
        interpreter.set_tensor(port["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
