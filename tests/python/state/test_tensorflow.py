"""TensorFlow's variables, call for call against TensorFlow, and after its converter to TFLite."""

import random

import numpy as np
import pytest
import tensorflow as tf

from state.harness import TARGETS, WITHOUT_MICRO, check, check_reset, layers_of, random_calls
from support import expect_refusal
from support.litert import expect_tflite_refusal
from tensorflow_reader.harness import new_graph, new_session, v1
from tensorflow_reader.test_saved_models import random_statements

ROW = [0.5, -1.0, 2.0]


class Program:
    """A SavedModel of `step(x, *variables)`. `held` is the shape that a variable may have."""

    def __init__(self, folder, step, *starts, shape=(3,), held=None):
        module = tf.Module()
        module.state = self.variables = [
            tf.Variable(start, name=f"v{at}", shape=held) for at, start in enumerate(starts)
        ]
        self.folder, self.starts = folder, starts
        self.function = tf.function(
            lambda x: step(x, *self.variables),
            input_signature=[tf.TensorSpec(shape, name="x")],
            autograph=False,
        )
        tf.saved_model.save(module, folder, self.function)

    def outputs_of(self, calls):
        for variable, start in zip(self.variables, self.starts, strict=True):
            variable.assign(start)
        return [[self.function(x).numpy()] for [x] in calls]

    def as_tflite(self):
        return tf.lite.TFLiteConverter.from_saved_model(str(self.folder)).convert()


def running_mean(x, mean):
    return mean.assign(0.5 * mean + x) + 1


def delay(x, last):
    before = last.read_value()
    last.assign(x)
    return before


def passes_through_zero(x, countdown):
    return x * countdown.assign_sub(1.0)


def counter(x, calls):
    return x * tf.cast(calls.assign_add(1), tf.float32)


def toggle(x, is_odd):
    return tf.where(is_odd.assign(~is_odd), x, -x)


def swap(x, a, b):
    first, second = a.read_value(), b.read_value()
    a.assign(second)
    b.assign(first)
    return x * first


def chain(x, near, far):
    """`near` reaches the output only through `far`, two calls later."""
    y = far + x
    far.assign(near)
    near.assign(x)
    return y


def becomes_constant(x, is_first):
    y = x + is_first
    is_first.assign(0.0)
    return y


def in_a_branch(x, peak):
    def note():
        peak.assign(x)
        return x

    return tf.cond(x[0] > 0, note, lambda: x * peak)


def in_a_loop(x, total):
    def step(i):
        total.assign(tf.tanh(total + x))
        return [i + 1]

    tf.while_loop(lambda i: i < 2 + tf.cast(x[0] > 0, tf.int32), step, [0])
    return total + x


def window(x, frames):
    frames.assign(tf.concat([frames[1:], x[None]], 0))
    return tf.reduce_sum(frames, 0)


CASES = [
    (running_mean, [ROW]),
    (delay, [[0.0, 0.0, 0.0]]),
    (passes_through_zero, [2.0]),
    (counter, [-2]),
    (toggle, [True]),
    (swap, [ROW, [3.0, 4.0, 5.0]]),
    (chain, [ROW, ROW]),
    (becomes_constant, [1.0]),
    (in_a_branch, [ROW]),
    (in_a_loop, [ROW]),
    (window, [[ROW, ROW, ROW]]),
]


@pytest.mark.parametrize("step, starts", CASES, ids=[step.__name__ for step, _ in CASES])
def test_variables(step, starts, tmp_path):
    program, calls = Program(tmp_path, step, *starts), random_calls([3], count=6)
    for source in (tmp_path, program.as_tflite()):
        check(source, calls, program.outputs_of(calls))
        check_reset(source, calls, [program.outputs_of([arrays])[0] for arrays in calls])


def test_counter_keeps_all_its_64_bits(tmp_path):
    program = Program(tmp_path, lambda x, calls: calls.assign_add(1) + 0, np.int64(2**40))
    calls = random_calls([3])
    check(tmp_path, calls, program.outputs_of(calls), targets=WITHOUT_MICRO)


