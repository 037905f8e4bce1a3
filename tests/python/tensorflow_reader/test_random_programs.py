"""Random nests of loops, conditionals and lists compute what they do in TensorFlow."""

import random

import tensorflow as tf

from tensorflow_reader.harness import check_graph, floats, i32, new_graph, v1

WIDTH = 3


class Program:
    """Each construct takes the visible [B,WIDTH] tensors and integers, and returns new tensors."""

    def __init__(self, seed, sequence):
        self.rng = random.Random(seed)
        self.sequence = sequence

    def block(self, values, numbers, depth):
        """Returns two tensors."""
        values = list(values)
        for _ in range(self.rng.randint(1, 2)):
            constructs = [self.arithmetic, self.conditional, self.loop, self.walk]
            values += self.rng.choice(constructs[: 4 if depth else 1])(values, numbers, depth - 1)
        return [values[-1], self.rng.choice(values)]

    def arithmetic(self, values, numbers, _depth):
        x, y = values[-1], self.rng.choice(values)
        number = tf.cast(self.rng.choice(numbers), tf.float32)
        weights = [[self.rng.uniform(-1, 1) for _ in range(WIDTH)] for _ in range(WIDTH)]
        formulas = [
            lambda: tf.tanh(x @ weights + y),
            lambda: tf.sigmoid(x) * y,
            lambda: (x - y + number) * 0.25,
            lambda: tf.where(number > 1, x, -y),
        ]
        return [self.rng.choice(formulas)()]

    def conditional(self, values, numbers, depth):
        flag = self.rng.choice(numbers) < self.rng.choice([*numbers, 1, 2])
        return tf.cond(
            flag,
            lambda: self.block(values, numbers, depth),
            lambda: self.block(values, numbers, depth),
        )

    def loop(self, values, numbers, depth):
        first, stride = self.rng.randint(0, 1), self.rng.randint(1, 2)
        end = self.rng.choice(numbers)

        def step(i, *states):
            return [i + stride, *self.block([*values, *states], [*numbers, i], depth)]

        initial = [first, values[-1], self.rng.choice(values)]
        return tf.while_loop(lambda i, *_: i < end, step, initial)[1:]

    def walk(self, values, numbers, depth):
        """Reads the sequence, perhaps only in part, and collects a value from each step."""
        steps = tf.shape(self.sequence)[0]
        end = self.rng.choice([steps, tf.clip_by_value(self.rng.choice(numbers), 1, steps)])
        source = tf.TensorArray(tf.float32, steps, element_shape=[None, WIDTH]).unstack(
            self.sequence
        )
        read_at, write_at = (
            self.rng.choice([lambda t: t, lambda t: end - 1 - t]) for _ in range(2)
        )

        def step(t, state, collected):
            state, output = self.block(
                [*values, source.read(read_at(t)), state], [*numbers, t], depth
            )
            return t + 1, state, collected.write(write_at(t), output)

        initial = (0, values[-1], tf.TensorArray(tf.float32, end, element_shape=[None, WIDTH]))
        _, state, collected = tf.while_loop(lambda t, *_: t < end, step, initial)
        outputs = collected.stack()
        return [state + outputs[0] * 0.5, tf.reduce_mean(tf.cumsum(outputs), 0) * 0.5]


def test_random_control_flow(random_seed):
    with new_graph(functional=random_seed % 2):
        sequence = v1.placeholder(tf.float32, [None, None, WIDTH])
        m, n = v1.placeholder(tf.int32, []), v1.placeholder(tf.int32, [])
        outputs = Program(random_seed, sequence).block([sequence[0]], [m, n], depth=2)
        outputs = [tf.identity(output) for output in outputs]
    sizes = [(4, 2, 0, 3), (1, 1, 2, 1), (3, 5, 4, -1)]
    check_graph(
        outputs, *({sequence: floats(t, b, WIDTH), m: i32(i), n: i32(j)} for t, b, i, j in sizes)
    )
