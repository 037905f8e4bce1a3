"""Functions applied to Keras tensors: keras.ops in Keras 3, and TensorFlow's in Keras 2."""

import json
import operator

import numpy as np

from keras_reader.harness import check, model_of, save
from keras_reader.test_signal import keras_signal, tensorflow_signal
from support import convert, expect_refusal, run

RANDOM = np.random.default_rng(0).standard_normal((4, 5), np.float32)


def operators(x, y):
    binary = [operator.add, operator.sub, operator.mul, operator.gt, operator.le, operator.lt]
    return [
        *(f(x, y) for f in binary),
        2 - x,
        x >= 0.25,
        x / (abs(y) + 1),
        -(x**2),
        x * np.arange(4, dtype=np.float32),
        (x > 0) & ~(y > 0) | (x > 1),
        x[:, -1],
        x[:, 1:, ::2],
        x[:, None, ::-1],
        x[:, 3:0:-2, -3:-1],
        x[:, -7::-1],
    ]


def test_keras_ops(keras3):
    ops = keras3.ops
    unary = (
        "abs absolute ceil copy cos elu erf exp floor gelu hard_sigmoid hard_silu leaky_relu "
        "log_sigmoid log_softmax negative ones_like relu relu6 selu sigmoid sign silu sin softmax "
        "softplus softsign square stop_gradient tanh zeros_like flip normalize"
    )
    bounded = "arccos arcsin arcsinh arctan arctanh cosh expm1 round sinh tan"
    reductions = "amax amin argmax argmin cumsum logsumexp max mean min prod std sum var"

    def build(L, x, y):
        positive = ops.abs(x) + 0.5
        index = ops.argmax(x, axis=2)
        return [
            *operators(x, y),
            *(getattr(ops, name)(x) for name in unary.split()),
            *(f(positive) for f in [ops.log, ops.log1p, ops.reciprocal, ops.rsqrt, ops.sqrt]),
            *(getattr(ops, name)(x, axis=1) for name in reductions.split()),
            *(f(x, y) for f in [ops.maximum, ops.minimum, ops.equal, ops.not_equal]),
            *(f(x > 0, axis=(1, 2), keepdims=True) for f in [ops.any, ops.all]),
            x[..., 0],
            ops.mean(x),
            ops.sum(ops.cast(x > -1, "uint8") * 100, axis=2),
            ops.divide(index, 2),
            ops.true_divide(x, positive),
            ops.gelu(x, approximate=False),
            ops.where(x > 0, y, -1.0),
            ops.clip(x, -0.5, 0.25),
            ops.cast(x, "int32"),
            ops.convert_to_tensor(index, "float32"),
            ops.matmul(x, ops.swapaxes(y, 1, 2)),
            ops.einsum("btc,bsc->bts", x, y),
            ops.broadcast_to(ops.mean(x, axis=(0, 1)), (2, 4)),
            ops.concatenate([x, y], axis=-1),
            ops.stack([x, y], axis=-1),
            ops.squeeze(ops.expand_dims(x, -1), -1),
            ops.transpose(x, (0, 2, 1)),
            ops.reshape(x, (-1, 2)),
            ops.tile(x, (2, 3)),
            ops.repeat(x, 2, axis=2),
            ops.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=2.0),
            ops.pad(x, ((0, 0), (1, 2), (0, 1)), mode="reflect"),
            ops.take(x, np.array([3, 0]), axis=2),
            ops.one_hot(index, 4),
            *ops.split(x, 2, axis=2),
            *ops.split(x, [1, 3], axis=2),
            *ops.unstack(x, axis=2),
            *(getattr(ops, name)(ops.tanh(x) * 0.9) for name in bounded.split()),
            *(f(positive + 1) for f in [ops.arccosh, ops.log2, ops.log10]),
            *(f(x, y) for f in [ops.arctan2, ops.divide_no_nan]),
            *(f(1 / x) for f in [ops.isfinite, ops.isinf]),
            *(f(x, axis=1) for f in [ops.argsort, ops.cumprod, ops.norm, ops.sort]),
            ops.isnan(x / x),
            ops.mod(x, 0.75),
            ops.logical_xor(x > 0, y > 0),
            ops.norm(x, 1, -1, keepdims=True),
            *ops.moments(x, [1, 2]),
            *ops.top_k(x, 2),
            ops.dot(x, RANDOM[:, :3]),
            ops.tensordot(x, RANDOM, 1),
            ops.tensordot(x, y, [[2, 1], [2, 1]]),
            ops.moveaxis(x, 0, -1),
            ops.roll(x, 2, axis=1),
            ops.slice(x, (0, 1, 1), (1, 2, 3)),
            ops.take_along_axis(x, ops.expand_dims(index, -1), 2),
            ops.tril(x, 1),
            ops.triu(x),
            ops.pad(x, ((0, 0), (1, 2), (0, 1)), mode="symmetric"),
        ]

    model = model_of(keras3, build, (None, 4), (None, 4))
    signals = model_of(keras3, lambda L, x: keras_signal(ops, x), (None,))
    used = {layer["class_name"] for m in (model, signals) for layer in m.get_config()["layers"]}
    recorded_by_older_releases = {"Amax", "Amin"}
    assert set(run("ops", "keras-ops").stdout.split()) <= used | recorded_by_older_releases
    check(model)


