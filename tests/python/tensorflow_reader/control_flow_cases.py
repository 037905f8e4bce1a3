"""Cases for loops, conditionals and lists. Each is built both as TF1's frames and as functions."""

import numpy as np
import tensorflow as tf

from tensorflow_reader.harness import case, f32, floats, i32

raw = tf.raw_ops
YES, NO = np.array(True), np.array(False)


def repeat(count, step, *initial, **options):
    """The values after `count` steps, each of which also gets its index."""
    return tf.while_loop(
        lambda i, *_: i < count,
        lambda i, *values: (i + 1, *tf.nest.flatten(step(i, *values))),
        (0, *initial),
        **options,
    )[1:]


def nested_loops(x, n):
    return repeat(n, lambda i, y: repeat(i, lambda _, z: tf.tanh(z + x), y), x)


def conditional_in_loop(x, n):
    return repeat(n, lambda i, y: tf.cond(tf.equal(i % 2, 0), lambda: y * x, lambda: y - 1), x)


def loop_in_conditional(x, flag):
    return tf.cond(flag, lambda: repeat(3, lambda _, y: tf.sin(y) + x, x)[0], lambda: -x)


def loop_in_condition(x):
    def is_small(y):
        return tf.reduce_sum(repeat(2, lambda _, z: z * 2, y)[0]) < 100

    return tf.while_loop(is_small, lambda y: [y + 1], [x])


def nested_conditionals(x, p, q):
    return tf.cond(
        p,
        lambda: tf.cond(q, lambda: x + 1, lambda: x * 2),
        lambda: tf.cond(p, lambda: x, lambda: -x),
    )


def conditionals_in_a_row(x, flag):
    y, z = tf.cond(flag, lambda: (x + 1, tf.constant(2.0)), lambda: (x, tf.reduce_sum(x)))
    return tf.cond(flag, lambda: y * z, lambda: y - z)


def guarded_gather(x, i):
    return tf.cond(i < tf.shape(x)[0], lambda: tf.gather(x, i), lambda: tf.zeros([3]))


def growing_value(x, n):
    def step(_, y):
        return tf.concat([y, y[-1:] + tf.cast(tf.shape(y)[0], tf.float32)], 0)

    return repeat(n, step, x, shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, 3])))


def swapping_values(x, y, n):
    return repeat(n, lambda _, a, b, same: (b, a + same, same), x, y, x * 2)


def cases_by_index(x, i):
    return tf.switch_case(i, [lambda: x + 1, lambda: x * 2, lambda: -x])


def with_effects(x, flag):
    def checked(y):
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(y < 1e9), [y])]):
            return y + 1

    chosen = tf.switch_case(tf.cast(flag, tf.int32), [lambda: checked(x), lambda: x])
    return repeat(2, lambda _, y: tf.cond(flag, lambda: checked(y), lambda: y), chosen)


def calls(x):
    double = tf.function(lambda y: (y * 2, tf.math.top_k(y, 2).indices))
    return tf.function(lambda y: double(double(y)[0]))(x), tf.function(with_effects)(x, YES)


CONTROL_FLOW = [
    *(
        case(lambda x, n: repeat(n, lambda _, y: y * 0.5 + x, x), floats(2, 3), i32(n))
        for n in (0, 1, 4, -2)
    ),
    case(lambda x, n: repeat(9, lambda _, y: y + 1, x, maximum_iterations=n), floats(3), i32(4)),
    case(lambda x: tf.while_loop(lambda y: tf.norm(y) < 50, lambda y: [y * 2], [x]), floats(2, 3)),
    *(case(nested_loops, floats(2, 3), i32(n)) for n in (0, 4)),
    *(case(conditional_in_loop, floats(2, 3), i32(n)) for n in (0, 5)),
    *(case(loop_in_conditional, floats(2, 3), flag) for flag in (YES, NO)),
    case(loop_in_condition, f32([1, 2])),
    *(case(nested_conditionals, floats(3), p, q) for p in (YES, NO) for q in (YES, NO)),
    *(case(conditionals_in_a_row, floats(3), flag) for flag in (YES, NO)),
    *(case(guarded_gather, floats(2, 3), i32(i)) for i in (1, 7)),
    *(case(growing_value, floats(1, 3), i32(n)) for n in (0, 3)),
    case(swapping_values, floats(3), floats(3), i32(3)),
    *(case(cases_by_index, floats(3), i32(i)) for i in (0, 1, 2, 5, -1)),
    case(with_effects, floats(3), YES),
    case(calls, floats(2, 3)),
]


