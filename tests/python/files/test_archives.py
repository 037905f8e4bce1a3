import bz2
import gzip
import io
import lzma
import os
import random
import resource
import shutil
import stat
import subprocess
import tarfile
import zipfile
import zlib

import numpy as np
import onnx
import pytest

from files.harness import MODELS, SINGLE_FILES, files_in, result_of, snapshot
from support import Graph, expect_refusal, run


def members_of(model, prefix=""):
    return {
        prefix + str(path.relative_to(model.folder)): path.read_bytes()
        for path in files_in(model.folder)
    }


def pack(path, members):
    """Writes a .zip or a .tar. A member is its bytes, or the text of a symbolic link."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                info = zipfile.ZipInfo(name)
                if isinstance(content, str):
                    info.external_attr = (stat.S_IFLNK | 0o777) << 16
                archive.writestr(info, content, zipfile.ZIP_DEFLATED)
        return path
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.fixture(params=["zip", "tar"])
def archive(request, tmp_path):
    return tmp_path / f"packed.{request.param}"


@pytest.mark.parametrize("form", ["zip", "gztar"])
@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_model(copy, kind, form, tmp_path):
    model = copy(kind)
    (model.folder / "README.md").write_text("# A model\n")
    model.check(shutil.make_archive(tmp_path / "packed", form, model.folder))
    model.check(shutil.make_archive(tmp_path / "wrapped", form, tmp_path, "model"))


@pytest.mark.parametrize("form", ["tar", "bztar", "xztar"])
def test_every_kind_of_tar(copy, form, tmp_path):
    model = copy("saved_model")
    os.rename(shutil.make_archive(tmp_path / "packed", form, model.folder), tmp_path / "download")
    before = snapshot(tmp_path)
    model.check("./download/", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("kind", SINGLE_FILES)
def test_a_compressed_file(copy, kind):
    model = copy(kind)
    model.path.write_bytes(gzip.compress(model.path.read_bytes()))
    model.check()


@pytest.mark.parametrize("library", [gzip, bz2, lzma])
def test_streams_one_after_another_and_their_checksums(copy, library):
    model = copy("onnx")
    whole = model.path.read_bytes()
    packed = library.compress(whole[:1000]) + library.compress(whole[1000:])
    model.path.write_bytes(packed)
    model.check()
    flipped = bytearray(packed)
    flipped[-2000] ^= 1
    for damaged in (packed[:-1], packed[:40], flipped):
        expect_refusal(bytes(damaged), "malformed-model", mentions="cut short or damaged")


@pytest.mark.parametrize("stream", [0, 1])
@pytest.mark.parametrize("place", [100, -8, -4], ids=["data", "checksum", "size"])
def test_damage_that_only_the_gzip_trailer_shows(originals, stream, place):
    whole = originals["onnx"].path.read_bytes()
    streams = [bytearray(gzip.compress(part, 0)) for part in (whole[:1000], whole[1000:])]
    streams[stream][place] ^= 1
    expect_refusal(b"".join(streams), "malformed-model", mentions="gzip archive is cut short or")


@pytest.mark.parametrize("library", [gzip, bz2, lzma])
def test_padding_is_ignored_and_no_program_is_needed(copy, library):
    model = copy("onnx")
    model.path.write_bytes(library.compress(model.path.read_bytes()) + bytes(512))
    model.check(env=os.environ | {"PATH": "/nonexistent"})


@pytest.mark.parametrize("library", [gzip, lzma])
def test_a_compressed_file_that_is_empty(library):
    expect_refusal(library.compress(b""), "unknown-format", mentions="is empty")


class Pipe(io.BytesIO):
    """Makes zipfile put each member's size and checksum after its data."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("others", [0, 200])
@pytest.mark.parametrize("is_zip64", [False, True])
@pytest.mark.parametrize("sink", [io.BytesIO, Pipe])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_every_kind_of_zip_and_its_checksums(originals, method, sink, is_zip64, others, tmp_path):
    model, content = originals["external"], sink()
    members = {f"notes/{number}": b"" for number in range(others)} | members_of(model)
    with zipfile.ZipFile(content, "w", method, compresslevel=0) as archive:
        for name, data in members.items():
            with archive.open(name, "w", force_zip64=is_zip64) as member:
                member.write(data)
    packed = bytearray(content.getvalue())
    (tmp_path / "a.zip").write_bytes(packed)
    model.check(tmp_path / "a.zip")
    packed[packed.index(members["weights.bin"][:64])] ^= 1
    expect_refusal(bytes(packed), "malformed-model", mentions="weights.bin is")


