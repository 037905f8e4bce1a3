"""One result gives the same on every compiler and width of vector, and on Arm under QEMU."""

from pathlib import Path

import pytest

from c_writer.harness import calls_of, long
from c_writer.layers import SIZES, call_at, every_cell
from c_writer.test_numbers import check_functions
from c_writer.test_operators import CASES, calls_for
from support import Graph
from support.c import SANITIZERS, CResult, Machine
from tflite_writer import onnx_cases

CORTEX_M4 = Path(__file__).with_name("cortex_m4")
PROCESSOR = Path("/proc/cpuinfo").read_text().split()
MACHINES = {
    "gcc-native": Machine("gcc -std=c99 -O2 -march=native"),
    "gcc-baseline": Machine("gcc -std=c99 -O2"),
    "gcc-plain": Machine(f"gcc -std=c99 -O1 -DCF_PLAIN {SANITIZERS}"),
    "clang-native": Machine("clang-19 -std=c99 -O3 -march=native"),
    "clang-sanitized": Machine(f"clang-19 -std=c99 -O1 {SANITIZERS}"),
}
ARM = {
    "neon": Machine("aarch64-linux-gnu-gcc -std=c99 -O2 -static", "qemu-aarch64"),
    "cortex-m4": Machine(
        "arm-none-eabi-gcc -std=c99 -Os -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard "
        f"--specs=rdimon.specs -T {CORTEX_M4}/memory.ld {CORTEX_M4}/start.c",
        "qemu-system-arm -machine mps2-an386 -display none -semihosting -kernel",
    ),
}
EVERY_MACHINE = pytest.mark.parametrize(
    "machine",
    [
        *(pytest.param(machine, id=name, marks=long) for name, machine in MACHINES.items()),
        *(pytest.param(machine, id=name, marks=pytest.mark.qemu) for name, machine in ARM.items()),
    ],
)


@EVERY_MACHINE
def test_cells(machine):
    model = every_cell()
    CResult(model).check(*(call_at(model, *sizes) for sizes in SIZES), machine=machine)


@EVERY_MACHINE
@pytest.mark.parametrize("name", ["tiles", "fourier", "normalizations", "network_2d"])
def test_operators(name, machine):
    model = CASES[name].model()
    CResult(model).check(*calls_for(name, model, onnx_cases.SIZES), machine=machine)


@EVERY_MACHINE
def test_functions(machine):
    check_functions(machine)


def test_gcc_keeps_the_products_of_small_convolutions():
    """Without `noipa`, GCC 12 drops some of these calls."""
    g = Graph()
    x = g.Relu(g.Conv(g.input("x", [1, 1, 7, 12]), g.random(6, 1, 3, 3), g.random(6)))
    x = g.Reshape(g.Relu(g.Conv(x, g.random(4, 6, 5, 3), g.random(4))), [1, 1, 32])
    weights = g.random(1, 72, 32), g.random(1, 72, 24), g.random(1, 144)
    h = g.GRU(x, *weights, None, g.input("h", [1, 1, 24]), hidden_size=24, linear_before_reset=1)
    g.output("y", g.Reshape(h, [1, 24]) @ g.random(24, 12) + g.random(12), [1, 12])
    CResult(g.model()).check(*calls_of(g.model()), machine=Machine("cc -std=c99 -O2"))


@long
def test_fast_math_keeps_the_cells_right():
    model = every_cell(9, 5)
    CResult(model).check(call_at(model, 9, 5), machine=Machine("gcc -Ofast -march=native"))


def test_fast_math_keeps_saturated_gates_right():
    g = Graph()
    x = g.input("x", [40])
    g.output("sigmoid", g.Sigmoid(x * 1000.0), [40])
    g.output("tanh", g.Tanh(x * 1000.0), [40])
    CResult(g.model()).check(*calls_of(g.model()), machine=Machine("cc -Ofast -march=native"))


@long
@pytest.mark.skipif("sse2" not in PROCESSOR, reason="it is for x86")
@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_avx512(compiler):
    """QEMU has no AVX-512. Without it, clang spells vectors of that width in narrower ones."""
    model = every_cell()
    result = CResult(model)
    wide = Machine(f"{compiler} -std=c99 -O2 -march=skylake-avx512")
    result.compile(wide, "-c", result.path)
    if "avx512f" not in PROCESSOR:
        if compiler == "gcc":
            return
        wide = Machine("clang-19 -std=c99 -O1 -D__AVX512F__ -Wno-psabi")
    result.check(*(call_at(model, *sizes) for sizes in SIZES), machine=wide)


@long
@pytest.mark.parametrize("compiler", ["g++ -std=c++11", "clang++-19 -std=c++20"])
@pytest.mark.parametrize("name", ["arithmetic", "control_flow", "indexing", "fourier", "cells"])
def test_cpp(name, compiler):
    result = CResult(every_cell() if name == "cells" else CASES[name].model())
    result.compile(Machine(compiler), "-fsyntax-only", "-x", "c++", result.path)
