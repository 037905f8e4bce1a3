#!/usr/bin/env bash
# scripts/setup.sh GROUP...: installs what is missing, and leaves alone what is there.
#   build             Debian's packages, libonnx in .deps/onnx, and requirements/build.txt in .venv
#   demo, test, lint, wheel
#                     requirements/GROUP.txt in .venv, and for test Debian's Chromium
#   sanitize          clang with its sanitizers and libFuzzer
#   arm               cross compilers and QEMU, for `make test-c-arm`
#   generators        other generators of C, for `make bench-c`, in .deps/generators
#   old-runtimes      for `make test-old-runtimes`, in .deps/old-runtimes. They are for x86-64
#                     and Python 3.11, which OLD_PYTHON names if python3 is another
#   tf2onnx           for the benchmarks and `make test-tf2onnx`, in .deps/tf2onnx
set -euo pipefail
cd "$(dirname "$0")/.."

build_packages=(
  g++ cmake ninja-build ccache mold pkg-config protobuf-compiler libprotobuf-dev libeigen3-dev
  libcli11-dev libfmt-dev nlohmann-json3-dev libhdf5-dev libsnappy-dev libgtest-dev
  libisal-dev flatbuffers-compiler libflatbuffers-dev libarchive-dev libbz2-dev liblz4-dev
  liblzma-dev libzstd-dev nettle-dev zlib1g-dev libmimalloc-dev python3-dev
)

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "setup: this is not Debian; assuming the equivalents of $* are installed" >&2
    return
  fi
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "setup: installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -q
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qy --no-install-recommends "${missing[@]}"
}

make_venv() {
  [[ -x .venv/bin/pip ]] && return
  install_packages python3-venv ca-certificates
  python3 -m venv .venv
}

pip_install() {
  make_venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"
}

# Debian's libonnx is too old, and ONNX's Python package carries the C++ sources.
build_libonnx() {
  local version deps=$PWD/.deps
  version=$(sed -n 's/^onnx==//p' requirements/demo.txt)
  grep -qsF "\"$version\"" "$deps/onnx/include/onnx/common/version.h" && return
  echo "setup: building libonnx $version, which takes a few minutes, once"
  rm -rf "$deps"/onnx{,-package,-build,-staged}
  pip_install --no-deps --target "$deps/onnx-package" "onnx==$version"
  cmake -DDEPS="$deps" -DONNX_VERSION="$version" -P cmake/libonnx/build.cmake
}

for group in "$@"; do
  case $group in
    build)
      install_packages "${build_packages[@]}"
      build_libonnx
      pip_install -r requirements/build.txt
      ;;
    demo | lint | wheel) pip_install -r "requirements/$group.txt" ;;
    test)
      install_packages chromium fonts-dejavu-core
      pip_install -r requirements/test.txt
      ;;
    # The version that both Debian 12 and 13 have.
    sanitize) install_packages clang-19 libclang-rt-19-dev llvm-19 ;;
    tf2onnx)
      make_venv
      [[ -x .deps/tf2onnx/bin/pip ]] || python3 -m venv .deps/tf2onnx
      .deps/tf2onnx/bin/pip install --quiet --disable-pip-version-check -r requirements/tf2onnx.txt
      ;;
    arm)
      install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-none-eabi \
        libnewlib-arm-none-eabi qemu-user qemu-system-arm
      ;;
    generators)
      [[ -d .deps/generators ]] ||
        pip_install --no-deps --target .deps/generators -r requirements/generators.txt
      ;;
    old-runtimes)
      make_venv
      [[ -x .deps/old-runtimes/bin/pip ]] || "${OLD_PYTHON:-python3}" -m venv .deps/old-runtimes
      .deps/old-runtimes/bin/pip install --quiet --disable-pip-version-check --no-deps \
        -r requirements/old-runtimes.txt
      ;;
    *)
      echo "usage: $0 {build|demo|test|lint|sanitize|wheel|tf2onnx|arm|generators|old-runtimes}..." >&2
      exit 2
      ;;
  esac
done
