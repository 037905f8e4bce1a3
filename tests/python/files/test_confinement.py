"""A model cannot reach outside itself. What it reaches for is a file that the test has made."""

import hashlib
import os

import h5py
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from files.harness import SEVERAL_FILES, files_in, result_of
from support import expect_refusal

several_files = pytest.mark.parametrize("kind", SEVERAL_FILES)
VALUES = np.arange(1, 401, dtype=np.float32)


def move_and_link(path, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    path.rename(destination)
    path.symlink_to(os.path.relpath(destination, path.parent))


def hash_of(path):
    return hashlib.sha256(bytes(path)).hexdigest()


# Where each kind of cache keeps a file.
STORES = {
    "huggingface": lambda path, name: f"blobs/{hash_of(path)}",
    "dvc": lambda path, name: f"md5/{hash_of(path)[:2]}/{hash_of(path)[2:32]}",
    "git-annex": lambda path, name: "{0:.2}/{0:.3}/SHA256--{0}/SHA256--{0}".format(hash_of(path)),
    "mirror": lambda path, name: name,
}


def into_store(model, store, layout):
    for path in files_in(model.folder):
        move_and_link(path, store / STORES[layout](path, path.relative_to(model.folder)))


@several_files
@pytest.mark.parametrize("layout", STORES)
def test_a_cache_of_links_into_one_store(copy, kind, layout, tmp_path):
    model = copy(kind)
    into_store(model, tmp_path / "store", layout)
    model.check()


@several_files
def test_a_link_within_the_folder(copy, kind):
    model = copy(kind)
    move_and_link(model.weights, model.folder / "elsewhere/weights")
    model.check()


@several_files
@pytest.mark.parametrize("outside", ["secret", "model-2/secret"])
def test_a_link_out_of_the_folder(copy, kind, outside, tmp_path):
    model = copy(kind)
    move_and_link(model.weights, tmp_path / outside)
    model.expect_refusal("malformed-model", "outside the model's folder")


@several_files
@pytest.mark.parametrize("outside", ["store/secret", "store/private/secret"])
def test_a_link_out_of_the_store(copy, kind, outside, tmp_path):
    model = copy(kind)
    into_store(model, tmp_path / "store", "huggingface")
    move_and_link(model.weights.resolve(), tmp_path / outside)
    model.expect_refusal("malformed-model", "outside the model's folder")


@pytest.mark.parametrize("name", ["variables", "variables/variables.index"])
def test_the_other_parts_of_a_saved_model(copy, name, tmp_path):
    model = copy("saved_model")
    move_and_link(model.folder / name, tmp_path / "outside")
    model.expect_refusal("malformed-model", "outside the model's folder")


def test_assets_are_never_opened(copy):
    model = copy("saved_model")
    (model.folder / "assets/words.txt").unlink()
    os.mkfifo(model.folder / "assets/words.txt")
    model.check()


@pytest.mark.parametrize("is_absolute", [False, True])
def test_the_checkpoint_file_cannot_name_another_folder(copy, is_absolute, tmp_path):
    model = copy("checkpoint")
    prefix = model.folder / "model.ckpt" if is_absolute else "../model/model.ckpt"
    (tmp_path / "other").mkdir()
    (tmp_path / "other/checkpoint").write_text(f'model_checkpoint_path: "{prefix}"\n')
    model.expect_refusal("unknown-format", "no checkpoint", tmp_path / "other")


def test_a_name_like_a_hash_does_not_make_a_store(copy, tmp_path):
    model = copy("external")
    move_and_link(model.path, model.folder / hash_of(model.path))
    move_and_link(model.weights, tmp_path / "secrets" / hash_of(model.weights))
    model.expect_refusal("malformed-model", "outside the model's folder")


def stored_at(location):
    tensor = numpy_helper.from_array(VALUES, "w")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return tensor


def model_with(place, tensor):
    """Computes y from `tensor`, which is in one of the places that can hold one."""
    node = helper.make_node
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [400])
    indices = numpy_helper.from_array(np.arange(400), "indices")
    sparse = helper.make_sparse_tensor(tensor, indices, [400])
    inner = helper.make_graph([node("Neg", ["w"], ["y"])], "inner", [], [y], [tensor])
    inner.node[0].output[0] = inner.output[0].name = "inner"
    referring = node("Constant", [], ["w"])
    referring.attribute.add(name="value", ref_attr_name="given", type=onnx.AttributeProto.TENSOR)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    default = [helper.make_attribute("given", tensor)]
    constant = node("Constant", [], ["w"], value=tensor)
    functions = {
        "function": [helper.make_function("own", "F", [], ["w"], [constant], opsets)],
        "default": [helper.make_function("own", "F", [], ["w"], [referring], opsets, [], default)],
    }
    nodes = {
        "constant": constant,
        "sparse constant": node("Constant", [], ["w"], sparse_value=sparse),
        "subgraph": node("If", ["c"], ["w"], then_branch=inner, else_branch=inner),
        "function": node("F", [], ["w"], domain="own"),
        "default": node("F", [], ["w"], domain="own"),
        "attribute": node("Custom", [], ["w"], domain="own", value=tensor),
        "list": node("Custom", [], ["w"], domain="own", value=[tensor]),
        "sparse attribute": node("Custom", [], ["w"], domain="own", value=sparse),
        "sparse list": node("Custom", [], ["w"], domain="own", value=[sparse]),
    }
    graph = helper.make_graph(
        [*([nodes[place]] if place in nodes else []), node("Neg", ["w"], ["y"])],
        "main",
        [helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, [])],
        [y],
        [tensor] if place == "initializer" else [],
        sparse_initializer=[sparse] if place == "sparse initializer" else [],
        value_info=[helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [400])],
    )
    functions = functions.get(place, [])
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=9)


