"""Each example runs and checks its own result. They share this process and its frameworks."""

import runpy
import sys

import pytest

from support.program import ROOT

# What each prints, and the files that it writes.
EXAMPLES = {
    "amplifier_in_c": (
        "agree with PyTorch",
        ["amplifier.c", "amplifier.h", "amplifier.onnx", "amplify"],
    ),
    "masked_classifier": ("LSTM 32 -> 48, bidirectional", ["classifier.onnx"]),
    "pytorch_cell": ("LSTM 40 -> 64, forward, peepholes", ["cell.fused.onnx", "cell.onnx"]),
    "streaming_audio": (
        "127 chunks agree with the whole clip",
        ["clean.wav", "denoiser.onnx", "noisy.wav", "stream.onnx"],
    ),
    "tflite_micro_gru": ("in TFLite Micro", ["keywords.cc", "keywords.h"]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch, capsys):
    if "micro" in name:
        pytest.importorskip("tflite_micro")
    script = ROOT / "examples" / f"{name}.py"
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path)])
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        assert not end.code, capsys.readouterr().out
    text, files = EXAMPLES[name]
    assert text in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == files


def test_every_example_is_run():
    """The README's commands run make_model."""
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*EXAMPLES, "make_model"}
