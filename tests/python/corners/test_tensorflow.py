"""Numerical corners of TF1's cells with lengths, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tf_keras.src.layers.rnn import legacy_cells as cells

from corners.harness import check_targets, normal, poisoned
from tensorflow_reader.harness import new_graph, new_session, v1

NAMES = ["x:0", "lengths:0", "h:0", "c:0"]


def frozen(size, *input_lists, steps=None, batch=None):
    """A peephole LSTM in both directions with one set of weights, and a GRU on top."""
    with new_graph() as graph:
        x = v1.placeholder(tf.float32, [batch, steps, size], "x")
        lengths = v1.placeholder(tf.int32, [batch], "lengths")
        h, c = (v1.placeholder(tf.float32, [batch, size], name) for name in "hc")
        lstm, start = cells.LSTMCell(size, use_peepholes=True), cells.LSTMStateTuple(c, h)
        ys, states = v1.nn.bidirectional_dynamic_rnn(lstm, lstm, x, lengths, start, start)
        top = v1.nn.dynamic_rnn(cells.GRUCell(size), tf.add(*ys), lengths, h)
        outputs = [tf.identity(y, f"y{at}") for at, y in enumerate(tf.nest.flatten([top, states]))]
        with new_session(graph) as session:
            for at, variable in enumerate(v1.global_variables()):
                variable.load(normal(*variable.shape, seed=at) * 0.4, session)
            feeds = [dict(zip(NAMES, inputs, strict=True)) for inputs in input_lists]
            wanted = [session.run(outputs, feed) for feed in feeds]
            names = [output.op.name for output in outputs]
            model = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), names
            )
    return model, *zip(input_lists, wanted, strict=True)


def check(model, *cases):
    check_targets(model, NAMES, *cases, fused={"LSTM": 2, "GRU": 1})


def inputs_of(lengths, steps, size):
    batch = len(lengths)
    states = [normal(batch, size, seed=seed) for seed in (1, 2)]
    return [normal(batch, steps, size), np.int32(lengths), *states]


@pytest.mark.parametrize(
    "lengths, steps, size",
    [([3, 0, 2], 3, 3), ([1], 1, 1), ([5, 2], 5, 1), ([1, 0], 1, 2)],
    ids=str,
)
def test_sizes_that_are_equal_or_one_and_rows_of_no_step(lengths, steps, size):
    runs = [inputs_of(each, steps, size) for each in (lengths, [0] * len(lengths))]
    check(*frozen(size, *runs, steps=steps, batch=len(lengths)))


def test_nan_and_infinity_in_padded_steps():
    x, lengths, *states = inputs_of([6, 0, 3, 1], 6, 3)
    model, case = frozen(3, [poisoned(x, np.arange(6) < lengths[:, None]), lengths, *states])
    assert all(np.isfinite(output).all() for output in case[1])
    check(model, case)


def test_ten_thousand_steps():
    check(*frozen(3, inputs_of([10_000, 17, 0], 10_000, 3)))
