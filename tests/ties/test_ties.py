"""A tie reads its theorem: with 1 added to the results, each test that the theorem lists fails."""

import importlib
from functools import wraps
from itertools import count, product

import pytest

from proofs import THEOREMS, Derivation, Unproved, sides
from proofs.core.terms import Equation
from proofs.order import related
from tests.proofs.sampling import sampled, theorem_id

MarkedCase = type(pytest.param())


class Stopped(BaseException):
    """Passes through Hypothesis, which would shrink any other error."""


def on_the_right(claim):
    return Equation(claim.left, claim.right + 1)


def on_both_sides(claim):
    """It is still true, so only a comparison with tdref can tell."""
    left, relation, right = sides(claim)
    return related(left + 1, relation, right + 1)


def calls(test):
    """The keywords of each of a test's cases."""

    def choices(names, values):
        if isinstance(names, str) and "," not in names:
            return [{names: v.values[0] if isinstance(v, MarkedCase) else v} for v in values]
        names = names.replace(" ", "").split(",") if isinstance(names, str) else names
        return [dict(zip(names, value, strict=True)) for value in values]

    marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
    for chosen in product(*(choices(*mark.args) for mark in marks)):
        yield {name: value for keywords in chosen for name, value in keywords.items()}


def fails(test, keywords, most):
    """Whether one of the first `most` examples fails."""
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(test, "hypothesis"):
            inner, examples = test.hypothesis.inner_test, count(1)

            def once(*arguments, **named):
                try:
                    inner(*arguments, **named)
                except (AssertionError, Unproved):
                    raise Stopped(True) from None
                if next(examples) == most:
                    raise Stopped(False)

            patch.setattr(test.hypothesis, "inner_test", wraps(inner)(once))
        try:
            test(**keywords)
        except Stopped as stop:
            return stop.args[0]
        except (AssertionError, Unproved):
            return True
    return False


def notices(ties, results, shift):
    places = (tie.split("::") for tie in ties)
    tests = [
        getattr(importlib.import_module(path[:-3].replace("/", ".")), name) for path, name in places
    ]
    cases = [(test, keywords) for test in tests for keywords in calls(test)]
    shifted = {id(result): shift(result.claim) for result in results}
    with pytest.MonkeyPatch.context() as patch:
        claim = property(lambda self: shifted.get(id(self), self.fact.equation))
        patch.setattr(Derivation, "claim", claim)
        # A few examples of every case first, since most cases are about other results.
        return any(fails(*case, most) for most in (2, 8, 50) for case in cases)


TIED = [theorem for theorem in THEOREMS if theorem.tie_names]


@pytest.fixture(scope="module", autouse=True)
def proved_beforehand():
    """A proof that cites a shifted claim would fail for another reason."""
    assert all(theorem.verdict == "proved" for theorem in TIED)


@pytest.mark.parametrize("shift", [on_the_right, on_both_sides])
@sampled("theorem", TIED, default=["A4", "A12", "B13", "I2"], id_of=theorem_id)
def test_each_tie_fails_when_1_is_added(theorem, shift):
    assert not [tie for tie in theorem.ties if not notices([tie], theorem.results, shift)]


@pytest.mark.slow
@pytest.mark.parametrize("theorem", TIED, ids=lambda theorem: theorem.id)
def test_a_tie_fails_when_1_is_added_to_any_one_result(theorem):
    assert not [r.title for r in theorem.results if not notices(theorem.ties, [r], on_the_right)]


def test_a_tie_of_another_theorem_notices_nothing():
    by_id = {theorem.id: theorem for theorem in TIED}
    assert not notices(by_id["A6"].ties, by_id["B6"].results, on_the_right)