def test_a_link_in_a_zip_has_a_checksum(originals, tmp_path):
    members = {".blobs/0": b"", ".blobs/1": originals["onnx"].path.read_bytes()}
    with zipfile.ZipFile(pack(tmp_path / "a.zip", members), "a") as archive:
        link = zipfile.ZipInfo("model.onnx")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, "./.blobs/0")
    damaged = (tmp_path / "a.zip").read_bytes().replace(b"./.blobs/0", b"./.blobs/1")
    expect_refusal(damaged, "malformed-model", mentions="model.onnx is damaged")


def test_a_zip_with_a_password(originals, tmp_path):
    packed = bytearray(pack(tmp_path / "a.zip", members_of(originals["onnx"])).read_bytes())
    packed[6] |= 1
    packed[packed.rindex(b"PK\1\2") + 8] |= 1
    expect_refusal(bytes(packed), "unsupported-feature", mentions="password")


def test_very_many_members_in_any_order(originals, archive):
    def limit_time():
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    model = originals["onnx"]
    members = {f"notes/{number:05}": b"a note" for number in reversed(range(20_000))}
    model.check(pack(archive, members | members_of(model)), preexec_fn=limit_time)


@pytest.mark.parametrize("name", ["mod\xe8le 模型", "mode\u0300le"])
def test_names_are_exact_in_the_c_locale(originals, archive, name):
    model = originals["onnx"]
    pack(archive, members_of(model, f"{name}/") | {"latest": name})
    for folder in (name, "latest"):
        model.check(archive / folder / model.name, env=os.environ | {"LC_ALL": "C"})


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_that_does_not_mark_its_encoding(originals, encoding, tmp_path):
    model, name = originals["onnx"], "modèle".encode(encoding)
    stand_in = "x" * len(name)
    path = pack(tmp_path / "a.zip", members_of(model, f"{stand_in}/"))
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    model.check(path / "modèle", env=os.environ | {"LC_ALL": "C"})


@pytest.mark.parametrize("kind", ["saved_model", "h5"])
def test_from_a_mac_with_long_names(originals, kind, archive):
    model, folder = originals[kind], "modèle 模型 " + "long" * 30 + "/v1/"
    members = members_of(model, folder) | members_of(model, "__MACOSX/" + folder)
    members |= {folder + "._" + (model.name or "saved_model.pb"): b"\0\5\26\7", ".DS_Store": b"\0"}
    model.check(pack(archive, members))


def test_a_zip_with_backslashes(originals, tmp_path):
    model = originals["saved_model"]
    members = {name.replace("/", "\\"): data for name, data in members_of(model, "m/").items()}
    model.check(pack(tmp_path / "packed.zip", members))


def test_one_of_several_models_is_named_by_its_path(originals, archive):
    first, second = originals["saved_model"], originals["keras"]
    pack(archive, members_of(first, "a/") | members_of(second, "b/"))
    mentions = [f"{archive}/a", f"{archive}/b/model.keras"]
    expect_refusal(archive, "ambiguous-interface", mentions=mentions)
    first.check(archive / "a")
    second.check(archive / "b")
    second.check(archive / "b/model.keras")
    expect_refusal(archive / "c", "io", mentions="missing from the archive")


def test_weights_that_start_like_a_model(archive, tmp_path):
    g = Graph()
    weights = np.frombuffer(b":\0\0\0" * 400, np.float32)  # Field 7 is ONNX's graph.
    g.output("y", g.input("x", [400]) + g.value(weights), [400])
    path = tmp_path / "model.onnx"
    onnx.save(g.model(), path, save_as_external_data=True, location="weights")
    pack(archive, {file.name: file.read_bytes() for file in files_in(tmp_path)})
    assert result_of(archive) == result_of(path)


def test_what_is_packed_instead_of_a_model_is_named(archive):
    pack(archive, {"m/model.onnx": b"version https://git-lfs.github.com/spec/v1\n"})
    expect_refusal(archive, "unknown-format", mentions=["m/model.onnx", "git lfs pull"])


