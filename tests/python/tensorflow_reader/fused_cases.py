"""Cases for TensorFlow's fused recurrent operators."""

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells
from tf_keras.src.layers.rnn.gru_lstm_utils import canonical_to_params

from tensorflow_reader.harness import case, floats, i32

raw = tf.raw_ops
STEPS, BATCH, WIDTH, UNITS = 5, 2, 3, 4
X, STATE = floats(STEPS, BATCH, WIDTH), floats(BATCH, UNITS)


def weights(*shape):
    return floats(*shape) * 0.5


LSTM = {"w": weights(WIDTH + UNITS, 4 * UNITS), "b": weights(4 * UNITS)}
LSTM |= {name: weights(UNITS) for name in ("wci", "wcf", "wco")}
GRU = {"w_ru": weights(WIDTH + UNITS, 2 * UNITS), "b_ru": weights(2 * UNITS)}
GRU |= {"w_c": weights(WIDTH + UNITS, UNITS), "b_c": weights(UNITS)}


def lstm_step(**options):
    def build(x, c, h):
        return raw.LSTMBlockCell(x=x, cs_prev=c * 4, h_prev=h, **LSTM, **options)

    return case(build, X[0], STATE, -STATE)


def block_lstm(op, limit, results=slice(None), **options):
    def build(x, c, h, n):
        limit = tf.cast(n, tf.int64)
        return op(seq_len_max=limit, x=x, cs_prev=c * 4, h_prev=h, **LSTM, **options)[results]

    return case(build, X, STATE, -STATE, i32(limit))


C_AND_H = slice(1, None, 5)  # TensorFlow leaves the other results unwritten past the limit.

BLOCKS = [
    lstm_step(),
    lstm_step(forget_bias=0.3, cell_clip=-1, use_peephole=True),
    block_lstm(raw.BlockLSTM, STEPS),
    block_lstm(raw.BlockLSTM, 3, C_AND_H, cell_clip=-1, use_peephole=True),
    block_lstm(raw.BlockLSTMV2, STEPS, use_peephole=True, cell_clip=0.7),
    block_lstm(raw.BlockLSTMV2, 2, C_AND_H),
    block_lstm(raw.BlockLSTMV2, 0, C_AND_H),
    case(lambda x, h: raw.GRUBlockCell(x=x, h_prev=h, **GRU), X[0], STATE),
]


