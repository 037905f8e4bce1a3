"""Builds a wheel that carries its libraries and their licences. `make wheel` runs this."""

import argparse
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = ROOT / "build-wheel/lib/libcellfuse.so"

# The headers and static libraries that end up inside our own code.
COMPILED_IN = [
    "libarchive-dev",
    "libcli11-dev",
    "libeigen3-dev",
    "libflatbuffers-dev",
    "nlohmann-json3-dev",
]


def run(*command: str | Path, **variables: str) -> None:
    tools = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(command, check=True, env=os.environ | {"PATH": tools} | variables)


def run_module(*arguments: str | Path, **variables: str) -> None:
    run(sys.executable, "-m", *arguments, **variables)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def dependencies() -> dict[str, Path]:
    found = re.findall(r"^\s*(\S+) => (/.+) \(0x", output_of("ldd", LIBRARY), re.MULTILINE)
    return {name: Path(path) for name, path in found}


def write_offline_curl(folder: Path) -> None:
    """A libcurl whose every function fails, for auditwheel to find in place of the real one.

    Debian's HDF5 links libcurl for its S3 driver, which we never use: we open files in memory. The
    real one would bring some twenty network libraries into the wheel, several under the LGPL.
    """
    libraries = dependencies()
    name = next((name for name in libraries if name.startswith("libcurl")), None)
    if name is None:
        return
    users = [path for needed, path in libraries.items() if needed.startswith("libhdf5")]
    wanted = set(re.findall(r"\b(curl_\w+)@(\w+)", output_of("nm", "-D", "-u", *users)))
    (version,) = {version for _, version in wanted}
    # Those that give a handle fail with null, and the others with CURLE_FAILED_INIT.
    handles = {"curl_easy_init", "curl_slist_append", "curl_easy_escape"}
    source = "".join(
        f'extern "C" long {function}() {{ return {0 if function in handles else 2}; }}\n'
        for function, _ in sorted(wanted)
    )
    (folder / "curl.cc").write_text(source)
    (folder / "curl.map").write_text(f"{version} {{ global: curl_*; local: *; }};\n")
    linking = f"-Wl,-soname,{name},--version-script,{folder / 'curl.map'}"
    run("c++", "-shared", "-fPIC", "-nostdlib", linking, folder / "curl.cc", "-o", folder / name)


def stem(library: str) -> str:
    """The name without its version, and without what makes a private copy's name unique."""
    return re.sub(r"(-cellfuse|-[0-9a-f]{8})*\.so.*", "", library)


def package_of(library: Path) -> str:
    real = library.resolve()
    for path in (str(real), str(real).removeprefix("/usr")):  # dpkg may know either spelling.
        if owner := output_of("dpkg-query", "--search", path):
            return owner.partition(":")[0]
    sys.exit(f"{library} is from no Debian package, so its licence cannot be put in the wheel")


def notices(carried: set[str]) -> Iterator[tuple[str, str]]:
    """The name and text of each licence file."""
    libraries = [path for name, path in dependencies().items() if stem(name) in carried]
    packages = {package_of(path) for path in libraries if not path.name.startswith("libcurl")}
    for package in sorted(packages.union(COMPILED_IN)):
        origin = "Debian source package ${source:Package} ${source:Version}\n"
        text = Path("/usr/share/doc", package, "copyright").read_text()
        yield package, output_of("dpkg-query", "--show", "-f", origin, package) + "\n" + text
        for common in re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", text):
            if Path(common).is_file():
                yield f"common-licenses/{Path(common).name}", Path(common).read_text()

    onnx = importlib.metadata.distributions(name="onnx", path=[str(ROOT / ".deps/onnx-package")])
    for name, found in ("onnx", next(iter(onnx), None)), ("nanobind", None):
        for file in (found or importlib.metadata.distribution(name)).files or ():
            if "licenses" in file.parts:
                yield f"{name}-{file.name}", file.read_text()


def add_notices(wheel: Path, scratch: Path, destination: Path) -> None:
    run_module("wheel", "unpack", wheel, "--dest", scratch / "unpacked")
    (tree,) = (scratch / "unpacked").iterdir()
    (metadata,) = tree.glob("*.dist-info")
    for name, text in notices({stem(path.name) for path in tree.rglob("lib*.so*")}):
        path = metadata / "licenses/third-party" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    # auditwheel's inventory lacks the private copies and what is compiled in.
    shutil.rmtree(metadata / "sboms", ignore_errors=True)
    destination.mkdir(parents=True, exist_ok=True)
    for earlier in destination.glob("cellfuse-*.whl"):
        if earlier.name.split("-")[2] == wheel.name.split("-")[2]:  # For the same Python.
            earlier.unlink()
    run_module("wheel", "pack", tree, "--dest-dir", destination)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist")
    destination = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        options = ["--no-deps", "--no-build-isolation", "--disable-pip-version-check", "--verbose"]
        run_module("pip", "wheel", *options, "--wheel-dir", scratch / "plain", ROOT)
        (plain,) = (scratch / "plain").iterdir()
        write_offline_curl(scratch)
        repair = ["repair", "--wheel-dir", str(scratch / "repaired"), str(plain)]
        run_module("auditwheel", *repair, AUDITWHEEL_LD_LIBRARY_PATH=name)
        (repaired,) = (scratch / "repaired").iterdir()
        add_notices(repaired, scratch, destination)


if __name__ == "__main__":
    main()