def test_tensorflow_functions(keras2):
    import tensorflow as tf
    from tf_keras.src.layers.core.tf_op_layer import TFOpLambda

    m, nn = tf.math, tf.nn
    unary = [m.ceil, m.cos, m.erf, m.exp, m.floor, m.sigmoid, m.sign, m.sin, m.softplus, m.square]
    unary += [m.tanh, nn.elu, nn.gelu, nn.leaky_relu, nn.log_softmax, nn.relu, nn.relu6, nn.selu]
    unary += [nn.silu, nn.softmax, nn.softsign, tf.identity, tf.stop_gradient, tf.ones_like]
    unary += [tf.zeros_like, tf.shape, tf.convert_to_tensor]
    reductions = [m.argmax, m.argmin, m.cumsum, m.l2_normalize, m.reduce_logsumexp, m.reduce_max]
    reductions += [m.reduce_mean, m.reduce_min, m.reduce_prod, m.reduce_std, m.reduce_sum]
    reductions += [m.reduce_variance]

    bounded = [m.acos, m.asin, m.asinh, m.atan, m.atanh, m.cosh, m.expm1, m.log_sigmoid, m.round]
    bounded += [m.sinh, m.tan]

    def build(L, x, y):
        positive = abs(x) + 0.5
        lengths = m.argmax(y[:, 1], axis=1)
        return [
            *operators(x, y),
            *(f(x) for f in unary),
            *(f(positive) for f in [m.log, m.log1p, m.reciprocal, m.rsqrt, m.sqrt]),
            *(f(x, axis=1) for f in reductions),
            *(f(x, y) for f in [m.add, m.maximum, m.minimum, m.equal, m.not_equal]),
            *(f(x > 0, axis=(1, 2), keepdims=True) for f in [m.reduce_any, m.reduce_all]),
            m.cumsum(x, axis=1, exclusive=True, reverse=True),
            tf.where(x > 0, y, -1.0),
            tf.clip_by_value(x, -0.5, 0.25),
            tf.cast(x, tf.int32),
            tf.matmul(x, y, transpose_b=True),
            tf.broadcast_to(x[:, :1], tf.shape(y)),
            tf.concat([x, y], axis=-1),
            tf.stack([x, y], axis=-1),
            tf.squeeze(tf.expand_dims(x, -1), -1),
            tf.transpose(x, (0, 2, 1)),
            tf.reshape(x, (tf.shape(x)[0], -1, 2)),
            tf.reverse(x, [1]),
            tf.tile(x, (1, 2, 3)),
            tf.repeat(x, 2, axis=2),
            tf.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=2.0),
            tf.gather(x, [3, 0], axis=2),
            tf.one_hot(m.argmax(x, axis=2), 4),
            x[:, : tf.shape(y)[1] - 1],
            *tf.split(x, 2, axis=2),
            *tf.split(x, [1, -1, 1], axis=2),
            *tf.unstack(x, axis=2),
            *(f(tf.tanh(x) * 0.9) for f in bounded),
            *(f(x, y) for f in [m.atan2, m.divide_no_nan, m.multiply_no_nan, m.squared_difference]),
            *(
                f(x, positive)
                for f in [m.divide, m.floordiv, m.floormod, operator.floordiv, tf.realdiv]
            ),
            *(f(1 / x) for f in [m.is_finite, m.is_inf]),
            *(f(x, axis=1) for f in [m.cumprod, tf.argsort, tf.norm, tf.sort]),
            m.acosh(positive + 1),
            m.is_nan(x / x),
            # Today's TensorFlow records the parts of these, unless it is told otherwise.
            *(TFOpLambda(f)(x, positive) for f in [m.divide, m.floordiv]),
            TFOpLambda(m.logical_xor)(x > 0, y > 0),
            TFOpLambda(tf.linalg.matvec)(x, y[:, 0]),
            *TFOpLambda(nn.moments)(x, [1], keepdims=True),
            m.add_n([x, y, x]),
            tf.sort(x, direction="DESCENDING"),
            tf.norm(x, np.inf, 2, keepdims=True),
            nn.bias_add(x, RANDOM[:, 0]),
            *m.top_k(x, 2),
            tf.tensordot(x, RANDOM, 1),
            tf.tensordot(x, RANDOM.T, [2, 1]),
            tf.tensordot(x, y, [[2, 1], [2, 1]]),
            tf.tensordot(x[:, 0], RANDOM[0], 0),
            tf.linalg.matvec(x, y[:, 0]),
            tf.linalg.matrix_transpose(x),
            tf.linalg.band_part(x, 1, 0),
            tf.roll(x, 2, 1),
            tf.slice(x, [0, 1, 1], [-1, tf.shape(y)[1] - 2, 2]),
            tf.gather(x, m.argmax(y, axis=1), batch_dims=1),
            tf.gather_nd(x, [[0, 1], [2, 0]]),
            tf.pad(x, ((0, 0), (1, 2), (0, 1)), "SYMMETRIC"),
            tf.ensure_shape(x, [None, None, 4]),
            tf.reverse_sequence(x, lengths, 1),
            tf.sequence_mask(lengths),
            tf.sequence_mask(positive[:, 0, 0]),
            tf.zeros(tf.shape(x)[0]),
            tf.sequence_mask(lengths, tf.shape(x)[1], tf.float32),
            tf.range(tf.shape(x)[1]),
            tf.range(1, tf.shape(x)[1], 2, tf.float32),
            tf.zeros([tf.shape(x)[0], 2]),
            tf.ones(tf.shape(x), tf.int32),
            tf.fill(tf.shape(x), 2.5),
        ]

    model = model_of(keras2, build, (None, 4), (None, 4))
    signals = model_of(keras2, lambda L, x: tensorflow_signal(x), (None,))
    layers = [
        item for m in (model, signals) for item in json.loads(m.to_json())["config"]["layers"]
    ]
    used = {f"tf.{layer['config'].get('function')}".replace("compat.v1.", "") for layer in layers}
    assert set(run("ops", "keras-functions").stdout.split()) <= used
    check(model, files=["h5"])


def test_integers_that_need_64_bits(keras2, tmp_path):
    import tensorflow as tf

    def filled(value):
        return model_of(keras2, lambda L, x: tf.fill(tf.shape(x), value), (4,))

    (got,) = convert(save(filled(2**40 + 1), tmp_path, "h5")).run({"x0": np.zeros((2, 4), "f")})
    assert got.dtype == np.int64 and (got == 2**40 + 1).all()
    path = save(filled(2**60 + 1), tmp_path, "h5")
    expect_refusal(path, "unsupported-feature", mentions="more than 53 bits")


def test_moments_of_integers_are_refused(keras3, tmp_path):
    model = model_of(keras3, lambda L, x: keras3.ops.moments(x, [1]), (4,), dtype="int32")
    expect_refusal(save(model, tmp_path, "keras"), "unsupported-feature", mentions="works on i32")
