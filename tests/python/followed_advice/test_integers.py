"""Advice about integer results."""

import numpy as np
import pytest

from followed_advice.harness import advice
from integer.harness import MICRO, calibrated, normal
from integer.models import of_x, small_lstm
from support import convert, run
from support.litert import convert_to_tflite, expect_tflite_refusal
from support.program import as_path
from tflite_reader.test_integers import I, two_dense_layers


@pytest.fixture
def samples(tmp_path):
    np.savez(tmp_path / "samples.npz", **small_lstm()[1])
    return tmp_path / "samples.npz"


@pytest.mark.parametrize(
    ("options", "text", "added"),
    [
        (["--quantize=int16"], "add --calibration FILE.npz", []),
        (["--quantize=int8", "--integer-io"], "add --calibration FILE.npz", []),
        (["--integer-io"], "add --quantize int8 --calibration FILE.npz", ["--quantize=int8"]),
        (["--quantize=int8", *MICRO], "give --quantize int8 --calibration FILE.npz, or leave", []),
    ],
)
def test_options_that_need_samples(options, text, added, samples):
    model, _ = small_lstm()
    assert text in expect_tflite_refusal(model, "usage", *options, status=2)
    assert convert_to_tflite(model, *options, *added, "--calibration", samples).report["integer"]


def test_samples_need_bits_and_tflite(samples):
    model, _ = small_lstm()
    for options in ([], ["--quantize=float16"]):
        said = expect_tflite_refusal(model, "usage", "--calibration", samples, *options, status=2)
        assert "give --quantize int8, or --quantize int16" in said
    options = ["--quantize=int8", "--calibration", samples]
    advice("write a .tflite file, or give --quantize int8 alone", model, *options)
    assert convert_to_tflite(model, *options).report["integer"]
    assert convert(model, "--quantize=int8").report["integer"] is None


def test_an_lstm_of_16_bits():
    said = calibrated(*small_lstm(), bits=16).stdout
    assert "it is fused with --quantize int8, or --target tflite-micro" in said
    assert calibrated(*small_lstm()).fused and calibrated(*small_lstm(), *MICRO, bits=16).fused


def test_a_large_error():
    """The difference of two large inputs is lost in their rounding."""
    model = of_x(lambda g, x: x @ np.float32([[1], [-1]]), [8, 2])
    values = {"x": normal(20, 8, 1) * 100 + normal(20, 8, 2, seed=1)}
    coarse = calibrated(model, values, "--integer-io")
    assert "--quantize int16 has finer activations" in coarse.stderr
    assert not calibrated(model, values, "--integer-io", bits=16).warnings


def test_an_integer_source_that_needs_other_operators():
    model, shape = two_dense_layers()[0], ["--shape", f"x=20,{I}"]
    text = "--quantize int8 --calibration FILE.npz quantises it anew, and --dequantize gives it"
    for options in (shape, ["--no-fuse"]):
        assert text in expect_tflite_refusal(model, "unsupported-feature", *options)
        assert calibrated(model, {"x": normal(120, I)}, *options).report["integer"]["samples"]
        assert convert_to_tflite(model, *options, "--dequantize").report["integer"] is None


def test_samples_for_c(samples):
    model, options = small_lstm()[0], ["--quantize=int8", "--calibration", samples]
    advice("use --target tflite-micro -o NAME.cc", model, *options, to="c")
    source = samples.with_name("name.cc")
    done = run("convert", as_path(model, samples.parent), "-o", source, *options, *MICRO)
    assert done.returncode == 0 and "AddQuantize" in source.with_suffix(".h").read_text()
