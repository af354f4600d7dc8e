"""Everyday moves on inequalities. None is trusted: each ends in the rules of `core.order`.

A fact a ≤ b has the slack b − a. To cite inequalities in a chain is to add up their slacks.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Literal

from proofs.core import order as axioms
from proofs.core.limits import InUnitInterval
from proofs.core.normal import normal
from proofs.core.order import discharge, x, y
from proofs.core.rules import Fact, Supposition, assume, inside, ring
from proofs.core.terms import (
    Equation,
    Operation,
    Term,
    Value,
    at_most,
    equal,
    operation,
    require,
    term,
)

Relation = Literal["=", "≤"]


def sides(claim: Equation) -> tuple[Term, Relation, Term]:
    """A claim as a person reads it."""
    match claim.left:
        case Operation("≤", (left, right)) if claim.right == term(1):
            return left, "≤", right
    return claim.left, "=", claim.right


def related(left: Value, relation: Relation, right: Value) -> Equation:
    return at_most(left, right) if relation == "≤" else equal(left, right)


def below(left: Value, right: Value) -> Equation:
    """left < right. It serves as a condition; `weakened` gives the inequality to cite."""
    return equal(1 - at_most(right, left).left, 1)


def in_range(index: Value, stop: Value) -> Equation:
    return at_most(term(index) + 1, stop)


def index_of(place: Fact) -> Term:
    """The i of a fact that i < n."""
    return sides(place.equation)[0].parts[0]


def _slack(claim: Equation) -> Term:
    left, relation, right = sides(claim)
    require(relation == "≤", "this is not an inequality")
    return right - left


def _combined(axiom: Fact, symbol: str, first: Fact, second: Fact) -> Fact:
    slacks = _slack(first.equation), _slack(second.equation)
    instance = axiom.at({x: slacks[0], y: slacks[1]})
    return ring(at_most(0, operation(symbol, *slacks)), first, second, instance)


def times(*facts: Fact) -> Fact:
    """The product of the slacks is at least 0. So from 0 ≤ c and a ≤ b, ca ≤ cb."""
    return reduce(lambda a, b: _combined(axioms.PRODUCT, "*", a, b), facts)


def compare(claim: Equation, *facts: Fact) -> Fact:
    """a ≤ b, where the cited equations make b − a the sum of the cited inequalities' slacks."""
    slack = _slack(claim)
    inequalities = [fact for fact in facts if sides(fact.equation)[1] == "≤"]
    equations = [fact for fact in facts if fact not in inequalities]
    spare = slack - sum((_slack(fact.equation) for fact in inequalities), term(0))
    if not inequalities or (normal(spare) != 0 and normal(at_most(0, spare).left) == 1):
        inequalities.append(ring(at_most(0, 0 if equations else spare)))
    total = reduce(lambda a, b: _combined(axioms.SUM, "+", a, b), inequalities)
    same = ring(equal(_slack(total.equation), slack), *equations)
    return ring(claim, total, inside(at_most(0, x).left, x, same))


def follows(claim: Equation, *facts: Fact) -> Fact:
    """An equation by `ring`, or an inequality by `compare`."""
    return (compare if sides(claim)[1] == "≤" else ring)(claim, *facts)


def supposing(premise: Equation, prove: Callable[[Fact], Fact]) -> Fact:
    """What `prove` shows from a comparison, provided that the comparison holds."""
    return discharge(premise.left, prove(assume(Supposition(premise))))


def granted(conditional: Fact, premise: Fact) -> Fact:
    """From "b provided a" and a, b."""
    left, right = conditional.equation.left, conditional.equation.right
    return ring(Equation(left.parts[1], right.parts[1]), premise, conditional)


def weakened(strict: Fact) -> Fact:
    """From a < b, a ≤ b."""
    right, left = strict.equation.left.parts[1].parts
    return ring(at_most(left, right), strict, axioms.TOTAL.at({x: left - right}))


def positive(at_least_one: Fact) -> Fact:
    """From 1 ≤ v, 0 < v."""
    value = sides(at_least_one.equation)[2]
    absurd = supposing(at_most(value, 0), lambda case: compare(at_most(1, 0), case, at_least_one))
    return ring(below(0, value), absurd)


def by_cases(
    claim: Equation, left: Value, right: Value, cite: Callable[[Fact], list[Fact]]
) -> Fact:
    """The claim follows from `cite(left ≤ right)`, and from `cite(right ≤ left)`."""
    cases = (
        supposing(at_most(*pair), lambda case: follows(claim, *cite(case)))
        for pair in [(left, right), (right, left)]
    )
    return ring(claim, *cases, axioms.TOTAL.at({x: term(right) - left}))


def both_ways(first: Fact, second: Fact) -> Fact:
    """From a ≤ b and b ≤ a, a = b."""
    left, _, right = sides(first.equation)
    return ring(equal(left, right), first, second, axioms.ANTISYMMETRY.at({x: right - left}))


def square(value: Term) -> Fact:
    """0 ≤ value²."""
    return _square().at({x: value})


@cache
def _square() -> Fact:
    return by_cases(at_most(0, x * x), 0, x, lambda sign: [times(sign, sign)])


def flag_sign(flag: Term) -> Fact:
    """0 ≤ flag."""
    return compare(at_most(0, flag), square(flag))


def reciprocal(strict: Fact) -> tuple[Fact, Fact]:
    """From a < b, with c = b − a: c·(1/c) = 1, and 0 ≤ 1/c."""
    right, left = strict.equation.left.parts[1].parts
    gap = right if left == term(0) else right - left
    cancels = granted(axioms.RECIPROCAL.at({x: gap}), strict)
    return cancels, compare(at_most(0, 1 / gap), times(weakened(strict), square(1 / gap)), cancels)


def unit_range(bounds: InUnitInterval) -> tuple[Fact, Fact]:
    """0 ≤ v, and v ≤ 1 or v < 1."""
    value, both = bounds.variable, assume(bounds)
    return ring(at_most(0, value), both), ring(
        (below if bounds.strict else at_most)(value, 1), both
    )
