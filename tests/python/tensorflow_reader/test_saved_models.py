"""SavedModels and checkpoints: finding their files, their variables, and their signatures."""

import random
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.training.saving import saveable_object

from streaming.harness import Stream
from support import assert_close, convert, expect_refusal
from tensorflow_reader import variable_cases
from tensorflow_reader.harness import floats, names, new_graph, new_session, v1

X = floats(2, 3)
ROWS = tf.TensorSpec([None, 3])


class Network(tf.Module):
    def __init__(self):
        # Equal names, so that only the structure can tell the variables apart.
        self.first = tf.Variable(floats(3, 3), name="w")
        self.second = tf.Variable(floats(3, 3), name="w")
        self.unused = tf.Variable(floats(500))
        self.captured = tf.constant(floats(200, 3))

    @tf.function(input_signature=[ROWS, ROWS])
    def both(self, x, h):
        hidden = tf.tanh(x @ self.first + h, "hidden")
        return {"z": hidden @ self.second, "a": hidden + self.captured[7]}

    @tf.function(input_signature=[ROWS])
    def one(self, x):
        return {"y": x @ self.second}


@pytest.fixture(scope="module")
def network():
    return Network()


@pytest.fixture(scope="module")
def pristine(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    tf.saved_model.save(network, folder, {"serving_default": network.both, "other": network.one})
    return folder


@pytest.fixture
def saved(pristine, tmp_path):
    return Path(shutil.copytree(pristine, tmp_path / "model"))


def shard_of(saved):
    return saved / "variables/variables.data-00000-of-00001"


def check_network(result, network):
    assert [port.name for port in result.model.graph.input] == ["h", "x"]
    assert [port.name for port in result.model.graph.output] == ["a", "z"]
    expected = network.both(X, X * 2)
    assert_close(result.run({"x": X, "h": X * 2}), [expected["a"], expected["z"]])


@pytest.mark.parametrize(
    "name",
    [
        "",
        "saved_model.pb",
        "fingerprint.pb",
        "variables",
        "variables/variables",
        "variables/variables.index",
        "variables/variables.data-00000-of-00001",
    ],
)
def test_a_saved_model_by_any_of_its_names(saved, network, name):
    check_network(convert(saved / name), network)


def test_a_saved_model_in_the_text_format(saved, network):
    binary = saved / "saved_model.pb"
    (saved / "saved_model.pbtxt").write_text(
        str(saved_model_pb2.SavedModel.FromString(binary.read_bytes()))
    )
    binary.unlink()
    check_network(convert(saved), network)


def test_signatures(saved, network):
    assert_close(convert(saved, "--signature_def", "other").run({"x": X}), [network.one(X)["y"]])
    expect_refusal(
        saved, "unknown-tensor", "--signature_def", "no", mentions="other, serving_default"
    )
    expect_refusal(saved, "unknown-tensor", "--signature", "otehr", mentions="mean 'other'?")
    expect_refusal(
        saved, "unknown-tensor", "--signature", "other", "--outputs", "Y", mentions="mean 'y'"
    )


def test_a_signature_must_exist_and_be_unambiguous(network, tmp_path):
    tf.saved_model.save(network, tmp_path, {"a": network.both, "b": network.one})
    expect_refusal(tmp_path, "ambiguous-interface", mentions=["--signature_def", "a, b"])
    tf.saved_model.save(network, tmp_path)
    expect_refusal(tmp_path, "ambiguous-interface", mentions="no signature")


def test_an_output_may_have_the_key_of_an_input(tmp_path):
    step = tf.function(lambda state: {"state": state + 1}, input_signature=[ROWS])
    tf.saved_model.save(tf.Module(), tmp_path, step)
    result = convert(tmp_path)
    assert_close(result.session.run(["state_1"], {"state": X}), [X + 1])


def test_cuts_by_key_and_inside_a_function(saved, network):
    back = convert(saved, "--inputs", "hidden:0", "--outputs", "z")
    assert_close(back.run({"hidden:0": X}), [X @ network.second])
    front = convert(saved, "--outputs", "hidden:0")
    assert_close(front.run({"x": X, "h": X}), [tf.tanh(X @ network.first + X)])


def test_a_string_input_is_refused_with_the_cut_that_works(tmp_path):
    words = tf_keras.Input([2], dtype=tf.string)
    embedding = tf_keras.layers.Embedding(3, 4)
    ids = tf_keras.layers.StringLookup(vocabulary=["a", "b"])(words)
    tf_keras.Model(words, embedding(ids)).export(str(tmp_path))
    message = expect_refusal(tmp_path, "unsupported-operator", mentions="LookupTableFindV2")
    cut = message.split("--inputs ")[-1].strip()
    result = convert(tmp_path, "--inputs", cut, "--shape", f"{cut}=B,2")
    assert_close(result.run({cut: np.array([[2, 1]])}), [embedding(np.array([[2, 1]]))])


def test_a_missing_shard_or_index(saved):
    shard_of(saved).unlink()
    expect_refusal(saved, "io", mentions=[shard_of(saved).name, "missing"])
    shutil.rmtree(saved / "variables")
    expect_refusal(saved, "io", mentions=["variables.index", "missing"])


def flip_byte(path, where):
    content = bytearray(path.read_bytes())
    content[content.index(where)] ^= 1
    path.write_bytes(content)


def test_checksums_are_verified_for_the_variables_that_are_needed(saved, network):
    flip_byte(shard_of(saved), network.unused.numpy().tobytes())
    check_network(convert(saved), network)
    flip_byte(shard_of(saved), network.second.numpy().tobytes())
    expect_refusal(saved, "malformed-model", mentions=["second/", "checksum"])
    flip_byte(saved / "variables/variables.index", b"first")
    expect_refusal(saved, "malformed-model", mentions=["variables.index", "checksum"])


def test_files_that_are_cut_short(saved):
    for path in (shard_of(saved), saved / "variables/variables.index", saved / "saved_model.pb"):
        content = path.read_bytes()
        path.write_bytes(content[: 20 if path == shard_of(saved) else len(content) // 2])
        expect_refusal(saved, "malformed-model", mentions="cut short")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def sealed(block, compression):
    """A block of a checkpoint's index, with its trailer."""
    crc = 0xFFFFFFFF
    for byte in (*block, compression):
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return block + struct.pack("<BI", compression, ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def test_an_index_with_snappy_blocks_as_early_versions_wrote(saved, network):
    path = saved / "variables/variables.index"
    content = path.read_bytes()
    one_restart = struct.pack("<II", 0, 1)
    # The only block of entries ends where the empty block of metadata begins.
    entries = content[: content.rindex(sealed(one_restart, 0)) - 5]
    literal = varint(len(entries)) + struct.pack("<BH", 61 << 2, len(entries) - 1) + entries
    handle = varint(0) + varint(len(literal))
    handles = bytes([0, 1, len(handle), 255]) + handle + one_restart
    first = sealed(literal, 1)
    footer = (varint(len(first)) + varint(len(handles))) * 2
    path.write_bytes(first + sealed(handles, 0) + footer.ljust(40, b"\0") + content[-8:])
    assert_close(tf.saved_model.load(saved).first.numpy(), network.first.numpy())
    check_network(convert(saved), network)


def test_variables_split_over_small_shards(network, tmp_path):
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=24)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(network, tmp_path, network.both, options)
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    check_network(convert(tmp_path), network)


def test_tags_choose_among_graphs(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path))
    bias = floats(3)
    for tags, scale in ((["train", "gpu"], 3.0), (["serve"], 2.0)):
        with new_graph(), new_session() as session:
            x = v1.placeholder(tf.float32, [None, 3])
            y = x * scale + v1.Variable(bias)
            signatures = {"predict": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
            session.run(v1.global_variables_initializer())
            if scale == 3:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
    assert_close(convert(tmp_path).run({"x": X}), [X * 2 + bias])
    assert_close(convert(tmp_path, "--tag", "gpu,train").run({"x": X}), [X * 3 + bias])
    expect_refusal(tmp_path, "unknown-tensor", "--tag", "gpu", mentions=["'gpu,train'", "'serve'"])
    expect_refusal(tmp_path, "unknown-tensor", "--tag", "serv", mentions="mean 'serve'?")


def save_checkpoint(folder, build, make_saver=v1.train.Saver):
    """Returns the prefix, the options that name the outputs, and their values for X."""
    with new_graph(), new_session() as session:
        outputs = build(v1.placeholder(tf.float32, [None, 3], "x"))
        session.run(v1.global_variables_initializer())
        prefix = make_saver().save(session, str(folder / "model.ckpt"), 100)
        return prefix, ["--outputs", names(outputs)], session.run(outputs, {"x:0": X})


@pytest.mark.parametrize(
    "name",
    [
        "",
        "checkpoint",
        *(f"model.ckpt-100{e}" for e in ("", ".meta", ".index", ".data-00000-of-00001")),
    ],
)
def test_a_moved_checkpoint_by_any_of_its_names(tmp_path, name):
    _, options, expected = save_checkpoint(tmp_path / "before", variable_cases.reads)
    (tmp_path / "before").rename(tmp_path / "after")
    result = convert(tmp_path / "after" / name, *options)
    assert_close(result.run({"x:0": X}), expected)


def test_partitioned_variables_under_other_keys(tmp_path):
    def build(x):
        tall = v1.get_variable("tall", [200, 3], partitioner=v1.fixed_size_partitioner(3))
        wide = v1.get_variable("wide", [3, 9000], partitioner=v1.fixed_size_partitioner(11, 1))
        return [x @ tf.transpose(tall), x @ tf.convert_to_tensor(wide)]

    def saver():
        variables = v1.global_variables()
        return v1.train.Saver({"wide": variables[:3], "tall": variables[3:]}, sharded=True)

    prefix, options, expected = save_checkpoint(tmp_path, build, saver)
    assert_close(convert(prefix, *options).run({"x:0": X}), expected)


class SavedTransposed(saveable_object.SaveableObject):
    """Saves a variable in another form, as TF1's cuDNN layers do."""

    def __init__(self, variable):
        halves = tf.split(tf.transpose(variable), 2)
        specs = [saveable_object.SaveSpec(h, "", f"half{i}") for i, h in enumerate(halves)]
        super().__init__(variable, specs, "halves")

    def restore(self, tensors, _shapes):
        return v1.assign(self.op, tf.transpose(tf.concat(tensors, 0)))


def test_a_variable_that_is_saved_in_another_form(tmp_path):
    prefix, options, expected = save_checkpoint(
        tmp_path,
        lambda x: [x @ v1.Variable(floats(3, 4), use_resource=False)],
        lambda: v1.train.Saver([SavedTransposed(*v1.global_variables())]),
    )
    assert_close(convert(prefix, *options).run({"x:0": X}), expected)


def test_a_checkpoint_without_a_graph(network, tmp_path):
    prefix = tf.train.Checkpoint(network).save(tmp_path / "weights")
    expect_refusal(prefix, "unsupported-feature", mentions=["no graph", "SavedModel"])


@pytest.mark.parametrize("build", variable_cases.STATEFUL)
def test_assignments_take_effect_within_a_call(tmp_path, build):
    prefix, options, expected = save_checkpoint(tmp_path, build)
    result = convert(prefix, *options, "--reset-state")
    for _ in range(2):
        assert_close(result.run({"x:0": X}), expected)
    assert_close(Stream(convert(prefix, *options), len(X))(X), expected)


def random_statements(rng, variables, depth=0):
    """A function of a row that assigns and reads variables, in loops and branches."""
    a, b = rng.choice(variables), rng.choice(variables)
    kind = rng.choice(["assign", "add", "read"] + ["for", "while", "if", "case"] * 2 * (depth < 2))
    inner = [
        random_statements(rng, variables, depth + 1)
        for _ in range(0 if kind in ("assign", "add", "read") else 3)
    ]
    rest = random_statements(rng, variables, depth) if rng.random() < 0.4 else lambda x: x
    column = rng.randrange(3)

    def goes_on(i, _):
        a.assign(a * 0.5)
        return i < 2

    def run(x):
        if kind == "assign":
            a.assign(tf.sin(b + x))
        elif kind == "add":
            a.assign_add(x)
        elif kind == "read":
            x = tf.sin(x + a)
        elif kind == "if":
            x = tf.cond(b[column] > 0, lambda: inner[0](x), lambda: inner[1](x))
        elif kind == "case":
            x = tf.switch_case(tf.argmax(x, 0, tf.int32), [lambda f=f: f(x) for f in inner])
        else:
            condition = goes_on if kind == "while" else lambda i, _: i < column
            x = tf.while_loop(condition, lambda i, y: (i + 1, inner[0](y)), (0, x))[1]
        return rest(x)

    return run


@pytest.mark.default_seeds(8)
def test_variables_that_loops_and_branches_assign(random_seed, tmp_path):
    module = tf.Module()
    module.state = [
        tf.Variable(start) for start in np.random.default_rng(0).uniform(-1, 1, (2, 3)).astype("f")
    ]
    body = random_statements(random.Random(random_seed), module.state)
    signature = [tf.TensorSpec([3])]
    program = tf.function(
        lambda x: tf.stack([body(x), *module.state]), input_signature=signature, autograph=False
    )
    tf.saved_model.save(module, tmp_path, program)
    kept, reset = Stream(convert(tmp_path), 1), convert(tmp_path, "--reset-state")
    start = [variable.numpy() for variable in module.state]
    rows = np.random.default_rng(random_seed).standard_normal((4, 3), np.float32)
    for row in rows:
        assert_close(kept(row), [program(row)])
    for row in rows:
        for variable, value in zip(module.state, start, strict=True):
            variable.assign(value)
        assert_close(reset.run({"x": row}), [program(row)])


def test_assignments_in_no_order_are_refused(tmp_path):
    def build(x):
        variable = v1.Variable(floats(3), use_resource=True)
        with tf.control_dependencies([variable.assign_add(x[0]), variable.assign(x[1])]):
            return [variable.read_value()]

    prefix, options, _ = save_checkpoint(tmp_path, build)
    expect_refusal(prefix, "unsupported-feature", *options, mentions="nothing orders")


def test_the_main_operation_runs_after_the_restore(tmp_path):
    with new_graph(), new_session() as session:
        x, start = v1.placeholder(tf.float32, [None, 3]), floats(3)
        saved = v1.Variable(start)
        local = v1.Variable(tf.ones([3]), collections=[v1.GraphKeys.LOCAL_VARIABLES])
        session.run(saved.initializer)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * saved + local})
        main = tf.group(saved.assign(saved * 2), local.initializer)
        builder = v1.saved_model.Builder(str(tmp_path))
        builder.add_meta_graph_and_variables(session, ["serve"], {"y": signature}, main_op=main)
        builder.save()
    assert_close(convert(tmp_path).run({"x": X}), [X * start * 2 + 1])


@pytest.mark.parametrize("sharded", [False, True], ids=["whole", "sharded"])
def test_a_checkpoint_in_the_one_file_format(tmp_path, sharded):
    def build(x):
        parts = v1.get_variable("parts", [3, 5], partitioner=v1.fixed_size_partitioner(2, 1))
        return [x @ tf.convert_to_tensor(parts), v1.Variable(7, dtype=tf.int64) + 1]

    def saver():
        return v1.train.Saver(write_version=v1.train.SaverDef.V1, sharded=sharded)

    prefix, options, expected = save_checkpoint(tmp_path, build, saver)
    for name in (prefix, tmp_path, *tmp_path.iterdir()):
        assert_close(convert(name, *options).run({"x:0": X}), expected)
    (data,) = (path for path in tmp_path.glob("model.*") if path.suffix != ".meta")
    flip_byte(data, b"parts")
    expect_refusal(tmp_path, "malformed-model", *options, mentions=data.name)


def test_a_generator_with_state_gives_new_numbers_at_each_call(tmp_path):
    module = tf.Module()
    module.generator = tf.random.Generator.from_seed(1)
    noisy = tf.function(lambda x: x + module.generator.normal(tf.shape(x)), input_signature=[ROWS])
    tf.saved_model.save(module, tmp_path, noisy)
    result = convert(tmp_path)
    first, second = (result.run({"x": np.zeros([10_000, 3], np.float32)})[0] for _ in range(2))
    assert abs(np.std(first - second) - np.sqrt(2)) < 0.05
