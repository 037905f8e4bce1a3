"""Graphs that read and assign variables. Each takes a [B,3] tensor."""

import tensorflow as tf

from tensorflow_reader.harness import floats, v1

raw = tf.raw_ops


def reads(x):
    table = v1.Variable(floats(5, 3), use_resource=True)
    old = v1.Variable(floats(3), use_resource=False)
    return [
        x * old,
        tf.gather(table, [4, 0]),
        table.gather_nd([[1, 2]]),
        raw.VariableShape(input=table.handle),
    ]


def assigns_resource(x):
    variable = v1.Variable(floats(3), use_resource=True)
    values = [variable.read_value() + 0]
    for write in (variable.assign_add, variable.assign_sub, variable.assign):
        with tf.control_dependencies(values[-1:]):
            values.append(write(x[0] * values[-1]) + 0)
    return values


def assigns_reference(x):
    variable = v1.Variable(floats(3), use_resource=False)
    values = [x[0]]
    for write in (v1.assign_add, v1.assign_sub, v1.assign):
        values.append(write(variable, x[0] * values[-1]) * 2)
    return values[1:]


STATELESS = [reads]
STATEFUL = [assigns_resource, assigns_reference]
