import runpy

import onnx
import pytest

from cntk_reader.recordings import Recording
from support.program import ROOT


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    """An ONNX file with an LSTM and a GRU, as loops."""
    path = tmp_path_factory.mktemp("tagger") / "tagger.onnx"
    onnx.save(runpy.run_path(str(ROOT / "examples/make_model.py"))["tagger"](), path)
    return path


@pytest.fixture(scope="session")
def models(tmp_path_factory, tagger):
    """A recurrent model in each format, by the name that the report gives that format."""
    import tensorflow as tf
    import tf_keras as keras
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    folder = tmp_path_factory.mktemp("models")
    model = keras.Sequential([keras.Input((5, 3), batch_size=1), keras.layers.LSTM(4)])
    model.save(folder / "model.keras")
    model.save(folder / "model.h5")
    module = tf.Module()
    module.weights = model.weights
    call = tf.function(model).get_concrete_function(tf.TensorSpec([1, 5, 3], name="x"))
    tf.saved_model.save(module, folder / "saved_model", call)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved_model"))
    (folder / "model.tflite").write_bytes(converter.convert())
    frozen = convert_variables_to_constants_v2(call, lower_control_flow=False).graph
    (folder / "frozen.pb").write_bytes(frozen.as_graph_def().SerializeToString())
    (folder / "model.cntk").write_bytes(Recording("lstm").model)

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        weights, state = v1.Variable(tf.random.normal([7, 4], seed=1)), tf.zeros([1, 4])
        for x in tf.unstack(v1.placeholder(tf.float32, [5, 1, 3], "x")):
            state = tf.tanh(tf.concat([x, state], 1) @ weights)
        y = tf.identity(state, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "checkpoint/model"), write_meta_graph=False)
        graph = v1.graph_util.extract_sub_graph(session.graph_def, [y.op.name])
        v1.train.export_meta_graph(str(folder / "checkpoint/model.meta"), graph_def=graph)

    return {
        "onnx": tagger,
        "keras": folder / "model.keras",
        "keras-h5": folder / "model.h5",
        "tensorflow-savedmodel": folder / "saved_model",
        "tensorflow-graphdef": folder / "frozen.pb",
        "tensorflow-checkpoint": folder / "checkpoint",
        "tflite": folder / "model.tflite",
        "cntk": folder / "model.cntk",
    }
