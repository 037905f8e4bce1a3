"""Each rule on NaN, infinities, huge and tiny values, sizes of 0 and 1, and broadcasting."""

import re

import pytest

from rules import arithmetic_cases, movement_cases
from rules.harness import applied_rules, check
from support.program import ROOT

CASES = [*arithmetic_cases.CASES, *movement_cases.CASES]
# No ONNX graph with open sizes leads to these: see test_lists.py and tests/ir/simplify.
WITHOUT_ONNX_SOURCE = {"stack-in-branches", "drop-flip-of-one"}


@pytest.mark.default_seeds(1)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_result_agrees_with_its_source(case, random_seed):
    dumps, _ = check(case, random_seed)
    applied = applied_rules(dumps)
    assert [rule for rule in case.fires if not applied[rule]] == [], applied
    assert [rule for rule in case.stays if applied[rule]] == []


def test_every_rule_has_a_case_in_which_it_fires():
    sources = "".join(path.read_text() for path in (ROOT / "src/passes").glob("*.cc"))
    rules = set(re.findall(r'(?:\{|notePatch\()"([a-z]+(?:-[a-z]+)+)"', sources))
    assert rules == {rule for case in CASES for rule in case.fires} | WITHOUT_ONNX_SOURCE
    assert {rule for case in CASES for rule in case.stays} <= rules