PLACES = ["initializer", "sparse initializer", "constant", "sparse constant", "subgraph"]
PLACES += ["function", "default", "attribute", "list", "sparse attribute", "sparse list"]


@pytest.mark.parametrize("place", PLACES)
def test_onnx_external_data_in_every_place(place, tmp_path):
    (tmp_path / "model").mkdir()
    path, secret = tmp_path / "model/model.onnx", tmp_path / "secret"
    for file in (secret, tmp_path / "model/inside"):
        file.write_bytes(VALUES.tobytes())
    (tmp_path / "model/link").symlink_to(secret)
    (tmp_path / "model/up").symlink_to(tmp_path)

    path.write_bytes(model_with(place, numpy_helper.from_array(VALUES, "w")).SerializeToString())
    expected = result_of(path)
    path.write_bytes(model_with(place, stored_at("inside")).SerializeToString())
    assert result_of(path) == expected
    for location in (str(secret), "../secret", "a/../../secret", "..\\secret", "link", "up/secret"):
        path.write_bytes(model_with(place, stored_at(location)).SerializeToString())
        expect_refusal(path, "malformed-model", mentions="outside the model's folder")


def external_link(group, name, outside):
    group[name] = h5py.ExternalLink(outside, "data")


def soft_link_to_an_external_link(group, name, outside):
    group.file["door"] = h5py.ExternalLink(outside, "/")
    group[name] = h5py.SoftLink("/door/data")


def external_storage(group, name, outside):
    group.create_dataset(name, (2,), "f4", external=[(outside, 0, 8)])


def virtual_dataset(group, name, outside):
    layout = h5py.VirtualLayout((2,), "f4", maxshape=(None,))
    source = h5py.VirtualSource(outside, "data", (2,), maxshape=(None,))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    group.create_virtual_dataset(name, layout)


def replace_bias(model, create):
    """Calls create(group, name) for the last layer's bias, which is of shape (2,)."""
    with h5py.File(model.weights, "r+") as file:
        paths = []
        file.visit(paths.append)
        (path,) = (p for p in paths if getattr(file[p], "shape", None) == (2,))
        values, (group, name) = file[path][:], path.rsplit("/", 1)
        del file[path]
        create(file[group], name, values)


@pytest.mark.parametrize("kind", ["h5", "keras_folder"])
@pytest.mark.parametrize(
    "reach", [external_link, soft_link_to_an_external_link, external_storage, virtual_dataset]
)
def test_hdf5_names_another_file(copy, kind, reach, tmp_path):
    model, outside = copy(kind), tmp_path / "outside.h5"
    with h5py.File(outside, "w") as file:
        file["data"] = np.ones(2, np.float32)
    replace_bias(model, lambda group, name, _: reach(group, name, str(outside)))
    model.expect_refusal("unsupported-feature", "another file")


def test_hdf5_filter_plugin(copy):
    def create(group, name, values):
        filtered = {"chunks": (2,), "compression": 32001, "allow_unknown_filter": True}
        group.create_dataset(name, (2,), "f4", **filtered).id.write_direct_chunk((0,), bytes(8))

    model = copy("h5")
    replace_bias(model, create)
    model.expect_refusal("unsupported-feature", "filter plugin 32001")


def test_hdf5_own_filters(copy):
    model, filters = copy("h5"), {"compression": "gzip", "shuffle": True, "fletcher32": True}
    replace_bias(model, lambda group, name, data: group.create_dataset(name, data=data, **filters))
    model.check()
