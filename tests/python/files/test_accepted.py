"""Files as people have them, and files that are no model."""

import io
import json
import os
import pickle
import zipfile

import h5py
import numpy as np
import onnx
import pytest

from files.harness import MODELS, SEVERAL_FILES, SINGLE_FILES, files_in
from support import expect_refusal

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
PAGE = b"\xef\xbb\xbf\r\n<!-- moved -->\n<HTML><body>404</body></HTML>"


@pytest.mark.parametrize("kind", SINGLE_FILES)
def test_the_name_says_nothing(copy, kind):
    model = copy(kind)
    path = model.path
    for name in (
        "model",
        "MODEL.PB",
        "m.zip",
        "m.index",
        "模型 (é) 1.h5",
        os.fsdecode(b"\xe9.onnx"),
    ):
        path = path.rename(model.folder / name)
        model.check(path)


@pytest.mark.parametrize("kind", MODELS)
def test_spellings_of_the_path(originals, kind, tmp_path):
    model = originals[kind].copied_to(tmp_path / "Mes modèles [*] {}")
    model.check(f"{model.path}//")
    model.check(model.name or ".", cwd=model.folder)
    (tmp_path / "link").symlink_to(model.folder)
    model.check(f"./link/../link/{model.name}", cwd=tmp_path)


@pytest.mark.parametrize("kind", ["external", "saved_model", "checkpoint", "keras_folder"])
def test_every_name_in_upper_case(copy, kind):
    model = copy(kind)
    for path in sorted(model.folder.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.upper()))
    model.check(model.folder / model.name.upper())


def test_case_is_not_guessed_between_two_files(copy):
    model = copy("external")
    (model.folder / "WEIGHTS.bin").write_bytes(bytes(model.weights.stat().st_size))
    model.check()
    model.weights.rename(model.folder / "Weights.bin")
    model.expect_refusal("io", "weights.bin")


def test_external_data_with_backslashes(copy):
    model = copy("external")
    (model.folder / "data").mkdir()
    model.weights.rename(model.folder / "data/w")
    proto = onnx.load(model.path, load_external_data=False)
    for tensor in proto.graph.initializer:
        next(e for e in tensor.external_data if e.key == "location").value = ".\\data\\w"
    model.path.write_bytes(proto.SerializeToString())
    model.check()


def test_a_folder_around_the_model(originals, tmp_path):
    model = originals["saved_model"].copied_to(tmp_path / "export/1")
    (tmp_path / ".DS_Store").write_bytes(bytes(9))
    model.check(tmp_path)
    model.copied_to(tmp_path / "export/2")
    model.expect_refusal("unknown-format", ["export/1", "export/2"], tmp_path)


@pytest.mark.parametrize(("kind", "name"), [("pbtxt", "graph.pbtxt"), ("checkpoint", "checkpoint")])
@pytest.mark.parametrize(
    ("mark", "newline"), [(b"", b"\r\n"), (b"\xef\xbb\xbf", b"\n"), (b"\xef\xbb\xbf#\r\n", b"\r\n")]
)
def test_text_from_windows(copy, kind, name, mark, newline):
    model = copy(kind)
    path = model.folder / name
    path.write_bytes(mark + path.read_bytes().replace(b"\n", newline))
    model.check(path)


def with_non_finite_numbers(text):
    description = json.loads(text)
    description["config"]["layers"][1]["config"]["recurrent_constraint"] = {
        "class_name": 'NaN \\" Infinity',
        "config": {"low": -np.inf, "high": np.inf, "rate": [np.nan]},
    }
    return json.dumps(description, indent=1)


def test_keras_json_as_python_writes_it(copy):
    model = copy("keras_folder")
    path = model.folder / "config.json"
    path.write_text(with_non_finite_numbers(path.read_text()), "utf-8-sig", newline="\r\n")
    model.check()


def test_the_same_in_hdf5(copy):
    model = copy("h5")
    with h5py.File(model.path, "r+") as file:
        file.attrs["model_config"] = with_non_finite_numbers(file.attrs["model_config"])
    model.check()


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, pickle.dumps({}, 2))
    return content.getvalue()


NO_MODELS = {
    "empty": (b"", ["empty", "downloading"]),
    "zeros": (bytes(5000), ["zeros", "not have finished"]),
    "lfs": (LFS_POINTER.replace(b"\n", b"\r\n"), ["Git LFS", "git lfs pull"]),
    "annex": (b"/annex/objects/SHA256E-s9--00.onnx\n", ["git annex get"]),
    "html": (PAGE, ["HTML", "download the file itself"]),
    "s3": (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', ["server's error"]),
    "pt": (zipped("m/data.pkl", "m/data/0", "m/version"), ["PyTorch", "torch.onnx.export"]),
    "old pt": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), ["a PyTorch file", "torch.onnx.export"]),
    "pickle": (pickle.dumps({"weights": 1}, 5), ["pickle"]),
    "safetensors": (b"\x40" + bytes(7) + b'{"w":{"dtype":"F32"}}', ["safetensors", "no graph"]),
    "keras json": (b'{"class_name": "Sequential", "config": []}', ["without its weights"]),
    "utf-16": ('node { name: "x" }'.encode("utf-16"), ["UTF-16", "UTF-8"]),
    "7z": (b"7z\xbc\xaf\x27\x1c" + bytes(30), ["unpack it first"]),
    "other zip": (zipped("a", "b"), ["holds no model"]),
    "empty zip": (zipped(), ["holds no model"]),
}


@pytest.mark.parametrize("name", NO_MODELS)
def test_files_that_are_no_model(name):
    content, mentions = NO_MODELS[name]
    expect_refusal(content, "unknown-format", mentions=mentions)


@pytest.mark.parametrize("kind", SEVERAL_FILES)
@pytest.mark.parametrize(("content", "mention"), [(LFS_POINTER, "git lfs pull"), (PAGE, "HTML")])
def test_one_file_of_a_model_was_not_downloaded(copy, kind, content, mention):
    model = copy(kind)
    model.weights.write_bytes(content)
    model.expect_refusal("malformed-model", [model.weights.name, mention])


@pytest.mark.parametrize(
    ("name", "content", "mention"),
    [
        ("config.json", "", "empty"),
        ("model.weights.h5", "", "empty"),
        ("metadata.json", "{", "JSON"),
    ],
)
def test_the_damaged_file_of_a_keras_folder_is_named(copy, name, content, mention):
    model = copy("keras_folder")
    (model.folder / name).write_text(content)
    model.expect_refusal("malformed-model", [name, mention])


def test_a_saved_model_of_pointers(copy):
    model = copy("saved_model")
    for path in files_in(model.folder):
        path.write_bytes(LFS_POINTER)
    model.expect_refusal("malformed-model", ["saved_model.pb", "git lfs pull"])


@pytest.mark.parametrize("kind", ["onnx", *SEVERAL_FILES])
def test_a_pipe_is_not_waited_for(copy, kind):
    model = copy(kind)
    model.weights.unlink()
    os.mkfifo(model.weights)
    model.expect_refusal("io", "not a regular file")


@pytest.mark.parametrize("kind", ["onnx", *SEVERAL_FILES])
def test_a_link_that_leads_nowhere(copy, kind):
    model = copy(kind)
    model.weights.unlink()
    model.weights.symlink_to("blob")
    model.expect_refusal("io", "a link to blob, which is missing")
