"""Derivations and theorems refuse to say more than was shown, and print as they were written."""

import dataclasses
import json
import re
import subprocess
import sys
from fractions import Fraction

import pytest

from proofs import (
    THEOREMS,
    Counterexample,
    Example,
    FiniteCheck,
)
from proofs import __main__ as command
from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.terms import Series, Sum, define, equal
from proofs.derive import Condition, by_induction, derive, lemma, suppose
from proofs.evaluate import Valuation
from proofs.theorem import ROOT, theorem
from proofs.theorems import notation, returns
from tests.proofs.symbols import N, f, flag, given_that, i, n, q, refused, x, y

DOUBLE = derive("double", equal(x + x, 2 * x), (..., "collect"))
FALSE = Counterexample("false", equal(x, 0), {x: 1})


def test_every_line_of_a_chain_is_checked():
    with refused('at "a detour"'):
        derive("t", equal(x, x), (y, "a detour"), (..., "and back"))
    for moves in ([], [(x + 0, "halfway")]):
        with refused("stops short"):
            derive("t", equal(x, x), *moves)


def test_a_false_base_case_fails_an_induction_whose_step_holds():
    with refused('at "base"'):
        claim = equal(Sum(i, n, 1), n + 1)
        by_induction("t", claim, on=n, base=[(..., "base")], step=lambda ih: [(..., "step", ih)])


def test_every_assumption_is_stated():
    with refused("not stated"):
        derive("t", equal(x, y), (..., "secretly", given_that(x, y)))
    with refused("did not prove"):
        dataclasses.replace(DOUBLE, fact=equal(0, 1))


@pytest.mark.parametrize("assumed", [equal(x, y), equal(y + 1, x + 1)])
def test_the_conclusion_cannot_be_assumed(assumed):
    condition = suppose("it holds", assumed, example={x: 1, y: 1})
    with refused("assumes its conclusion"):
        derive("t", equal(x, y), (..., "given", condition), given=[condition])


@pytest.mark.parametrize(
    "conditions",
    [
        [suppose("", equal(x, x + 1), example={})],
        [suppose("", equal(x, 0), example={x: 0}), suppose("", equal(x, 1), example={x: 1})],
        [suppose("", equal(f(n), f(n + 1) + n), for_all=(n,), example={f: []})],
        [Condition("", InUnitInterval(q, strict=True), {q: 1})],
        [Condition("", InUnitInterval(q, strict=False), {q: -1})],
        [Condition("", Bounded(define("d(#1)", (n,), f(n))), {f: lambda n: 2**n})],
    ],
)
def test_conditions_must_be_met_together(conditions):
    with refused("the example does not show"):
        derive("t", equal(y, y), (..., "anything"), given=conditions)


def test_instances_and_checks_can_fail():
    with refused("the claim holds"):
        Counterexample("t", equal(x, 0), {x: 0})
    with refused("the sides are"):
        Example("t", equal(x, 0), {x: 1})
    with refused("1 is not 2"):
        FiniteCheck("t", ((0, 0), (1, 2)))
    with refused("nothing to check"):
        FiniteCheck("t", ())


@pytest.mark.parametrize(
    ("value", "given", "problem"),
    [
        (x, {}, "no value"),
        (x, {x: 0.1}, "not exact"),
        (N, {N: 0}, "starts at 1"),
        (f(-1), {f: [1]}, "not a natural"),
        (flag(0), {flag: [2]}, "is a flag"),
        (notation.delta(0), {notation.delta: [1]}, "is defined"),
        (Series(i, x**i), {x: 2}, "geometric tail"),
        (Series(i, i * x**i), {x: Fraction(1, 2)}, "geometric tail"),
    ],
)
def test_a_counterexample_cannot_bend_the_meaning_of_a_symbol(value, given, problem):
    with refused(problem):
        Valuation(given)(value)


def made_of(*parts, **options):
    return theorem("X", "a title", **options)(lambda: parts)


def test_the_verdict_comes_from_the_parts():
    assert made_of(DOUBLE).verdict == "proved"
    assert made_of(DOUBLE, FiniteCheck("t", ((1, 1),))).verdict == "checked"
    assert made_of(FALSE, DOUBLE, corrected_by=returns.unrolling).verdict == "refuted"
    for empty in (made_of(), made_of(lemma(DOUBLE))):
        with refused("nothing is proved"):
            assert empty.verdict
    for mislabelled in (made_of(DOUBLE, FALSE), made_of(DOUBLE, corrected_by=returns.unrolling)):
        with refused("slips, and they alone"):
            assert mislabelled.verdict
    with refused("do not exist"):
        assert made_of(DOUBLE, ties=["test_that_was_renamed"]).ties


def test_the_command_prints_a_line_for_each_theorem(capsys):
    assert command.main([]) == 0
    lines = capsys.readouterr().out.splitlines()
    expected = [[t.id, t.verdict, t.title] for t in THEOREMS]
    assert [line.split(maxsplit=2) for line in lines[:-2]] == expected
    assert re.fullmatch(r"\d+ proved, \d+ checked, \d+ refuted", lines[-1])


def test_the_command_prints_json_alone():
    arguments = [sys.executable, "-m", "proofs", "--json", "A5", "S4"]
    report = json.loads(subprocess.run(arguments, cwd=ROOT, capture_output=True, check=True).stdout)
    proved, refuted = report["theorems"]
    assert report["passed"] and len(proved["conditions"]) == 3
    assert len(proved["condition_formulas"]) == 3
    assert r"\delta_{t} = r_{t} + \gamma V_{t+1} - V_{t}" in proved["definitions"]
    assert (refuted["verdict"], refuted["corrected_by"]) == ("refuted", "A4")


def test_the_command_reports_a_failure_and_goes_on(monkeypatch, capsys):
    broken = theorem("X", "wrong")(lambda: [derive("t", equal(x, y), (..., "wishing"))])
    monkeypatch.setattr(command, "THEOREMS", [broken, returns.unrolling])
    assert command.main([]) == 1
    assert re.match(r"X +failed +wrong\n.*wishing.*x = y\nA1 +proved", capsys.readouterr().out)
    assert command.main(["--json"]) == 1
    assert not json.loads(capsys.readouterr().out)["passed"]
    with pytest.raises(SystemExit, match="2"):
        command.main(["Z9"])