def array_of(x, **options):
    return tf.TensorArray(x.dtype, tf.shape(x)[0], clear_after_read=False, **options).unstack(x)


def dynamic_array(x, n):
    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    (array,) = tf.while_loop(
        lambda a: a.size() < n,
        lambda a: [a.write(a.size(), x * tf.cast(a.size(), tf.float32))],
        [empty],
    )
    return array.stack(), array.size()


def written_backwards(x):
    n = tf.shape(x)[0]
    source = array_of(x)
    (array,) = repeat(
        n, lambda i, a: a.write(n - 1 - i, source.read(i) * 2), tf.TensorArray(tf.float32, n)
    )
    return array.stack()


def reads_its_own_writes(x):
    first = tf.TensorArray(tf.float32, 4, clear_after_read=False).write(0, x)
    (array,) = repeat(3, lambda i, a: a.write(i + 1, tf.transpose(a.read(i)) + 1), first)
    return array.stack()


def partly_written(x, n):
    (array,) = repeat(
        n, lambda i, a: a.write(i, x), tf.TensorArray(tf.float32, 5, element_shape=[3])
    )
    return array.stack()


def scattered(x, order):
    array = tf.TensorArray(tf.float32, 3, clear_after_read=False).scatter(order, x)
    return array.stack(), array.gather([2, 0]), array.gather([0, 1]), array.concat()


def longer_than_its_tensor(x):
    return tf.TensorArray(tf.float32, 3).scatter([0, 1], x).write(2, x[0]).stack()


def raw_lists(x):
    kind = {"element_dtype": tf.float32, "element_shape": [3]}
    pushed = raw.EmptyTensorList(max_num_elements=-1, **kind)
    for i in range(3):
        pushed = raw.TensorListPushBack(input_handle=pushed, tensor=x[i])
    popped, last = raw.TensorListPopBack(input_handle=pushed, **kind)
    lists = [
        popped,
        raw.TensorListResize(input_handle=pushed, size=5),
        raw.TensorListScatter(tensor=x, indices=[2, 0, 1], element_shape=[3]),
        raw.TensorListScatterV2(tensor=x, indices=[3, 0, 1], element_shape=[3], num_elements=5),
    ]
    return last, [raw.TensorListStack(input_handle=each, **kind) for each in lists]


def resized_before_each_write(x, n):
    def write(i, items):
        is_short = i >= raw.TensorListLength(input_handle=items)
        roomy = tf.cond(
            is_short, lambda: raw.TensorListResize(input_handle=items, size=i + 1), lambda: items
        )
        return raw.TensorListSetItem(input_handle=roomy, index=i, item=x * tf.cast(i, tf.float32))

    kind = {"element_dtype": tf.float32, "element_shape": -1}
    (items,) = repeat(n, write, raw.TensorListReserve(num_elements=1, **kind))
    return raw.TensorListStack(input_handle=items, **kind)


LISTS = [
    case(lambda x: tf.map_fn(lambda row: row * tf.reduce_sum(row), x), floats(4, 3)),
    case(lambda x: tf.map_fn(lambda m: tf.map_fn(tf.cumsum, m), x), floats(2, 4, 3)),
    case(
        lambda x: [tf.scan(lambda a, e: a * 0.5 + e, x, reverse=r) for r in (False, True)],
        floats(4, 3),
    ),
    case(
        lambda x: [tf.foldl(lambda a, e: a - e * a, x), tf.foldr(lambda a, e: a - e * a, x)],
        floats(4, 3),
    ),
    case(lambda x, i: [array_of(x).read(i), array_of(x).size()], floats(4, 3), i32(2)),
    case(dynamic_array, floats(2, 3), i32(3)),
    case(written_backwards, floats(4, 3)),
    case(reads_its_own_writes, floats(3, 3)),
    *(case(partly_written, floats(3), i32(n)) for n in (0, 2)),
    case(scattered, floats(3, 2, 4), i32([2, 0, 1])),
    case(longer_than_its_tensor, floats(2, 3)),
    case(raw_lists, floats(3, 3)),
    case(resized_before_each_write, floats(2, 3), i32(3)),
]

GROUPS = {"control_flow": CONTROL_FLOW, "lists": LISTS}
