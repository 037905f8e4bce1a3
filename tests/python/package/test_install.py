"""Installs the wheel, the sources and the C++ library as a user would, outside the checkout."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest

from package.harness import check_conversions, execute, in_python, program_result
from support.program import ROOT

CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
# What every glibc system has, and the manylinux policy lets a wheel assume.
ASSUMED = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so")


def install(folder, *what):
    """Returns the programs' folder of a new environment."""
    execute(sys.executable, "-m", "venv", folder / "venv", env=CLEAN)
    programs = folder / "venv/bin"
    execute(programs / "pip", "install", *what, env=CLEAN, cwd=folder, timeout=5400)
    return programs


def check_installation(programs, models):
    folder = programs.parents[1]
    installed = execute(programs / "pip", "list", "--format=freeze", env=CLEAN).split()
    assert {line.partition("==")[0] for line in installed} <= {"cellfuse", "pip", "setuptools"}
    check_conversions(models, python=programs / "python", env=CLEAN, cwd=folder)
    only_ours = {"PATH": str(programs)}
    for path in models.values():
        for name in ("result.onnx", "result.tflite"):
            execute("cellfuse", "convert", path, "-o", name, env=only_ours, cwd=folder)
            assert (folder / name).read_bytes() == program_result(path, name=name)
    assert subprocess.run([programs / "cellfuse", "convert"], capture_output=True).returncode == 2


def test_the_wheel(models, tmp_path):
    execute(sys.executable, ROOT / "scripts/make_wheel.py", tmp_path, env=CLEAN, timeout=5400)
    (wheel,) = tmp_path.glob("cellfuse-*manylinux*.whl")
    programs = install(tmp_path, "--no-index", wheel)
    check_installation(programs, models)

    maps = "import cellfuse; print(open('/proc/self/maps').read())"
    loaded = [
        set(re.findall(r"/\S+\.so[\d.]*", in_python(script, python=programs / "python", env=CLEAN)))
        for script in (maps, maps.replace("cellfuse", "random, shutil, tempfile"))
    ]
    outside = {path for path in loaded[0] - loaded[1] if not path.startswith(str(tmp_path))}
    libraries = {os.path.basename(path) for path in outside if ".cpython-" not in path}
    assert libraries and all(map(ASSUMED.match, libraries)), libraries

    names = zipfile.ZipFile(wheel).namelist()
    assert {"cellfuse/py.typed", "cellfuse/_core.pyi"} < set(names)
    assert sum("libcellfuse" in name for name in names) == 1
    for library in ("hdf5", "protobuf", "snappy", "libarchive", "onnx", "nanobind", "eigen"):
        assert any("licenses/third-party" in name and library in name for name in names), library

    # The wheel's own copies of the libraries, after TensorFlow's.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    before = f"import sys, h5py, tensorflow; sys.path.insert(0, {str(site)!r})"
    check_conversions(models, before, f"assert cellfuse.__file__.startswith({str(site)!r})")


@pytest.mark.from_source
@pytest.mark.parametrize("source", [f"git+{ROOT.as_uri()}", ROOT], ids=["git", "folder"])
def test_pip_builds_from_source(models, tmp_path, source):
    programs = install(tmp_path, source)
    check_installation(programs, models)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    check_conversions(models, f"import sys, h5py, tensorflow; sys.path.insert(0, {str(site)!r})")


def test_a_cmake_project_uses_the_installed_library(tagger, tmp_path):
    execute("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    build = tmp_path / "build"
    execute("cmake", "-S", ROOT / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", build)
    output = execute(build / "fuse", tagger, tmp_path / "out.onnx")
    assert output == "encoder: LSTM of 64 units\ndecoder: GRU of 32 units\n"
    assert (tmp_path / "out.onnx").read_bytes() == program_result(tagger)

    assert "2 of 2" in execute(prefix / "bin/cellfuse", "inspect", tagger)
    assert str(ROOT) not in execute("ldd", prefix / "bin/cellfuse", build / "fuse")
    (library,) = prefix.glob("lib*/libcellfuse.so")
    exported = execute("nm", "--dynamic", "--defined-only", "--portability", library).splitlines()
    assert exported and all(re.match(r"_Z[A-Z]*8cellfuse", symbol) for symbol in exported)


def test_missing_system_packages_are_named_in_one_command(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    done = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *hidden], capture_output=True)
    assert done.returncode != 0
    (command,) = re.findall(r"sudo apt-get install (.*)", done.stderr.decode())
    setup = (ROOT / "scripts/setup.sh").read_text()
    packages = re.search(r"build_packages=\((.*?)\)", setup, re.DOTALL)[1].split()
    libraries = {name for name in packages if name.endswith("-dev")}
    assert set(command.split()) == libraries - {"python3-dev"}


def test_pip_and_make_build_with_the_same_versions():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    pinned = "".join((ROOT / f"requirements/{x}.txt").read_text() for x in ("build", "demo"))
    assert {name for name in required if "==" in name} <= set(pinned.split())