def test_links_within_the_archive(originals, archive):
    model = originals["saved_model"]
    members = {}
    for number, (name, content) in enumerate(members_of(model, "snapshot/").items()):
        members |= {f".blobs/{number}": content, name: "../" * name.count("/") + f".blobs/{number}"}
    model.check(pack(archive, members | {"latest": "snapshot", "loop": "loop", "up": "."}))


def test_hard_links_and_holes(copy, tmp_path):
    model = copy("external")
    os.truncate(model.weights, 1 << 20)
    os.link(model.weights, model.folder / "a copy")
    command = ["tar", "--sparse", "--sort=name", "-cf", "packed", "model"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "packed") as packed:
        assert packed.getmember("model/weights.bin").islnk()
    model.check(tmp_path / "packed")


@pytest.mark.parametrize("way", ["absolute", "relative", "folder"])
def test_a_link_cannot_leave_the_archive(copy, archive, way):
    model = copy("saved_model")
    members = members_of(model)
    if way == "folder":
        members = {"saved_model.pb": members["saved_model.pb"], "variables": "../model/variables"}
    else:
        relative = f"../../model/{model.weights_name}"
        members[model.weights_name] = str(model.weights) if way == "absolute" else relative
    model.expect_refusal("malformed-model", "outside the archive", pack(archive, members))


def test_what_the_archive_lacks_is_not_taken_from_beside_it(copy, archive):
    model = copy("external")
    shutil.copy(model.weights, archive.parent)
    pack(archive, {"model.onnx": model.path.read_bytes()})
    model.expect_refusal("io", "missing from the archive", archive)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_member_that_climbs_out_is_left_out(originals, archive, is_absolute, tmp_path):
    model = originals["onnx"]
    stray = members_of(model, f"{tmp_path}/out/" if is_absolute else "../out/")
    (tmp_path / "here").mkdir()
    model.expect_refusal("malformed-model", "lies outside", pack(archive, stray))
    model.check(pack(archive, stray | members_of(model)), cwd=tmp_path / "here")
    assert files_in(tmp_path) == [archive]


def test_an_archive_that_is_cut_short(originals, archive):
    whole = pack(archive, members_of(originals["external"])).read_bytes()
    for length in (300, 3000):
        expect_refusal(whole[:length], "malformed-model", mentions="cut short")


def test_a_damaged_archive_never_crashes(random_seed, originals, tmp_path):
    rng = random.Random(random_seed)
    members = members_of(originals["external"], "é/") | {"link": "é/weights.bin"}
    path = pack(tmp_path / rng.choice(["a.zip", "a.tar"]), members)
    content = bytearray(path.read_bytes())
    for _ in range(3):
        place = rng.randrange(-250, 0) if path.suffix == ".zip" else rng.randrange(1500)
        content[place] = rng.choice([0, 1, 47, 55, 255])
    path.write_bytes(content)
    done = run("inspect", path)
    assert done.returncode in (0, 1)
    assert "[internal]" not in done.stderr


def test_expansion_is_limited_over_all_streams():
    expect_refusal(gzip.compress(bytes(1 << 20)) * 257, "limit", mentions="200 times")


def test_expansion_is_limited_over_all_members(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(1000))
        archive.writestr("b", bytes((256 << 20) - 999))
    expect_refusal(tmp_path / "a.zip", "limit", mentions="200 times")


def test_a_sparse_member_counts_with_its_holes(tmp_path):
    info = tarfile.TarInfo("holes")
    info.size = 1
    sparse = {"numblocks": "1", "map": "0,1", "size": str(1 << 40)}
    info.pax_headers = {f"GNU.sparse.{key}": value for key, value in sparse.items()}
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(info, io.BytesIO(b"1"))
    expect_refusal(tmp_path / "a.tar", "limit", mentions="200 times")


def test_nesting_is_limited(copy):
    model = copy("onnx")
    for _ in range(4):
        model.path.write_bytes(zlib.compress(model.path.read_bytes(), wbits=31))
    model.check()
    expect_refusal(gzip.compress(model.path.read_bytes()), "limit", mentions="nested")


@pytest.mark.parametrize(
    ("count", "depth", "mention"), [(1700, 60, "members"), (1, 64, "names"), (2001, 1, "folders")]
)
def test_the_size_of_the_tree_is_limited(count, depth, mention, tmp_path):
    members = {f"{number}/" * depth + "file": b"" for number in range(count)}
    expect_refusal(pack(tmp_path / "a.zip", members), "limit", mentions=mention)
