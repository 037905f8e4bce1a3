"""Nothing is lost. tests/unit/files covers a model that is written with its data."""

import os
import resource
import shutil
import stat
import subprocess

import numpy as np
import onnx
import pytest

from files.harness import MODELS, files_in, result_of, snapshot
from support import PROGRAM, assert_same, run


def expect_overwriting_refused(model, *arguments, path=None):
    before = snapshot(model.folder.parent)
    done = run("convert", path or model.path, *model.options, *arguments)
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True), arguments
    assert snapshot(model.folder.parent) == before


@pytest.mark.parametrize("kind", MODELS)
def test_no_file_of_the_model_is_overwritten(copy, kind, tmp_path):
    model, output = copy(kind), tmp_path / "out.onnx"
    for path in files_in(model.folder):
        expect_overwriting_refused(model, "-o", output, "--report", as_json(path, tmp_path))
        if path.suffix not in (".onnx", ".tflite"):
            expect_overwriting_refused(model, "-o", path)


def as_json(path, folder):
    (folder / "report.json").unlink(missing_ok=True)
    (folder / "report.json").symlink_to(path)
    return folder / "report.json"


@pytest.mark.parametrize("alias", [os.link, os.symlink])
@pytest.mark.parametrize("kind", ["external", "saved_model", "h5"])
def test_nor_under_another_name(copy, kind, alias, tmp_path):
    model = copy(kind)
    for name in ("out.onnx", "00-read.cfir"):
        alias(model.weights, tmp_path / name)
    expect_overwriting_refused(model, "-o", tmp_path / "out.onnx")
    expect_overwriting_refused(model, "-o", tmp_path / "new.onnx", "--dump-ir", tmp_path)


@pytest.mark.parametrize("detour", ["no/../", "no\\..\\", "./"])
def test_nor_data_that_is_named_by_a_detour(copy, detour):
    model = copy("external")
    proto = onnx.load(model.path, load_external_data=False)
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = detour + entry.value
    model.path.write_bytes(proto.SerializeToString())
    expect_overwriting_refused(model, "-o", model.weights)


def test_nor_the_archive_around_it(copy, tmp_path):
    model = copy("onnx")
    packed = shutil.make_archive(tmp_path / "packed", "zip", model.folder)
    expect_overwriting_refused(model, "-o", packed, path=packed)
    expect_overwriting_refused(model, "-o", packed, path=f"{packed}/model.onnx")


def test_nor_by_the_report_of_a_failure(copy, tmp_path):
    model = copy("saved_model")
    model.path.joinpath("saved_model.pb").write_bytes(b"")
    report = as_json(model.weights, tmp_path)
    expect_overwriting_refused(model, "-o", tmp_path / "out.onnx", "--report", report)


def test_nor_a_store_through_its_link(copy, tmp_path):
    model = copy("onnx")
    model.path.symlink_to(model.path.rename(tmp_path / "blob"))
    expect_overwriting_refused(model, "-o", model.path)


@pytest.mark.parametrize("name", ["out.onnx", "out.onnx.data"])
def test_the_report_spares_the_result(copy, name, tmp_path):
    report = as_json(tmp_path / name, tmp_path)
    expect_overwriting_refused(copy("onnx"), "-o", tmp_path / "out.onnx", "--report", report)


@pytest.mark.parametrize("kind", ["saved_model", "checkpoint", "keras_folder"])
def test_a_result_may_lie_in_the_models_folder(copy, kind):
    model = copy(kind)
    output = model.folder / "model.ckpt.onnx"
    for _ in range(2):
        assert run("convert", model.path, "-o", output, *model.options).returncode == 0
        assert output.read_bytes() == model.expected


@pytest.mark.parametrize("kind", ["external", "tflite"])
def test_converting_in_place_keeps_the_original(copy, kind):
    model = copy(kind)
    original = model.path.read_bytes()
    for suffix in (".orig", ".1.orig"):
        done = run("convert", model.path, "-o", model.path)
        assert (done.returncode, f"kept as {model.path}{suffix}" in done.stderr) == (0, True)
    kept = model.folder / f"{model.name}.orig"
    assert kept.read_bytes() == original != model.path.read_bytes()
    model.check(kept)
    expected = onnx.load_from_string(model.expected)
    converted = onnx.load_from_string(result_of(model.path))
    assert_same(expected, converted, {expected.graph.input[0].name: rows_for(expected)})


def rows_for(model):
    size = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    return np.random.default_rng(0).standard_normal((2, size), np.float32)


@pytest.mark.parametrize(
    "arguments",
    [
        "-o old.onnx",
        "-o new.onnx",
        "-o old.tflite",
        "-o model/model.onnx",
        "-o /dev/null --report old.json",
        "-o /dev/null --dump-ir .",
    ],
)
def test_a_full_disk(copy, arguments, tmp_path):
    model = copy("external")
    for name in ("old.onnx", "old.tflite", "old.json", "00-read.cfir"):
        (tmp_path / name).write_text("old")
    before = snapshot(tmp_path)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    done = run("convert", model.path, *arguments.split(), cwd=tmp_path, preexec_fn=limit_file_size)
    assert (done.returncode, "[io]" in done.stderr) == (1, True)
    assert snapshot(tmp_path) == before


def test_a_kill_leaves_no_temporary_file(copy, tmp_path):
    model = copy("onnx")
    (tmp_path / "report.json").write_text("old")
    os.mkfifo(tmp_path / "pipe")  # The program waits for its reader, with the report open.
    before = snapshot(tmp_path)
    command = [PROGRAM, "convert", model.path, "-v", "-o", "pipe", "--report", "report.json"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        assert b"read" in process.stderr.readline()
        process.kill()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("exists", [False, True])
def test_an_output_that_is_a_link_stays_one(copy, exists, tmp_path):
    model, link, target = copy("onnx"), tmp_path / "link", tmp_path / "model/target"
    link.symlink_to("model/target")
    if exists:
        target.touch(0o600)
    assert run("convert", model.path, "-o", link).returncode == 0
    assert (link.is_symlink(), target.read_bytes()) == (True, model.expected)
    assert not exists or stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["model", "absent/out.onnx", "out.onnx/", "loop", "x" * 300])
def test_an_output_that_cannot_be_a_file(copy, name, tmp_path):
    model = copy("onnx")
    (tmp_path / "loop").symlink_to("loop")
    before = snapshot(tmp_path)
    done = run("convert", model.path, "-o", name, cwd=tmp_path)
    assert (done.returncode, "cannot write" in done.stderr) == (1, True)
    assert snapshot(tmp_path) == before


def test_standard_output_is_appended_to(copy, tmp_path):
    model, log = copy("onnx"), tmp_path / "log"
    log.write_bytes(b"earlier")
    with log.open("ab") as file:
        subprocess.run(
            [PROGRAM, "convert", model.path, "-o", "/dev/stdout"], stdout=file, check=True
        )
    assert log.read_bytes() == b"earlier" + model.expected