def test_state_may_be_infinite(tmp_path):
    program = Program(tmp_path, lambda x, top: top.assign(tf.maximum(top, x)) + x, [-np.inf] * 3)
    calls = random_calls([3])
    check(tmp_path, calls, program.outputs_of(calls))


def test_variables_that_hold_no_state(tmp_path):
    def step(x, weight, scratch, unread):
        scratch.assign(x * weight)
        unread.assign_add(x)
        return scratch + x

    program, calls = Program(tmp_path, step, ROW, ROW, ROW), random_calls([3])
    for source in (tmp_path, program.as_tflite()):
        results = check(source, calls, program.outputs_of(calls))
        assert not any(layers_of(result) for result in results.values())


def test_state_outlasts_a_change_of_size(tmp_path):
    def step(x, total):
        return x + total.assign_add(tf.reduce_sum(x, 0))

    program = Program(tmp_path, step, ROW, shape=(None, 3))
    calls = [random_calls([rows, 3], seed=rows)[0] for rows in (2, 1, 4, 4, 2)]
    for source in (tmp_path, program.as_tflite()):
        check(source, calls, program.outputs_of(calls), targets=WITHOUT_MICRO)


@pytest.mark.parametrize("rows", [1, None])
def test_variable_that_grows_is_refused(rows, tmp_path):
    def step(x, history):
        return tf.reduce_sum(history.assign(tf.concat([history, x], 0)), 0)

    program = Program(tmp_path, step, [ROW], shape=(rows, 3), held=[None, 3])
    expect_refusal(tmp_path, "state-reset", mentions=["v0", "--reset-state"])
    expect_tflite_refusal(tmp_path, "state-reset")
    calls = random_calls([1, 3], count=2)
    alone = [program.outputs_of([arrays])[0] for arrays in calls]
    check_reset(tmp_path, calls, alone, targets=TARGETS if rows else WITHOUT_MICRO)


@pytest.mark.parametrize("use_resource", [False, True])
def test_checkpoint(use_resource, tmp_path):
    calls = random_calls([3])
    with new_graph(), new_session() as session:
        x = v1.placeholder(tf.float32, [3], "x")
        level = v1.Variable(ROW, use_resource=use_resource, name="level")
        y = tf.tanh(level + x)
        with tf.control_dependencies([v1.assign(level, y)]):
            y = tf.identity(y, "y")
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
        wanted = [session.run([y], {x: row}) for [row] in calls]
    results = check(prefix, calls, wanted, "--outputs", "y:0")
    assert set(layers_of(results["onnx"])) == {"level"}


@pytest.mark.default_seeds(6)
def test_random_assignments_in_loops_and_branches(random_seed, tmp_path):
    def step(x, *variables):
        y = random_statements(random.Random(random_seed), list(variables))(x)
        return y + variables[0]

    program = Program(tmp_path, step, ROW, [0.0, 0.0, 0.0])
    calls = random_calls([3], seed=random_seed)
    check(tmp_path, calls, program.outputs_of(calls), targets=WITHOUT_MICRO)


@pytest.mark.parametrize("shows_statistics", [False, True])
def test_batch_normalisation_that_trains(shows_statistics, tmp_path):
    def step(x, mean, variance):
        ones = tf.ones(3)
        y, *running = v1.nn.fused_batch_norm(
            x, ones, ones, mean, variance, is_training=True, exponential_avg_factor=0.25
        )
        for variable, value in zip((mean, variance), running, strict=True):
            variable.assign(value)
        return y + mean * variance if shows_statistics else y

    shape = (2, 2, 2, 3)
    program = Program(tmp_path, step, ROW, [1.0, 2.0, 3.0], shape=shape)
    calls = random_calls(shape)
    results = check(tmp_path, calls, program.outputs_of(calls), targets=WITHOUT_MICRO)
    assert bool(layers_of(results["onnx"])) == shows_statistics


def test_variable_that_starts_as_a_negative_zero(tmp_path):
    def step(x, last):
        sign = tf.sign(1 / last)
        last.assign(x)
        return sign

    program, calls = Program(tmp_path, step, [-0.0] * 3), random_calls([3])
    check(tmp_path, calls, program.outputs_of(calls), targets=["onnx"])
