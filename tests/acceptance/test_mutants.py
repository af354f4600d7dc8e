"""Mechanical mutants of plain code are caught, never misnamed, and truly described."""

import ast
import contextlib
import inspect
import re
from collections import Counter
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

from tests.acceptance import plain
from tests.acceptance.inputs import agree, outcome
from tests.acceptance.subjects import (
    FORMS,
    explains_only_a_part,
    reproduced,
    sampled,
    subject,
    verdict,
)
from tests.mutation.changes import careless
from tests.mutation.mutants import mutants_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def labelled(function):
    """Each mutant, under the number and text of the first line that changed."""
    original, seen = ast.unparse(ast.parse(inspect.getsource(function))).splitlines(), Counter()
    for source, mutant in mutants_of(function, careless).items():
        lines = enumerate(source.splitlines())
        label = next(f"{k}: {line.strip()}" for k, line in lines if k and line != original[k])
        yield label + "'" * seen[label], mutant
        seen[label] += 1


MUTANTS = {
    (reference, label): mutant
    for reference in ("gae", "n_step_returns", "sarsa_lambda", "dqn_loss")
    for label, mutant in labelled(getattr(plain, reference))
}
EQUIVALENT = {  # A pattern for the changed line, and why the change cannot matter.
    r"1: (advantages|returns) = np.\w+\(": "every entry of the output is overwritten",
    r"len\((next_)?values\)": "all the arrays have one length",
    r"last >= len": "the loop breaks before `last` can pass the end",
    r"^4: goes_on|^5: delta = rew|^7: traces\[|^10: if terminated": "independent lines are swapped",
    r"^1: q = q$": "the right table comes back; changing the input is a note",
    r"return torch.sum": "a summed loss has the same gradient, times the batch size",
}
# What the switchable implementations must be given to act like the plain ones.
PLAIN = {"trace": "accumulating", "steps": torch.ones(1)}
FURTHER_FORMS = {
    "done-flag-off-by-one": ("in-bootstrap", "in-sum"),
    "terminal-bootstrap": ("in-windows",),
}


def is_equivalent(label):
    return any(re.search(pattern, label) for pattern in EQUIVALENT)


@cache
def report_on(key):
    """None if `check` refuses the mutant because it crashes on every case."""
    try:
        return verdict(MUTANTS[key], key[0])
    except TypeError as error:
        if "found no way to call" not in str(error):
            raise
        return None


def crashes(mutant, seed):
    try:
        outcome(mutant, seed)
    except Exception:
        return True
    return False


def test_there_are_enough_mutants():
    assert sum(not is_equivalent(label) for _, label in MUTANTS) >= 300


HARMLESS = [key for key in MUTANTS if is_equivalent(key[1])]


@pytest.mark.parametrize("key", sampled(HARMLESS, default_every=30, slow_every=3), ids=str)
def test_an_equivalent_mutant_passes(key):
    assert agree(MUTANTS[key], getattr(plain, key[0]))
    assert report_on(key).passed, report_on(key)


ATTACHED = "dqn_loss", "2: best = target_network(next_states).amax(1)"
FAULTY = [key for key in MUTANTS if not is_equivalent(key[1]) and key != ATTACHED]


@pytest.mark.slow
def test_a_gradient_that_reaches_only_the_target_network_is_a_note():
    report = report_on(ATTACHED)
    assert report.passed
    assert any("target network" in note for note in report.notes)


@pytest.mark.parametrize("key", sampled(FAULTY, default_every=400, slow_every=25), ids=str)
def test_a_mutant_is_caught_and_all_that_is_said_of_it_is_true(key):
    reference, mutant, report = key[0], MUTANTS[key], report_on(key)
    if report is None:
        assert any(crashes(mutant, seed) for seed in range(20))
        return
    assert not report.passed
    assert not {"rounding", "state"} & {finding.kind for finding in report.findings}, report
    in_part = explains_only_a_part(report)
    assert not report.faults or behaves_as(mutant, reference, *report.faults, in_part), report
    assert f"Reproduce: {report.counterexample.reproduce}" in str(report)
    for finding in report.findings:
        check_reproduction(finding, mutant)
        expected, got = finding.formulas or (None, None)
        if got is not None:
            check_formula(got, finding, mutant)
        # A loss's is at the mutant's scale, and beside a partial name it has the named fault.
        if expected is not None and reference != "dqn_loss" and not in_part:
            is_read_as_returns = reference == "gae" and finding.entry.startswith("returns")
            right = gae_returns if is_read_as_returns else getattr(plain, reference)
            check_formula(expected, finding, right)


def gae_returns(**arguments):
    return plain.gae(**arguments) + arguments["values"]


def behaves_as(mutant, reference, name, in_part):
    forms = [f"{name}:{form}" for form in (*FORMS.get(name, ()), *FURTHER_FORMS.get(name, ()))]
    # A mutant that also crashes has that reported apart. Its name is for where it answers.
    seeds = [seed for seed in range(60) if answers(mutant, seed)]
    assert len(seeds) >= 10
    needed = len(seeds)
    if in_part:
        right = getattr(plain, reference)
        seeds, needed = [seed for seed in seeds if not agree(mutant, right, [seed])], 10
    return any(
        sum(agree(mutant, subject(reference, each), [seed], **PLAIN) for seed in seeds) >= needed
        for each in (name, *forms)
    )


def answers(mutant, seed):
    with contextlib.suppress(IndexError):
        return outcome(mutant, seed) is not None


def entry_of(function, finding, /, **arguments):
    """Calls the function, and reads the entry that the finding is about."""
    output = function(**arguments)
    if "network" not in arguments:
        return output[finding.position[: output.ndim]]
    row, which, action = finding.position
    weight = arguments[("network", "target_network")[which // 2]].weight
    (slopes,) = torch.autograd.grad(output, weight, allow_unused=True, materialize_grads=True)
    states = arguments[("states", "next_states")[which % 2]]
    return (slopes[action] @ states[row]).item()


def check_reproduction(finding, mutant):
    if finding.kind == "crash":
        with pytest.raises(Exception) as raised:
            reproduced(finding, mutant)
        assert raised.typename in finding.detail
    elif finding.kind == "shape":
        assert not reproduced(finding, mutant).requires_grad  # A loss that lost its estimates.
    else:
        value = reproduced(finding, partial(entry_of, mutant, finding))
        np.testing.assert_equal(value, finding.got)


def check_formula(formula, finding, function):
    rng = np.random.default_rng(2024)
    for _ in range(10):
        case = finding.case.with_form(replace(finding.case.form, dtype="float64"))
        numbers = {name: 5 * rng.normal(size=case.raw(name).shape) for name in case.terms()}
        rates = {name: rng.uniform(0.1, 1) for name in formula.scalars}
        case = case.with_arrays(**numbers).with_scalars(**rates).coherent()
        value = entry_of(function, finding, **{name: case.view(name) for name in finding.inputs})
        assert formula.evaluate(case) == pytest.approx(value, rel=1e-5, abs=1e-5)


@pytest.mark.sweep
def test_most_wrong_values_come_with_a_formula():
    findings = [report.counterexample for report in map(report_on, FAULTY) if report is not None]
    formulas = [finding.formulas for finding in findings if finding.kind == "formula"]
    assert sum(bool(each and each.got) for each in formulas) >= 0.9 * len(formulas)