class CudnnCell:
    """One direction of one layer: a Keras cell on the CPU, and its part of cuDNN's blob."""

    def __init__(self, mode, width):
        self.mode = mode
        columns = {"lstm": 4, "gru": 3}.get(mode, 1) * UNITS
        self.arrays = [weights(width, columns), weights(UNITS, columns), weights(2, columns)]

    def _gates(self, array):
        gates = np.split(array, array.shape[-1] // UNITS, -1)
        return [gates[1], gates[0], gates[2]] if self.mode == "gru" else gates

    def matrices(self):
        return self._gates(self.arrays[0]) + self._gates(self.arrays[1])

    def biases(self):
        return self._gates(self.arrays[2][0]) + self._gates(self.arrays[2][1])

    def step(self, x, states):
        kernel, recurrent, bias = self.arrays
        if self.mode == "gru":
            cell = tf_keras.layers.GRUCell(UNITS, reset_after=True)
            cell.kernel, cell.recurrent_kernel, cell.bias = map(tf.constant, self.arrays)
        else:
            cell = (
                tf_keras.layers.LSTMCell(UNITS)
                if self.mode == "lstm"
                else tf_keras.layers.SimpleRNNCell(UNITS, self.mode.removeprefix("rnn_"))
            )
            cell.kernel, cell.recurrent_kernel, cell.bias = map(
                tf.constant, (kernel, recurrent, bias.sum(0))
            )
        return cell.call(x, states)[1]

    def run(self, xs, states, lengths, backwards):
        outputs = [None] * STEPS
        for t in reversed(range(STEPS)) if backwards else range(STEPS):
            is_real = (t < lengths)[:, None]
            after = self.step(xs[t], states)
            states = [tf.where(is_real, new, old) for new, old in zip(after, states, strict=True)]
            outputs[t] = tf.where(is_real, after[0], 0.0)
        return tf.stack(outputs), states


def cudnn(op, mode, layers=1, directions=1, lengths=(STEPS, STEPS), time_major=True):
    """The operators run only on a GPU, so Keras's cells are the reference."""
    widths = [WIDTH] + [directions * UNITS] * (layers - 1)
    cells = [CudnnCell(mode, width) for width in widths for _ in range(directions)]
    shape = (len(cells), BATCH, UNITS)
    state_count = 2 if mode == "lstm" else 1

    def laid_out(x):
        return x if time_major else tf.transpose(x, [1, 0, 2])

    def declared(state):
        return tf.reshape(state, shape if time_major else (BATCH, len(cells), UNITS))

    def build(x, h, c, n):
        matrices = [m for cell in cells for m in cell.matrices()]
        biases = [b for cell in cells for b in cell.biases()]
        options = {"sequence_lengths": n, "time_major": time_major} if op is raw.CudnnRNNV3 else {}
        results = op(
            input=laid_out(x),
            input_h=declared(h),
            input_c=declared(c),
            params=canonical_to_params(matrices, biases, [-1], transpose_weights=True),
            rnn_mode=mode,
            direction="bidirectional" if directions == 2 else "unidirectional",
            **options,
        )
        return [laid_out(results[0]), *(tf.reshape(s, shape) for s in results[1 : 1 + state_count])]

    def reference(x, h, c, n):
        finals = []
        for first in range(0, len(cells), directions):
            runs = [
                cells[i].run(x, [h[i], c[i]][:state_count], n, backwards=i > first)
                for i in range(first, first + directions)
            ]
            x = tf.concat([outputs for outputs, _ in runs], 2)
            finals += [states for _, states in runs]
        return [x, *(tf.stack(states) for states in zip(*finals, strict=True))]

    return case(build, X, floats(*shape), floats(*shape), i32(lengths), reference=reference)


def projected_lstm():
    """TensorFlow's LSTMCell with a projection, and the same weights from their canonical form."""
    outputs = 2
    kernel, bias = weights(WIDTH + outputs, 4 * UNITS), weights(4 * UNITS)
    projection = weights(UNITS, outputs)

    def canonical(array):
        i, candidate, f, o = np.split(array.T, 4)
        return [i, f, candidate, o]

    def build(x, h, c):
        params = raw.CudnnRNNCanonicalToParamsV2(
            num_layers=1,
            num_units=UNITS,
            input_size=WIDTH,
            num_proj=outputs,
            weights=[*canonical(kernel[:WIDTH]), *canonical(kernel[WIDTH:]), projection.T],
            biases=canonical(bias * 0.25) + canonical(bias * 0.75),
        )
        y, h, c, *_ = raw.CudnnRNNV3(
            input=x,
            input_h=h[None],
            input_c=c[None],
            params=params,
            sequence_lengths=[STEPS] * BATCH,
            num_proj=outputs,
        )
        return y, h[0], c[0]

    def reference(x, h, c):
        cell = legacy_cells.LSTMCell(UNITS, num_proj=outputs, forget_bias=0.0)
        cell._kernel, cell._bias, cell._proj_kernel = kernel, bias, projection
        steps = []
        for t in range(STEPS):
            _, (c, h) = cell.call(x[t], (c, h))
            steps.append(h)
        return tf.stack(steps), h, c

    return case(build, X, floats(BATCH, outputs), STATE, reference=reference)


def canonical_gru():
    """The blob that the operator makes of canonical weights is the one that Keras makes."""
    cell = CudnnCell("gru", WIDTH)

    def build():
        matrices = [matrix.T for matrix in cell.matrices()]
        return raw.CudnnRNNCanonicalToParams(
            num_layers=1,
            num_units=UNITS,
            input_size=WIDTH,
            weights=matrices,
            biases=cell.biases(),
            rnn_mode="gru",
        )

    return case(
        build, reference=lambda: canonical_to_params(cell.matrices(), cell.biases(), [-1], True)
    )


def skipped_input(mode, input_mode, holds_matrices=False):
    """The first layer has no matrix: its input goes to every gate."""
    first, second = CudnnCell(mode, UNITS), CudnnCell(mode, UNITS)
    gates = len(first.matrices()) // 2
    unused = first.matrices()[:gates] if holds_matrices else []
    first.arrays[0] = np.tile(np.eye(UNITS, dtype=np.float32), gates)

    def build(x, h):
        matrices = unused + first.matrices()[gates:] + second.matrices()
        params = canonical_to_params(matrices, first.biases() + second.biases(), [-1], True)
        h = tf.reshape(h, [2, BATCH, UNITS])
        return raw.CudnnRNN(
            input=x, input_h=h, input_c=h, params=params, rnn_mode=mode, input_mode=input_mode
        )[0]

    def reference(x, h):
        for cell, state in ((first, h[0]), (second, h[1])):
            states = [state] * (2 if mode == "lstm" else 1)
            x, _ = cell.run(x, states, tf.constant([STEPS] * BATCH), backwards=False)
        return x

    return case(build, floats(STEPS, BATCH, UNITS), floats(2, BATCH, UNITS), reference=reference)


CUDNN = [
    skipped_input("lstm", "skip_input"),
    skipped_input("gru", "auto_select", holds_matrices=True),
    projected_lstm(),
    canonical_gru(),
    cudnn(raw.CudnnRNN, "lstm"),
    cudnn(raw.CudnnRNN, "rnn_tanh", layers=2),
    cudnn(raw.CudnnRNNV2, "gru", layers=2, directions=2),
    cudnn(raw.CudnnRNNV3, "lstm", layers=2, directions=2, lengths=(2, 4), time_major=False),
    cudnn(raw.CudnnRNNV3, "rnn_relu", directions=2, lengths=(5, 1)),
]

GROUPS = {"blocks": BLOCKS, "cudnn": CUDNN}
