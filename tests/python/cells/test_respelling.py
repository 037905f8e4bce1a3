"""A cell is recognised by what it computes. `--seeds N` runs more than the quick sample."""

import pytest

from cells.respelled import Respelled
from support import assert_same, convert

VARIED = pytest.mark.parametrize("varied", [False, True], ids=["usual", "varied"])


@VARIED
def test_every_spelling_fuses_and_agrees(random_seed, varied):
    case = Respelled(random_seed, varied=varied)
    result, kind = convert(case.model), case.cell.plainest_kind
    assert [layer["kind"] for layer in result.report["layers"]] == [kind], case
    if not result.fused:
        # No fused operator is exact for these two.
        overflows = ("Softplus",) in case.cell.activations and "Softplus overflows" in result.stdout
        never_shuts = case.cell.activations[0][0] != "Sigmoid" or {"i", "f"} & {*case.cell.constant}
        assert overflows or (never_shuts and "gates that never shut" in result.stdout), case
        assert_same(case.model, result.model, *case.feeds())
        return
    assert (result.fused, result.loops, result.reasons) == ({kind: 1}, 0, []), case
    # One step that stayed outside would still give the right numbers.
    assert not result.ops.keys() & {"Sigmoid", "Tanh", "Exp"}, case
    assert case.cell.projection is not None or not result.ops["Split"], case
    assert result.report["layers"][0]["input_size"] == case.cell.inputs, case
    assert_same(case.model, result.model, *case.feeds())


@VARIED
def test_changed_mathematics_still_agrees(random_seed, varied):
    case = Respelled(random_seed, twisted=True, varied=varied)
    assert case.model != Respelled(random_seed, varied=varied).model
    result = convert(case.model)
    assert "check-failed" not in result.reasons, case
    assert_same(case.model, result.model, *case.feeds())
