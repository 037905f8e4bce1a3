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


def assigns_parts(x):
    variable = v1.Variable(floats(5, 3), use_resource=True)
    rows, cells = {"indices": [3, 0], "updates": x}, {"indices": [[1], [4]], "updates": x}
    writes = [
        lambda: raw.ResourceScatterUpdate(resource=variable.handle, **rows),
        lambda: raw.ResourceScatterAdd(resource=variable.handle, indices=[2, 2], updates=x[0, 0]),
        lambda: raw.ResourceScatterSub(resource=variable.handle, indices=[1, 0], updates=x),
        lambda: raw.ResourceScatterNdUpdate(ref=variable.handle, **cells),
        lambda: raw.ResourceScatterNdAdd(ref=variable.handle, indices=[[2, 1]], updates=x[0, :1]),
        lambda: raw.ResourceScatterNdSub(ref=variable.handle, indices=[[0], [4]], updates=x),
        lambda: variable[1:3, 0].assign(x[:, 1]),
    ]
    values = [x]
    for write in writes:
        with tf.control_dependencies(values[-1:]), tf.control_dependencies([write()]):
            values.append(variable.read_value() + 0)
    return values[1:]


def assigns_in_control_flow(x):
    variable = v1.Variable(floats(3), use_resource=True)

    def after(write, value):
        with tf.control_dependencies([write]):
            return tf.identity(value)

    def step(i):
        grow = lambda: after(variable.assign_add(x[i]), i)  # noqa: E731
        done = tf.cond(tf.equal(i, 0), grow, lambda: i)
        with tf.control_dependencies([done]):
            return after(variable.assign(variable.read_value() * x[i]), i + 1)

    with tf.control_dependencies(
        [tf.while_loop(lambda i: i < 2, step, [0], parallel_iterations=1)[0]]
    ):
        return [variable.read_value() + 0]


STATELESS = [reads]
STATEFUL = [assigns_resource, assigns_reference, assigns_parts, assigns_in_control_flow]
