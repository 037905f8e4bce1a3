"""Weights in a second file. tests/unit/onnx covers writing them."""

import numpy as np
import onnx
import pytest

from support import Graph, assert_same, convert, expect_refusal, random_feeds


def build():
    g = Graph()
    g.output("y", g.input("x", [2, 40]) @ g.random(40, 30) @ g.random(30, 20), [2, 20])
    return g.model()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/model.onnx"
    onnx.save(build(), path, save_as_external_data=True, location="weights")
    return path


def edit(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_it_is_read(path):
    assert_same(build(), convert(path).model, random_feeds(build()))


def test_a_download_cache_may_link_both_files(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights"):
        (tmp_path / "snapshot" / name).symlink_to(path.parent / name)
    assert_same(build(), convert(tmp_path / "snapshot/model.onnx").model, random_feeds(build()))


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_it_must_be_in_the_models_folder(path, way, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes((path.parent / "weights").read_bytes())
    (path.parent / "link").symlink_to(outside)
    edit(path, location={"parent": "../outside", "absolute": str(outside), "link": "link"}[way])
    expect_refusal(path, "malformed-model", mentions="outside the model's folder")


def test_it_is_missing(path):
    (path.parent / "weights").unlink()
    expect_refusal(path, "io", mentions="weights")


@pytest.mark.parametrize(
    "entries", [{"offset": "7000"}, {"offset": "-1"}, {"length": "12"}, {"length": str(2**64 - 1)}]
)
def test_its_range_is_wrong(path, entries):
    edit(path, **entries)
    expect_refusal(path, "malformed-model", mentions="constant_")


def test_inline_data_of_the_wrong_size():
    model = build()
    model.graph.initializer[0].raw_data = np.zeros(1000, np.float32).tobytes()
    expect_refusal(model, "malformed-model", mentions="4000 bytes")
