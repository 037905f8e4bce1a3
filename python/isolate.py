"""Copies libcellfuse into the Python package, with private copies of the libraries that can clash.

TensorFlow puts its own protobuf and Snappy into the global scope, where the dynamic linker looks
first; and an h5py that uses the system's HDF5 would share its settings with us. So the copies get
file names and symbols that nothing else has. Debian's static libraries would do the same job, but
they are not position-independent.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

PRIVATE_LIBRARIES = re.compile(r"lib(protobuf|snappy|flatbuffers|hdf5)")
# Their own symbols, and not the instances of the standard library's templates that they hold.
PRIVATE_SYMBOLS = re.compile(r"google|snappy|flatbuffers|^H5")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def dependencies_of(library: Path) -> dict[str, Path]:
    """Direct or not, by the name under which each is needed."""
    found = re.findall(r"^\s*(\S+) => (/.+) \(0x", output_of("ldd", library), re.MULTILINE)
    return {name: Path(path) for name, path in found}


def private_symbols_of(library: Path) -> set[str]:
    table = output_of("nm", "--dynamic", "--defined-only", "--portability", library)
    names = (re.split("[@ ]", line)[0] for line in table.splitlines())
    return set(filter(PRIVATE_SYMBOLS.search, names))


def isolate(library: Path, folder: Path, patchelf: str) -> None:
    dependencies = dependencies_of(library)
    private = {
        name: name.replace(".so", "-cellfuse.so", 1)
        for name in dependencies
        if PRIVATE_LIBRARIES.match(name)
    }
    symbols = set().union(*(private_symbols_of(dependencies[name]) for name in private))
    copies = {library.name: library} | {new: dependencies[old] for old, new in private.items()}
    elsewhere = output_of(patchelf, "--print-rpath", library).strip().split(":")
    search_path = ":".join(["$ORIGIN", *filter(None, elsewhere)])

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        renames = Path(scratch, "renames")
        renames.write_text("".join(f"{name} {name}.cellfuse\n" for name in sorted(symbols)))
        for name, original in copies.items():
            copy = Path(shutil.copyfile(original, Path(scratch, name)))
            output_of("strip", "--strip-unneeded", copy)
            output_of(patchelf, "--rename-dynamic-symbols", renames, copy)
            for old, new in private.items():
                output_of(patchelf, "--replace-needed", old, new, copy)
            output_of(patchelf, "--set-soname", name, copy)
            output_of(patchelf, "--set-rpath", search_path, copy)
        for stale in folder.glob("lib*"):
            stale.unlink()
        for name in copies:
            Path(scratch, name).replace(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--patchelf", default="patchelf")
    arguments = parser.parse_args()
    isolate(arguments.library, arguments.folder, arguments.patchelf)


if __name__ == "__main__":
    main()
