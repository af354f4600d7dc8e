"""What the core knows of order: the reals are an ordered field, and a maximum is an entry.

A comparison is a flag, so an inequality is an equation like any other, and "if P then a = b" is
the equation P·a = P·b.
"""

from dataclasses import replace

from proofs.core.limits import Bounded
from proofs.core.normal import is_natural, normal
from proofs.core.rules import Fact, Supposition, _assumed_by, _fact, _require_arbitrary
from proofs.core.terms import (
    Binder,
    Equation,
    Function,
    Term,
    Variable,
    at_most,
    equal,
    operation,
    require,
)

x, y = Variable("x"), Variable("y")


def provided(premise: Term, equation: Equation) -> Equation:
    """The equation holds unless the premise is 0."""
    return Equation(premise * equation.left, premise * equation.right)


def _axiom(premise: Term, equation: Equation) -> Fact:
    return _fact(provided(premise, equation), ())


_x_up, _x_down, _y_up = at_most(0, x).left, at_most(x, 0).left, at_most(0, y).left
SUM = _axiom(_x_up * _y_up, at_most(0, x + y))
PRODUCT = _axiom(_x_up * _y_up, at_most(0, x * y))
TOTAL = _axiom(1 - _x_up, at_most(x, 0))
ANTISYMMETRY = _axiom(_x_up * _x_down, equal(x, 0))
RECIPROCAL = _axiom(1 - _x_down, equal(x * (1 / x), 1))
MINIMUM = _fact(equal(operation("min", x, y), operation("if", at_most(x, y).left, x, y)), ())


def greatest(maximum: Binder, entry: Term) -> list[Fact]:
    """If `entry` is in range: it is at most the maximum, which is that of an argmax in range."""
    is_plain = maximum.kind == "max" and normal(maximum.start) == 0
    require(is_plain, "this is not a maximum over the entries from 0")
    require(is_natural(normal(entry)) and is_natural(normal(maximum.stop)), "entries are counted")
    place = replace(maximum, kind="argmax")
    claims = (
        at_most(maximum.body.at({maximum.index: entry}), maximum),
        equal(maximum, maximum.body.at({maximum.index: place})),
        at_most(place + 1, maximum.stop),
    )
    return [_axiom(at_most(entry + 1, maximum.stop).left, claim) for claim in claims]


def discharge(premise: Term, fact: Fact) -> Fact:
    """What was shown by assuming that a flag is 1 holds provided that it is."""
    assumptions = _assumed_by(fact) - {Supposition(equal(premise, 1))}
    require(normal(premise * premise - premise) == 0, "a premise is 0 or 1")
    return _fact(provided(premise, fact.equation), assumptions)


def bounded(function: Function, bound: Term, within: Fact, fact: Fact) -> Fact:
    """Where |function| is within one bound at all arguments, its being bounded is no assumption."""
    assumptions = _assumed_by(within) | (_assumed_by(fact) - {Bounded(function)})
    require(function.body is not None, "only a definition names all of a function's arguments")
    value = function(*function.parameters)
    require(within.equation == at_most(operation("max", value, -value), bound), "this is no bound")
    require(bound.free.isdisjoint(function.parameters), "the bound varies with an argument")
    _require_arbitrary(function.parameters, within.assumptions)
    return _fact(fact.equation, assumptions)
