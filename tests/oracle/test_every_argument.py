"""`check` can find a mistake in an argument only if its cases vary it, and that changes the result.

These tests run on every reference, so a new one gets them without a line of its own.
"""

import inspect
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import tdref
from tdref.arguments import ARGUMENTS, FLAG, OPTIONS, RATE, ROWS, Argument
from tdref.engines.jit import sparingly
from tdref.oracle import references
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.families.sums import Returns
from tdref.oracle.references import REFERENCES
from tests.oracle.subjects import failure

# The arrays of a case that each argument is built from, where it is not stored under its own name.
PARTS = {
    "transitions": ("rewards", "states", "next_states", "terminated", "truncated"),
    "network": ("q_values",),
    "target_network": ("next_target_q",),
}
# A loss's states are one-hot. What varies is the network's output for them.
PARTS_IN_LOSSES = {"states": ("q_values",), "next_states": ("next_q", "next_target_q")}
# An argument that `check` never passes must be listed in the report, in these words.
NEVER_OFFERED = {
    ("grpo_advantages", "mask"): "scores that are left out of their group",
    ("rloo_advantages", "mask"): "scores that are left out of their group",
}


def arguments_of(reference):
    return [
        name for name in inspect.signature(reference.function).parameters if name not in OPTIONS
    ]


def drawn(reference):
    """The generator and the short cases of a function that takes every argument."""
    form = reference.form(reference.default_layout(reference.parameters), "numpy", "float64", None)
    scope = Scope(frozenset(reference.parameters), form=form, max_steps=MEDIUM_STEPS)
    generator = reference.generator(scope)
    with sparingly():
        return generator, [case for case in generator.cases() if case.shape[0] == MEDIUM_STEPS]


drawn_once = cache(lambda name: drawn(REFERENCES[name]))


def with_parts_of(other, case, parts):
    """`case` with these inputs taken from `other`, if that changes any and keeps their shapes."""
    parts = [name for name in parts if name in case.scalars | case.rows | case.tables]
    pairs = [(case.raw(name), other.raw(name)) for name in parts]
    if case.sizes() != other.sizes() or all(np.array_equal(*pair) for pair in pairs):
        return None
    if any(np.shape(own) != np.shape(theirs) for own, theirs in pairs):
        return None
    scalars = {name: other.scalars[name] for name in parts if name in case.scalars}
    return case.with_scalars(**scalars).with_arrays(**{name: other.raw(name) for name in parts})


def matters(reference, generator, cases, parts):
    """Whether the expected result of some case changes if it gets these inputs from another."""
    for other in cases[::5]:
        for case in cases:
            mixed = with_parts_of(other, case, parts)
            mixed = None if mixed is None else generator.constrain(mixed)
            if mixed is None:
                continue
            with sparingly():
                before, after = reference.expected(case), reference.expected(mixed)
            if any(not np.allclose(before[name], after[name], 1e-9, 0) for name in before):
                return True
    return False


def arguments_without_effect(reference, generator, cases):
    without_effect = []
    for name in arguments_of(reference):
        if reference.is_loss and name in PARTS_IN_LOSSES:
            groups_of_parts = [PARTS_IN_LOSSES[name]]
        else:
            groups_of_parts = [[part] for part in PARTS.get(name, [name])]
        if (reference.name, name) in NEVER_OFFERED:
            assert NEVER_OFFERED[reference.name, name] in generator.not_covered(cases)
        else:
            without_effect += [
                "/".join(parts)
                for parts in groups_of_parts
                if not matters(reference, generator, cases, parts)
            ]
    return without_effect


@pytest.mark.parametrize("name", REFERENCES)
def test_every_argument_varies_and_changes_the_expected_result(name):
    assert arguments_without_effect(REFERENCES[name], *drawn_once(name)) == []


@pytest.mark.parametrize("name", REFERENCES)
def test_every_flag_is_true_and_false_within_one_case(name):
    _, cases = drawn_once(name)
    for flag in REFERENCES[name].parameters:
        if flag in ARGUMENTS and ARGUMENTS[flag].kind is FLAG:
            assert any(case.rows[flag].any() and not case.rows[flag].all() for case in cases), flag


def gated_gae(
    rewards, *, values, next_values, gamma, lam, terminated, truncated, gates, trust, time_axis=0
):
    """A new reference with a new flag and a new rate for each step."""
    return tdref.gae(
        rewards,
        values=values,
        next_values=next_values,
        gamma=gamma,
        lam=np.where(gates, lam, 1) * trust,
        terminated=terminated,
        truncated=truncated,
        time_axis=time_axis,
    )


@dataclass(frozen=True)
class GatedReturns(Returns):
    function = staticmethod(gated_gae)

    def plan(self, case):
        lam = np.where(case.rows["gates"], case.raw("lam"), 1) * case.rows["trust"]
        return super().plan(case)._replace(lam=lam)

    def error_growth(self, case, has_fault):
        return case.shape[0]


@pytest.fixture
def gated(monkeypatch):
    monkeypatch.setitem(ARGUMENTS, "gates", Argument(FLAG, ROWS))
    monkeypatch.setitem(ARGUMENTS, "trust", Argument(RATE, ROWS))
    reference = GatedReturns("gated_gae", ("advantages",), {})
    monkeypatch.setitem(references.REFERENCES, reference.name, reference)
    return reference


def test_a_new_flag_and_a_new_rate_are_drawn_with_no_code_of_their_own(gated):
    assert arguments_without_effect(gated, *drawn(gated)) == []
    assert tdref.check(gated_gae, against="gated_gae", max_steps=8).passed


@pytest.mark.parametrize(("ignored", "value"), [("gates", True), ("gates", False), ("trust", 1)])
def test_code_that_ignores_a_new_argument_is_a_mismatch(gated, ignored, value):
    def subject(**arguments):
        return gated_gae(**arguments | {ignored: np.full_like(arguments[ignored], value)})

    assert failure(subject, "gated_gae", max_steps=8).counterexample.case.shape == (2, 1)


def test_an_argument_that_is_drawn_constant_is_noticed(gated):
    generator, cases = drawn(gated)
    always_true = [case.with_rows(gates=np.ones(case.shape, bool)) for case in cases]
    assert arguments_without_effect(gated, generator, always_true) == ["gates"]
