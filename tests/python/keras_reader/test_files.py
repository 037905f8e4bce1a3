"""How models are put together and saved, old files, and files that cannot be converted."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest

from keras_reader.harness import (
    FILES,
    check,
    is_keras3,
    model_of,
    predict,
    random_inputs,
    randomize,
    run,
    save,
)
from support import assert_close, convert, expect_refusal, program

SEQUENCE = (None, 4)
files = pytest.mark.parametrize("kind", FILES)


def names(ports):
    return [port.name for port in ports]


def tagger(keras):
    def build(L, x):
        return L.Dense(2, name="tags")(L.GRU(3, name="gru")(L.Dense(5, name="features")(x)))

    return randomize(model_of(keras, build, SEQUENCE))


def assert_converts_like(model, path, *options):
    inputs = random_inputs(model)
    result = convert(path, *options)
    assert_close(run(result, inputs), predict(model, inputs))
    return result


def test_interface(keras):
    def build(L, x, y):
        return [*L.LSTM(3, return_state=True, name="lstm")(x), L.Dense(1, name="score")(y)]

    graph = check(model_of(keras, build, SEQUENCE, (2,))).model.graph
    assert names(graph.input) == ["x0", "x1"]
    assert names(graph.output) == ["lstm", "lstm_1", "lstm_2", "score"]
    assert [d.dim_param or d.dim_value for d in graph.output[0].type.tensor_type.shape.dim] == [
        "batch",
        3,
    ]


def test_dictionaries_are_in_the_order_of_their_keys(keras, tmp_path):
    inputs = {"z": keras.Input((2,), name="z"), "a": keras.Input((3,), name="a")}
    outputs = {key: keras.layers.Dense(1, name=f"from_{key}")(x) for key, x in inputs.items()}
    graph = convert(save(keras.Model(inputs, outputs), tmp_path, "keras")).model.graph
    assert (names(graph.input), names(graph.output)) == (["a", "z"], ["from_a", "from_z"])


def test_sequential_built_by_its_first_call(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(3), keras.layers.GRU(2)])
    model.build((None, None, 4))
    check(model)


def test_nested_and_shared(keras):
    def build(L, a, b):
        shared = L.Dense(4)
        i = keras.Input(SEQUENCE)
        inner = keras.Model(i, L.LSTM(4, return_sequences=True, return_state=True)(shared(i)))
        chain = keras.Sequential([keras.Input(SEQUENCE), L.BatchNormalization(), L.Dense(4)])
        first, second = inner(chain(a)), inner(L.Dense(4)(shared(b)))
        return [first[2], *second, chain(second[0])]

    # Keras 2's .h5 loses the calls of a layer that two models share, and Keras cannot load it.
    check(
        model_of(keras, build, SEQUENCE, SEQUENCE), files=FILES if is_keras3(keras) else ["keras"]
    )


@pytest.mark.parametrize("frozen", [0, 1, "all"])
def test_frozen_layers_in_a_nested_model(keras, frozen):
    def build(L, x):
        layers = [L.Dense(4), L.BatchNormalization(), L.Dense(4), L.BatchNormalization()]
        inner = keras.Sequential([keras.Input(SEQUENCE), *layers])
        (inner if frozen == "all" else layers[frozen]).trainable = False
        return inner(x)

    check(model_of(keras, build, SEQUENCE))


@pytest.mark.parametrize("frozen", ["forward_layer", "backward_layer"])
def test_one_frozen_direction(keras, frozen):
    layer = keras.layers.Bidirectional(keras.layers.GRU(3))
    model = model_of(keras, lambda L, x: layer(x), SEQUENCE)
    getattr(layer, frozen).trainable = False
    check(model)


def test_many_layers_of_one_class(keras):
    check(keras.Sequential([keras.Input((3,)), *(keras.layers.Dense(3) for _ in range(12))]))


@files
def test_training_state_is_ignored(keras, kind, tmp_path):
    model = tagger(keras)
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(random_inputs(model)[0], np.zeros((3, 2), np.float32))
    assert_converts_like(model, save(model, tmp_path, kind))


@files
def test_cuts(keras, kind, tmp_path):
    model = tagger(keras)
    path = save(model, tmp_path, kind)
    front = convert(path, "--outputs", "features")
    back = convert(path, "--inputs", "features", "--shape", "features=B,T,5")
    inputs = random_inputs(model)
    assert_close(run(back, run(front, inputs)), predict(model, inputs))
    assert (front.fused, names(back.model.graph.input)) == ({}, ["features"])
    expect_refusal(path, "unknown-tensor", "--outputs", "nope", mentions=["nope", "features"])
    for option in ("--inputs", "--outputs"):
        expect_refusal(path, "unknown-tensor", option, "faetures", mentions="mean 'features'?")
    expect_refusal(path, "unknown-tensor", "--shape", "X0=B,T,9", mentions="mean 'x0'?")
    expect_refusal(path, "malformed-model", "--shape", "x0=B,T,9", mentions="features")


@files
def test_code_is_named_and_never_run(keras, kind, tmp_path):
    class Twice(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    def build(L, x):
        y = L.Lambda(lambda t: t + 1, name="plus_one")(L.GRU(3, name="gru")(x))
        return Twice(name="twice")(y)

    path = save(model_of(keras, build, SEQUENCE), tmp_path, kind)
    mentions = ["Lambda, at plus_one", "Twice, at twice", "SavedModel"]
    expect_refusal(path, "unsupported-operator", mentions=mentions)
    assert names(convert(path, "--outputs", "gru").model.graph.output) == ["gru"]


def test_users_class_with_a_built_in_name(keras, tmp_path):
    class Dense(keras.layers.Dense):
        def call(self, x):
            return -super().call(x)

    path = save(model_of(keras, lambda L, x: Dense(2)(x), SEQUENCE), tmp_path, "keras")
    expect_refusal(path, "unsupported-operator", mentions="Dense")


def test_users_activation(keras, tmp_path):
    def cube(x):
        return x * x * x

    model = model_of(keras, lambda L, x: L.Dense(2, activation=cube, name="d")(x), SEQUENCE)
    expect_refusal(save(model, tmp_path, "keras"), "unsupported-operator", mentions=["cube", "d"])


def test_dropout_that_stays_on(keras, tmp_path):
    model = model_of(keras, lambda L, x: L.Dropout(0.5)(x, training=True), SEQUENCE)
    expect_refusal(save(model, tmp_path, "h5"), "unsupported-feature", mentions="training=True")


def test_weights_only(keras, tmp_path):
    path = tmp_path / ("model.weights.h5" if is_keras3(keras) else "weights.h5")
    tagger(keras).save_weights(str(path))
    expect_refusal(path, "unknown-format", mentions="only weights")


def test_other_hdf5(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["samples"] = np.zeros(3)
    expect_refusal(tmp_path / "data.h5", "unknown-format", mentions="no Keras model")


@files
def test_cut_short(keras3, kind, tmp_path):
    whole = save(tagger(keras3), tmp_path, kind).read_bytes()
    for length in (100, len(whole) // 2, len(whole) - 10):
        expect_refusal(whole[:length], "malformed-model", mentions="cut short")


@pytest.fixture(scope="module")
def small_h5(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "model.h5"
    settings = {"name": "a", "units": 3, "activation": "tanh", "batch_input_shape": [None, None, 4]}
    write_old_file(path, "2.2.4", [("SimpleRNN", settings, [(4, 3), (3, 3), (3,)])])
    return path.read_bytes()


def test_damaged_hdf5_never_crashes(random_seed, small_h5, tmp_path):
    rng = np.random.default_rng(random_seed)
    content = np.frombuffer(small_h5, np.uint8).copy()
    content[rng.integers(8, len(content), 20)] = rng.choice([1, 128, 255], 20)
    (tmp_path / "model.h5").write_bytes(content.tobytes())
    done = program.run("inspect", tmp_path / "model.h5")
    assert done.returncode in (0, 1)
    assert "[internal]" not in done.stderr


def test_bad_checksum(keras3, tmp_path):
    model = tagger(keras3)
    whole = save(model, tmp_path, "keras").read_bytes()
    kernel = model.get_weights()[0].tobytes()
    assert kernel in whole
    expect_refusal(whole.replace(kernel, kernel[::-1]), "malformed-model", mentions="damaged")


def test_unpacked_and_recompressed_archives(keras3, tmp_path):
    model = tagger(keras3)
    with zipfile.ZipFile(save(model, tmp_path, "keras")) as archive:
        archive.extractall(tmp_path / "folder")
    with zipfile.ZipFile(tmp_path / "again", "w", zipfile.ZIP_DEFLATED) as archive:
        for member in (tmp_path / "folder").iterdir():
            archive.write(member, member.name)
    assert_converts_like(model, tmp_path / "folder")
    assert_converts_like(model, tmp_path / "again")


@pytest.mark.parametrize("stem", ["_layer_checkpoint_dependencies/", "layers\\"])
def test_older_paths_in_an_archive(keras2, stem, tmp_path):
    """Keras 2.13 has another name for the layers and skips counters; Windows has backslashes."""
    model = tagger(keras2)
    with zipfile.ZipFile(save(model, tmp_path, "keras")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    weights = io.BytesIO(members["model.weights.h5"])
    with h5py.File(weights, "r+") as file:
        for name in list(file["layers"]):
            file.move(f"layers/{name}", stem + name.replace("_1", "_2"))
    with zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        for name, content in (members | {"model.weights.h5": weights.getvalue()}).items():
            archive.writestr(name, content)
    assert_converts_like(model, tmp_path / "old.keras")


def test_weights_in_another_file_are_not_read(keras2, tmp_path):
    path = save(tagger(keras2), tmp_path, "h5")
    (tmp_path / "other").write_bytes(bytes(8))
    with h5py.File(path, "r+") as file:
        group = file["model_weights/tags/tags"]
        del group["bias:0"]
        group.create_dataset("bias:0", (2,), "f4", external=[(str(tmp_path / "other"), 0, 8)])
    expect_refusal(path, "unsupported-feature", mentions="another file")


@pytest.mark.parametrize(
    ("edit", "mention"),
    [
        (lambda layer: layer["config"].update(units=7), "weight 0"),
        (lambda layer: layer["config"].update(units="many"), "units"),
        (lambda layer: layer["config"].update(use_bias=False), "3 weights"),
        (lambda layer: layer.update(inbound_nodes=[[["nope", 0, 0, {}]]]), "nope"),
        (lambda layer: layer.update(inbound_nodes=[[["tags", 0, 0, {}]]]), "itself"),
    ],
)
def test_inconsistent_description(keras2, edit, mention, tmp_path):
    path = save(tagger(keras2), tmp_path, "h5")
    with h5py.File(path, "r+") as file:
        description = json.loads(file.attrs["model_config"])
        edit(description["config"]["layers"][2])
        file.attrs["model_config"] = json.dumps(description)
    expect_refusal(path, "malformed-model", mentions=mention)


# Files of releases that no longer install are written here, and Keras 2 loads their weights.


def write_old_file(path, version, layers):
    """A Sequential of (class, settings, weights). The names are TensorFlow's."""
    with h5py.File(path, "w") as file:
        entries = [{"class_name": name, "config": config} for name, config, _ in layers]
        description = {"class_name": "Sequential", "config": entries}
        file.attrs["model_config"] = np.bytes_(json.dumps(description))
        root = file.create_group("model_weights")
        if version:
            root.attrs["keras_version"] = file.attrs["keras_version"] = np.bytes_(version)
        root.attrs["layer_names"] = [np.bytes_(config["name"]) for _, config, _ in layers]
        rng = np.random.default_rng(0)
        for _, config, shapes in layers:
            group = root.create_group(config["name"])
            group.attrs["weight_names"] = [np.bytes_(f"w{i}:0") for i in range(len(shapes))]
            for i, shape in enumerate(shapes):
                group[f"w{i}:0"] = rng.uniform(-0.5, 0.5, shape).astype(np.float32)


