"""The mutator, and the list of equivalents. `python -m tests.mutation` runs the mutants."""

import ast

import pytest

from tests.mutation.modules import MODULES, ROOT, equivalents, mutants_in
from tests.mutation.mutants import mutants

SOURCE = """
def check(x: int | None) -> None:
    if x < 1:
        raise ValueError(f"{x + 1}")
"""


def test_each_mutant_has_one_change_and_a_key_that_ignores_other_functions():
    found = {mutant.key: ast.unparse(mutant.tree).splitlines()[1] for mutant in mutants(SOURCE)}
    assert found == {
        "check: if x < 1: → if False:": "    if False:",
        "check: x < 1 → x <= 1": "    if x <= 1:",
        "check: x < 1 → x < 2": "    if x < 2:",
        "check: x < 1 → x < 0": "    if x < 0:",
    }
    moved = mutants(SOURCE.replace("check", "other") + SOURCE)
    assert found.keys() < {mutant.key for mutant in moved}


@pytest.mark.parametrize("module", MODULES)
def test_each_listed_equivalent_is_a_mutant_with_a_reason(module):
    source, listed = (ROOT / MODULES[module]).read_text("utf-8"), equivalents(module)
    assert listed.keys() <= {mutant.key for mutant in mutants_in(module, source)}
    assert all(listed.values())
