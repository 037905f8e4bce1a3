#!/usr/bin/env bash
# Checks all code; clang-tidy needs a finished build in build/. With --format, reformats it instead.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.venv/bin:$PATH

cpp_files() {
  find benchmarks examples include python src tests -type f \
    \( -name '*.c' -o -name '*.cc' -o -name '*.h' \) -print0 | sort -z
}

if [[ ${1:-} == --format ]]; then
  cpp_files | xargs -0 clang-format -i
  ruff format .
  exit
fi

cpp_files | xargs -0 clang-format --dry-run --Werror
ruff format --check .
ruff check .
find benchmarks examples python scripts tests/fuzz -name '*.py' -print0 | xargs -0 mypy
# The kernels of C results are in no build. They are plain, or have vectors of each width.
for width in -DCF_PLAIN -UCF_PLAIN $([[ $(uname -m) == x86_64 ]] && echo -mavx2 -mavx512f); do
  clang-tidy --quiet src/targets/c/kernels/*.h -- -x c -std=c99 -Wall -Wextra -pedantic \
    -Wno-pragma-once-outside-header -Werror "$width"
done
# As the build does, it takes several files at once. The sanitized build compiles each by itself.
python -c 'import json; print(*(e["file"] for e in json.load(open("build/compile_commands.json"))), sep="\n")' |
  grep -v -e '/\.venv/' -e '\.pb\.cc$' | xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy --quiet -p build