def twin_of(keras2, path, layers):
    from tf_keras.src.saving.legacy.hdf5_format import load_weights_from_hdf5_group

    model = keras2.Sequential([keras2.Input(SEQUENCE), *layers])
    with h5py.File(path) as file:
        load_weights_from_hdf5_group(file["model_weights"], model)
    return model


def test_keras_1(keras2, tmp_path):
    def recurrent(name, inputs, units, gates):
        settings = {"name": name.lower(), "output_dim": units, "return_sequences": True}
        settings |= {"activation": "tanh", "inner_activation": "hard_sigmoid"}
        return name, settings, [(inputs, units), (units, units), (units,)] * gates

    conv = {"name": "conv", "nb_filter": 5, "filter_length": 2, "border_mode": "same"}
    conv |= {"activation": "relu", "bias": True, "subsample_length": 1}
    conv |= {"batch_input_shape": [None, None, 4], "input_dtype": "float32"}
    layers = [
        ("Convolution1D", conv, [(2, 1, 4, 5), (5,)]),
        ("MaxPooling1D", {"name": "pool", "pool_length": 2, "stride": 1}, []),
        recurrent("LSTM", 5, 3, 4),
        recurrent("GRU", 3, 2, 3),
        ("TimeDistributedDense", {"name": "dense", "output_dim": 6}, [(2, 6), (6,)]),
    ]
    write_old_file(tmp_path / "old.h5", None, layers)
    L, old = keras2.layers, {"recurrent_activation": "hard_sigmoid", "return_sequences": True}
    twin = [L.Conv1D(5, 2, padding="same", activation="relu"), L.MaxPooling1D(2, 1)]
    twin += [L.LSTM(3, **old), L.GRU(2, reset_after=False, **old), L.Dense(6)]
    result = assert_converts_like(twin_of(keras2, tmp_path / "old.h5", twin), tmp_path / "old.h5")
    assert (result.fused, names(result.model.graph.input)) == (
        {"LSTM": 1, "GRU": 1},
        ["conv_input"],
    )


def test_cudnn_layers(keras2, tmp_path):
    first = {"name": "a", "units": 3, "return_sequences": True}
    first |= {"batch_input_shape": [None, None, 4], "dtype": "float32"}
    layers = [
        ("CuDNNLSTM", first, [(4, 12), (3, 12), (24,)]),
        ("CuDNNGRU", {"name": "b", "units": 5}, [(3, 15), (5, 15), (30,)]),
    ]
    write_old_file(tmp_path / "gpu.h5", "2.2.4", layers)
    twin = [keras2.layers.LSTM(3, return_sequences=True), keras2.layers.GRU(5)]
    result = assert_converts_like(twin_of(keras2, tmp_path / "gpu.h5", twin), tmp_path / "gpu.h5")
    assert result.fused == {"LSTM": 1, "GRU": 1}
