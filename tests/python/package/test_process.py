"""Living in someone else's process: beside frameworks, threads, signals and forks."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cellfuse
from package.harness import check_conversions, in_python, program_result

# Each one works with its own protobuf or HDF5.
FRAMEWORKS = """
    import io, sys, h5py, onnx, onnxruntime, tensorflow as tf, torch
    assert tf.function(lambda x: x + 1)(tf.constant(1)) == 2
    onnx.checker.check_model(sys.argv[1], full_check=True)
    onnxruntime.InferenceSession(sys.argv[1])
    with h5py.File(io.BytesIO(), "w") as file:
        assert file.create_dataset("x", data=[1, 2], compression="gzip")[1] == 2
    assert torch.ones(2).sum() == 2
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_with_the_frameworks_imported(models, when):
    check_conversions(models, **{when: FRAMEWORKS})


def test_threads_give_the_same_bytes(models):
    """In a new process, so that they also race to set up the library's tables."""
    script = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import cellfuse
        paths = sys.argv[1:] * 2
        start = threading.Barrier(len(paths))
        def convert(path):
            start.wait()
            return {cellfuse.convert(path).data for _ in range(5)}
        with ThreadPoolExecutor(len(paths)) as pool:
            found = list(pool.map(convert, paths))
        assert found == [{cellfuse.convert(path).data} for path in paths]
    """
    in_python(script, *models.values())


def test_the_gil_is_released(tagger, tmp_path):
    """The result goes into a pipe that is too small for it, and that only Python code empties."""
    script = """
        import sys, threading, cellfuse
        received = []
        reader = threading.Thread(target=lambda: received.extend(open(sys.argv[2], "rb")))
        reader.start()
        cellfuse.convert(sys.argv[1], sys.argv[2])
        reader.join()
        print(sum(map(len, received)))
    """
    os.mkfifo(tmp_path / "pipe")
    size = int(in_python(script, tagger, tmp_path / "pipe", timeout=60))
    assert size == len(program_result(tagger)) > 2 * 65536


def test_conversions_overlap(tagger):
    together = threading.Barrier(2, timeout=60)

    def convert(_):
        return cellfuse.convert(tagger, progress=lambda *_: together.wait()).data

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(convert, range(2))) == {program_result(tagger)}


def test_ctrl_c_stops_a_conversion_and_writes_nothing(tagger, tmp_path):
    stages = []

    def interrupt(stage, nodes):
        stages.append(stage)
        signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cellfuse.convert(
                tagger, tmp_path / "out.onnx", report=tmp_path / "r.json", progress=interrupt
            )
    finally:
        signal.signal(signal.SIGINT, handler)
    assert stages == ["read"] and not list(tmp_path.iterdir())
    assert cellfuse.convert(tagger).data == program_result(tagger)


def test_damaged_hdf5_with_sigchld_ignored_and_a_fault_handler(models):
    """HDF5 1.10 crashes on this size of an object in the global heap."""
    script = """
        import faulthandler, signal, sys, cellfuse
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        faulthandler.enable(sys.stdout)
        data = open(sys.argv[1], "rb").read()
        expected = cellfuse.convert(data).data
        damaged = bytearray(data)
        damaged[data.index(b"GCOL") + 29] = 0xFF
        try:
            cellfuse.inspect(damaged)
        except cellfuse.ConversionError as error:
            print(error.code)
        assert cellfuse.convert(data).data == expected
    """
    assert in_python(script, models["keras-h5"]) == "malformed-model\n"


def test_hdf5_beside_threads_that_multiply_matrices(models):
    script = """
        import sys, threading, numpy as np, cellfuse
        done = threading.Event()
        def multiply():
            while not done.is_set():
                np.ones((300, 300)) @ np.ones((300, 300))
        thread = threading.Thread(target=multiply)
        thread.start()
        assert len({cellfuse.convert(sys.argv[1]).data for _ in range(20)}) == 1
        done.set()
    """
    in_python(script, models["keras-h5"], timeout=120)


def test_forking_and_exiting_while_daemon_threads_convert(models):
    script = """
        import os, sys, threading, cellfuse
        started = threading.Barrier(3)
        def convert_for_ever():
            started.wait()
            while True:
                cellfuse.inspect(sys.argv[1])
        for _ in range(2):
            threading.Thread(target=convert_for_ever, daemon=True).start()
        started.wait()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(0 if cellfuse.inspect(sys.argv[1]).all_fused else 1)
            assert os.waitpid(child, 0)[1] == 0
    """
    in_python(script, models["keras-h5"], timeout=120)


def test_the_hosts_rounding_mode_changes_nothing(tagger):
    script = """
        import ctypes, platform, sys, cellfuse
        libm = ctypes.CDLL("libm.so.6")
        upward = 0x800 if platform.machine() == "x86_64" else 0x400000
        expected = cellfuse.convert(sys.argv[1], quantize="int8").data
        assert libm.fesetround(upward) == 0
        assert cellfuse.convert(sys.argv[1], quantize="int8").data == expected
        assert libm.fegetround() == upward
    """
    in_python(script, tagger)
