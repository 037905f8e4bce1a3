"""Models that CNTK saved give the outputs that CNTK computed."""

import pytest

from cntk_reader.recording import dictionary
from cntk_reader.recordings import ALL, FIXTURES, Recording
from support import convert, run


@pytest.mark.parametrize("path", ALL, ids=lambda path: path.stem)
def test_agrees_with_cntk_and_fuses(path):
    recording = Recording(path)
    result = convert(recording.model)
    recording.check(result.run)
    found = {"fused": result.fused, "bidirectional": result.bidirectional, "loops": result.loops}
    assert found == recording.expected, result.stdout


def test_the_fixtures_hold_as_many_primitives_as_are_supported():
    """Each converts, so they hold no others."""
    models = (dictionary.decode(Recording(path).model) for path in FIXTURES.glob("*.npz"))
    codes = {function["op"] for model in models for function in model["primitive_functions"]}
    assert len(codes) == len(run("ops", "cntk").stdout.split())
