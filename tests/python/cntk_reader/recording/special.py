"""Files that are not simply the function that computes their outputs, for record.py.

Each entry returns that function, what a conversion must hold, and what saves the file.
"""

import tempfile
from functools import partial
from pathlib import Path

import cntk as C
import dictionary
import numpy as np
from cntk import layers as L
from cntk.misc.optimized_rnnstack_converter import convert_optimized_rnnstack
from models import rows, steps

ONE_LSTM = {"fused": {"LSTM": 1}, "bidirectional": 0, "loops": 0}


def checkpoint(loss, lists_model):
    prediction = L.Dense(2)(L.Fold(L.LSTM(3))(steps()))
    labels = rows(2, "labels")
    criterion = loss(prediction, labels), C.classification_error(prediction, labels)
    learner = C.sgd(prediction.parameters, 0.1)
    trainer = C.Trainer(prediction if lists_model else None, criterion, [learner])
    return prediction, ONE_LSTM, trainer.save_checkpoint


def ctc_checkpoint():
    """This loss has no dynamic axes, so the trainer adds no sum that would mark it."""
    prediction = L.Dense(4)(L.Recurrence(L.LSTM(3))(steps()))
    labels = C.sequence.input_variable(4, name="labels")
    loss = C.forward_backward(C.labels_to_graph(labels), prediction, 3)
    criterion = loss, C.edit_distance_error(prediction, labels)
    trainer = C.Trainer(prediction, criterion, [C.sgd(prediction.parameters, 0.1)])
    return prediction, ONE_LSTM, trainer.save_checkpoint


def own_loss(prediction, labels):
    return C.reduce_sum(C.abs(prediction - labels))


def rnn_stack(kind, layers, bidirectional):
    """It runs only on a GPU, so the outputs come from CNTK's own conversion for CPUs."""
    blob = C.parameter((C.InferredDimension, C.InferredDimension), init=C.glorot_uniform())
    stack = C.optimized_rnnstack(steps(), blob, 2, layers, bidirectional, kind)
    blob.value = np.random.RandomState(0).uniform(-0.9, 0.9, blob.shape).astype(np.float32)
    function = C.times(stack, np.eye(stack.shape[0], dtype=np.float32))
    fused = {"LSTM" if kind == "lstm" else "RNN": layers}
    expected = {"fused": fused, "bidirectional": layers * bidirectional, "loops": 0}
    return convert_optimized_rnnstack(function), expected, function.save


def gru_stack():
    """CNTK has no conversion of a GRU stack, so this spells out cuDNN's equations and layout."""
    x = steps()
    blob = C.parameter((C.InferredDimension, C.InferredDimension), init=C.glorot_uniform())
    stack = C.optimized_rnnstack(x, blob, 2, 2, True, "gru")
    blob.value = np.random.RandomState(0).uniform(-0.9, 0.9, blob.shape).astype(np.float32)
    numbers = iter(blob.value.ravel())

    def take(*shape):
        return np.fromiter(numbers, np.float32, np.prod(shape)).reshape(shape)

    matrices = iter([(take(6, width), take(6, 2)) for width in (3, 3, 4, 4)])

    def direction(x, backwards):
        (w, r), input_bias, state_bias = next(matrices), take(6), take(6)

        def step(h, x):
            a, b = C.times(x, w.T.copy()) + input_bias, C.times(h, r.T.copy()) + state_bias
            reset, update = C.sigmoid(a[0:2] + b[0:2]), C.sigmoid(a[2:4] + b[2:4])
            return (1 - update) * C.tanh(a[4:6] + reset * b[4:6]) + update * h

        return L.Recurrence(step, backwards, C.constant(0, 2))(x)

    for _ in range(2):
        x = C.splice(direction(x, False), direction(x, True))
    return x, {"fused": {"GRU": 2}, "bidirectional": 2, "loops": 0}, stack.save


def primitives_without_a_function():
    """Python cannot make these, so their codes are written into a file, which CNTK then loads."""
    x = steps((2, 3))
    sigmoid, sum_all, log_softmax, pass_on, straight_through = 1, 18, 51, 56, 94
    codes = sigmoid, sum_all, log_softmax, pass_on, straight_through
    with tempfile.NamedTemporaryFile() as file:
        C.combine([C.abs(x, name=str(code)) for code in codes]).save(file.name)
        model = dictionary.decode(Path(file.name).read_bytes())
    for function in model["primitive_functions"]:
        function["op"] = int(function.get("name", function["op"]))
    function = C.load_model(dictionary.encode(model))
    return function, {"fused": {}, "bidirectional": 0, "loops": 0}, function.save


def unbound_placeholder():
    x = steps()
    function = L.Recurrence(L.LSTM(2))(x)
    hole = C.placeholder(x.shape, x.dynamic_axes, name="x")
    return function, ONE_LSTM, function.clone("share", {x: hole}).save


MODELS = {
    "checkpoint_with_model": partial(checkpoint, C.cross_entropy_with_softmax, True),
    "checkpoint_of_criterion": partial(checkpoint, C.squared_error, False),
    "checkpoint_with_own_loss": partial(checkpoint, own_loss, False),
    "checkpoint_with_ctc": ctc_checkpoint,
    "rnn_stack_lstm": partial(rnn_stack, "lstm", 3, True),
    "rnn_stack_tanh": partial(rnn_stack, "rnnTanh", 2, False),
    "rnn_stack_relu": partial(rnn_stack, "rnnReLU", 2, True),
    "rnn_stack_gru": gru_stack,
    "primitives_without_a_function": primitives_without_a_function,
    "unbound_placeholder": unbound_placeholder,
}
