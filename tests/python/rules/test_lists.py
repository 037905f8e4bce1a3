"""The rule that no ONNX source reaches. TensorFlow is its oracle."""

import numpy as np
import pytest
import tensorflow as tf

from rules.harness import applied_rules, convert_with_dumps, f32
from support import assert_close
from tensorflow_reader.harness import new_graph, new_session, run_converted, v1


@pytest.mark.default_seeds(1)
def test_list_of_a_loop_that_may_not_run_is_stacked_in_the_branches(random_seed):
    with new_graph(functional=True) as graph:
        x, count = v1.placeholder(tf.float32, [None, None, 2]), v1.placeholder(tf.int32, [])

        def step(t, steps):
            return t + 1, steps.write(t, x[t] @ tf.constant([[0.5], [-0.25]]))

        steps = tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=[3, 1])
        y = tf.while_loop(lambda t, _: t < count, step, [0, steps])[1].stack()
    result, dumps = convert_with_dumps(graph.as_graph_def(), "--outputs", y.name)
    assert applied_rules(dumps)["stack-in-branches"]
    rng = np.random.default_rng(random_seed)
    with new_session(graph) as session:
        for length, taken in [(0, 0), (1, 0), (1, 1), (4, 0), (4, 2), (4, 4)]:
            feeds = {x: f32().draw(rng, (length, 3, 2)), count: np.int32(taken)}
            assert_close(run_converted(result, feeds), [session.run(y, feeds)])
