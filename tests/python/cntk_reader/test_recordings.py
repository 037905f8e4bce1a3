"""Models that CNTK saved give the outputs that CNTK computed."""

import pytest

from cntk_reader.recording import dictionary
from cntk_reader.recordings import ALL, FIXTURES, Recording
from support import convert, run
from support.litert import convert_to_tflite


@pytest.mark.parametrize("path", ALL, ids=lambda path: path.stem)
def test_agrees_with_cntk_and_fuses(path):
    recording = Recording(path)
    result = convert(recording.model)
    recording.check(result.run)
    found = {"fused": result.fused, "bidirectional": result.bidirectional, "loops": result.loops}
    assert found == recording.expected, result.stdout


@pytest.mark.parametrize(
    ("name", "fused"),
    [
        ("lstm", 1),
        ("projected_peephole_lstm", 1),
        ("stacked_bidirectional_lstm", 2),
        ("tagger", 1),
        ("folded_gru", 0),
    ],
)
def test_to_tflite(name, fused):
    recording = Recording(name)
    inputs, outputs = recording.runs[0]
    result = convert_to_tflite(recording.model, *recording.batch_options(3))
    result.check((list(inputs.values()), list(outputs.values())))
    assert sum(result.fused.values()) == fused


def test_the_fixtures_hold_as_many_primitives_as_are_supported():
    """Each converts, so they hold no others, but for the CTC loss that one leaves out."""
    paths = (path for path in FIXTURES.glob("*.npz") if path.stem != "checkpoint_with_ctc")
    models = (dictionary.decode(Recording(path).model) for path in paths)
    codes = {function["op"] for model in models for function in model["primitive_functions"]}
    assert len(codes) == len(run("ops", "cntk").stdout.split())
