"""Calibration files as people save them, wrong and damaged ones, and options that do not fit."""

import io
import os
import subprocess

import numpy as np
import pytest

import cellfuse
from integer.harness import calibrated, normal
from integer.models import dense, of_x, small_lstm
from support import Graph, run
from support.litert import convert_to_tflite, expect_tflite_refusal
from support.program import PROGRAM, as_path

MODEL = of_x(lambda g, x: g.Tanh(dense(g, x, 4, 3)), [1, 5, 4])
# Every type of float holds them.
X = normal(12, 5, 4).astype(np.float16).astype(np.float32)


def two_inputs():
    g = Graph()
    x, ids = g.input("x:0", [1, 5, 4]), g.input("ids", [1, 5], np.int32)
    g.output("y", x * g.Gather(g.random(9, 4), ids), None)
    return g.model(), np.random.default_rng(0).integers(0, 9, (12, 5))


def npy(array, **options):
    np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), **options)
    return file.getvalue()


def npz(*arrays, save=np.savez, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


@pytest.fixture
def options_for(tmp_path):
    def write(content):
        (tmp_path / "samples").write_bytes(content)
        return "--quantize", "int8", "--calibration", tmp_path / "samples"

    return write


@pytest.fixture(scope="module")
def expected():
    return calibrated(MODEL, {"x": X}).content


FILES = {
    "npy": npy(X),
    "npy of version 2": npy(X, version=(2, 0)),
    "npy of version 3": npy(X, version=(3, 0)),
    "compressed": npz(x=X, save=np.savez_compressed),
    "without a name": npz(X),
    "with the batch axis": npz(x=X[:, None]),
    "in batches": npz(x=X.reshape(3, 4, 5, 4)),
    "in parts": npz(**{"x/0": X[:5], "x/1": X[5:, None]}),
    "with an index": npz(**{"x:0": X}),
    "float64": npz(x=X.astype(np.float64)),
    "float16": npz(x=X.astype(np.float16)),
    "big-endian": npz(x=X.astype(">f8")),
    "Fortran's order": npz(x=np.asfortranarray(X)),
}


@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_model(form, options_for, expected):
    result = convert_to_tflite(MODEL, *options_for(FILES[form]))
    assert result.content == expected and not result.stderr
    assert result.report["integer"]["samples"] == len(X)


def test_a_fixed_batch_takes_rows_together_and_time_may_come_first():
    model = of_x(lambda g, x: g.Tanh(dense(g, x, 4, 3)), [5, 5, 4])
    assert calibrated(model, {"x": X}).report["integer"]["samples"] == 2
    model, samples = small_lstm()
    bare = {"x": samples["x"][:, :, 0]}
    assert calibrated(model, bare).content == calibrated(model, samples).content


def test_sequences_of_another_length_are_not_cut_up_again(options_for):
    model = of_x(lambda g, x: g.Tanh(dense(g, x, 4, 3)), [10, 1, 4])
    expect_tflite_refusal(model, "calibration", *options_for(npz(x=X.reshape(4, 15, 1, 4))))


def with_one(value):
    changed = X.astype(np.float64)
    changed[7, 2, 1] = value
    return npz(x=changed)


WRONG = {
    "its arrays are 'features'": npz(features=X),
    "it has no arrays": npz(),
    "its samples have the shape [12,4,5], and the input has [1,5,4]": npz(x=X.swapaxes(1, 2)),
    "its samples have the shape [],": npz(x=np.float32(1)),
    "its array of samples is empty": npz(x=X[:0]),
    "sample 7 holds NaN": with_one(np.nan),
    "sample 7 holds an infinity": with_one(-np.inf),
    "sample 7 holds 1e+300, which is no value of the type f32": with_one(1e300),
    "are not floats, integers or bools": npz(x=X.astype(np.complex64)),
    "the elements of 'x' in": npz(x=np.zeros(3, [("a", "f4")])),
    "pickled Python objects": npz(x=np.array([X[0], X[0, :2]], object)),
    "is not in one of NumPy's formats": b"0.1, 0.2\n",
    "its shape takes 960 bytes, and it has 956": npy(X)[:-4],
    "the header of": npy(X).replace(b"(12, 5, 4)", b"(12, 5,-4)"),
    "cut short or damaged": npy(X).replace(b"(12, 5, 4), }" + b" " * 18, b"(%d, 5, 4), }" % 10**19),
    "cannot read the samples in": npz(x=X)[:-30],
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_files(message, options_for):
    assert message in expect_tflite_refusal(MODEL, "calibration", *options_for(WRONG[message]))


def test_wrong_samples_of_several_inputs(options_for):
    model, ids = two_inputs()
    for message, content in {
        "needs an .npz file": npy(X),
        "name the array 'ids'": npz(x=X),
        "it has 11 samples, and x:0 has 12": npz(x=X, ids=ids[1:]),
        "0.5, which is no value of the type i32": npz(x=X, ids=ids * 0 + 0.5),
        "4294967296, which is no value": npz(x=X, ids=ids * 0 + 2**32),
        "the float model fails on sample 0": npz(x=X, ids=ids + 100),
    }.items():
        assert message in expect_tflite_refusal(model, "calibration", *options_for(content))


def test_samples_too_short_for_a_stream(options_for):
    options = ["--stream", "--shape", "x=8,1,4", *options_for(npz(x=small_lstm()[1]["x"]))]
    model = of_x(lambda g, x: g.CumSum(x, 0), ["T", 1, 4])
    assert "has 6 steps, and one call takes 8" in expect_tflite_refusal(
        model, "calibration", *options
    )


def test_doubtful_samples_are_warned_of():
    assert "'labels' is for no input" in calibrated(MODEL, {"x": X, "labels": X[:, 0]}).stderr
    assert "all samples of this input are 0" in calibrated(MODEL, {"x": X * 0}).stderr


@pytest.mark.parametrize("form", ["npy", "compressed", "in parts"])
def test_damaged_files_never_crash(form, tmp_path):
    rng, whole, refused = np.random.default_rng(0), FILES[form], 0
    for trial in range(60):
        content = bytearray(whole[: rng.integers(len(whole))] if trial % 4 == 0 else whole)
        for place in rng.integers(-120, 130, 2) if trial % 4 else ():
            content[place] = rng.choice([0, 255, *b"(),'-9"])
        (tmp_path / "samples").write_bytes(content)
        try:
            cellfuse.inspect(
                MODEL, target="tflite", quantize="int8", calibration=tmp_path / "samples"
            )
        except cellfuse.ConversionError as error:
            assert error.code == "calibration", error
            refused += 1
    assert refused >= 15


@pytest.mark.parametrize("option", ["-o", "--report"])
def test_the_samples_are_not_overwritten(option, tmp_path):
    samples, link = tmp_path / "samples.npz", tmp_path / "link"
    samples.write_bytes(content := npz(x=X))
    link.symlink_to(samples)
    places = {"-o": tmp_path / "out.tflite"} | {option: link}
    options = ["--target=tflite", "--quantize=int8", "--calibration", samples]
    done = run("convert", as_path(MODEL, tmp_path), *options, *sum(places.items(), ()))
    assert done.returncode == 2 and "has the calibration samples" in done.stderr
    assert samples.read_bytes() == content


def test_memory_grows_by_the_file_alone_and_progress_shows(tmp_path):
    model = as_path(of_x(lambda g, x: g.Tanh(dense(g, x, 4, 64)), [1, 64, 4]), tmp_path)

    def peak_for(count):
        np.save(tmp_path / "x.npy", normal(count, 64, 4))
        line = [PROGRAM, "inspect", model, "-v", "--target=tflite", "--quantize=int8"]
        with (tmp_path / "log").open("w") as log:
            child = subprocess.Popen([*line, "--calibration", tmp_path / "x.npy"], stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        assert child.returncode == 0
        return usage.ru_maxrss * 1024

    # The 3,000 more samples take 3 MB, and their outputs would take 50 MB.
    assert -peak_for(1500) + peak_for(4500) < 15e6
    assert "of 4500" in (tmp_path / "log").read_text()


def test_samples_from_python(expected):
    def generate():
        buffer = np.empty((1, 5, 4), np.float32)
        for row in X:
            buffer[0] = row
            yield [buffer]

    for given in (
        X,
        {"x": X},
        list(X),
        X.tolist(),
        [{"x": row} for row in X],
        generate(),
        generate,
    ):
        result = cellfuse.convert(MODEL, target="tflite", quantize="int8", calibration=given)
        assert result.data == expected
    model, ids = two_inputs()
    report = cellfuse.inspect(
        model,
        target="tflite",
        quantize="int16",
        calibration=zip(X, ids, strict=True),
        integer_io=True,
    )
    assert [(port.name, port.dtype) for port in report.integer.ports] == [
        ("x:0", "i16"),
        ("y", "i16"),
    ]
    assert report.integer.samples == 12 and 0 < report.integer.outputs[0].error < 0.02
    assert report.integer.worst_layer == report.integer.layers[0].name
    assert "<h2>Integers</h2>" in report.to_html() and "zero point 0" in report.to_html()


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        (3, TypeError, "must be a path, an array"),
        ({0: X}, TypeError, "each key"),
        (["a", "b"], TypeError, "must hold numbers"),
        ([], cellfuse.UsageError, "holds no samples"),
        ({"x": [[1], [1, 2]]}, cellfuse.UsageError, "has no array"),
        ({"y": X}, cellfuse.ConversionError, "its arrays are 'y'"),
    ],
)
def test_wrong_samples_from_python(given, kind, message):
    with pytest.raises(kind, match=message):
        cellfuse.convert(MODEL, target="tflite", quantize="int8", calibration=given)


@pytest.mark.parametrize("integer_io", [False, True])
@pytest.mark.parametrize(("bits", "target"), [("int8", "tflite"), ("int16", "tflite-micro")])
def test_compare_tells_an_integer_result_from_a_wrong_one(bits, target, integer_io):
    model, samples = small_lstm()
    options = {"target": target, "quantize": bits, "integer_io": integer_io}
    result = cellfuse.convert(model, calibration=samples, **options)
    comparison = cellfuse.compare(model, result, rounds=0)
    assert comparison and "allowed for integer activations" in comparison.tolerance
    assert cellfuse.compare(model, result, data=samples["x"][0], rounds=0).error < 0.05
    weights = model.graph.initializer[0]
    weights.raw_data = (-np.frombuffer(weights.raw_data, np.float32)).tobytes()
    assert not cellfuse.compare(model, result, rounds=0)
