"""The rules of inference. They are the only way to make a `Fact`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from proofs.core.algebra import vanishes
from proofs.core.limits import Bounded, InUnitInterval, limit_of
from proofs.core.normal import normal, stands_for
from proofs.core.terms import (
    Equation,
    Series,
    Term,
    Unproved,
    Value,
    Variable,
    operation,
    require,
    term,
)


@dataclass(frozen=True)
class Supposition:
    """An equation that is taken to hold for all values of `for_all`, the rest being fixed."""

    equation: Equation
    for_all: tuple[Variable, ...] = ()

    @property
    def free(self) -> frozenset[Variable]:
        return self.equation.free - set(self.for_all)


Assumption: TypeAlias = Supposition | InUnitInterval | Bounded


class Fact:
    """An equation that holds for all variables and functions that meet its assumptions."""

    __slots__ = ("assumptions", "equation")
    assumptions: frozenset[Assumption]
    equation: Equation

    def _refuse(*_: Any, **__: Any) -> NoReturn:
        raise Unproved("only the rules of inference make or change a fact")

    __new__ = __setattr__ = __delattr__ = __init_subclass__ = _refuse

    def at(self, values: Mapping[Variable, Value]) -> Fact:
        """Instantiate. A natural number stands for a natural number only."""
        _require_arbitrary(values, self.assumptions)
        for variable, value in values.items():
            fits = stands_for(variable, term(value))
            require(fits, f"{variable.name} must stay a whole number from {variable.least} up")
        return _fact(self.equation.at(values), _assumed_by(self))


def _fact(equation: Equation, assumptions: Iterable[Assumption]) -> Fact:
    fact = object.__new__(Fact)
    object.__setattr__(fact, "equation", equation)
    object.__setattr__(fact, "assumptions", frozenset(assumptions))
    return fact


def _assumed_by(*facts: Fact) -> frozenset[Assumption]:
    require(all(type(fact) is Fact for fact in facts), "only a fact can be cited")
    return frozenset().union(*(fact.assumptions for fact in facts))


def _require_arbitrary(variables: Iterable[Variable], assumptions: Iterable[Assumption]) -> None:
    fixed = {variable for assumption in assumptions for variable in assumption.free}
    for variable in variables:
        require(variable not in fixed, f"an assumption is about this very {variable.name}")


def assume(hypothesis: Supposition | InUnitInterval) -> Fact:
    """The hypothesis, on record as an assumption of whatever follows from it."""
    return _fact(hypothesis.equation, {hypothesis})


def ring(claim: Equation, *facts: Fact) -> Fact:
    """The claim follows from the facts, as they stand, by the algebra of polynomials."""
    assumptions = _assumed_by(*facts)
    gap, *zeros = (normal(e.left - e.right) for e in (claim, *(fact.equation for fact in facts)))
    require(gap == 0 or vanishes(gap, zeros), "the two sides differ")
    return _fact(claim, assumptions)


def join(first: Fact, second: Fact) -> Fact:
    """From a = b and b = c, a = c."""
    assumptions = _assumed_by(first, second)
    require(first.equation.right == second.equation.left, "the equations do not meet")
    return _fact(Equation(first.equation.left, second.equation.right), assumptions)


def inside(context: Term, hole: Variable, fact: Fact) -> Fact:
    """From a = b, f(a) = f(b)."""
    assumptions = _assumed_by(fact)
    left, right = (context.at({hole: side}) for side in (fact.equation.left, fact.equation.right))
    return _fact(Equation(left, right), assumptions)


def in_series(fact: Fact, index: Variable) -> Fact:
    """From f(i) = g(i) for all i, Σ f = Σ g: they are one series."""
    assumptions = _assumed_by(fact)
    require(index.least == 0, "a series counts from 0")
    _require_arbitrary((index,), assumptions)
    left, right = (Series(index, side) for side in (fact.equation.left, fact.equation.right))
    return _fact(Equation(left, right), assumptions)


def where_equal(context: Term, hole: Variable, left: Term, right: Term) -> Fact:
    """[a = b]·f(a) = [a = b]·f(b), since both sides are 0 unless a = b."""
    same = operation("=", left, right)
    return _fact(Equation(same * context.at({hole: left}), same * context.at({hole: right})), ())


def induct(hypothesis: Supposition, n: Variable, base: Fact, step: Fact) -> Fact:
    """The hypothesis holds at the least n, and assuming it gives it at n + 1."""
    if n.least is None or n in hypothesis.for_all:
        raise Unproved("induction needs one fixed natural number")
    assumptions = _assumed_by(base) | (_assumed_by(step) - {hypothesis})
    claim = hypothesis.equation
    require(base.equation == claim.at({n: n.least}), "this is not the base case")
    require(step.equation == claim.at({n: n + 1}), "this is not the inductive step")
    _require_arbitrary((n, *hypothesis.for_all), assumptions)
    return _fact(claim, assumptions)


def limit(fact: Fact, n: Variable, *bounds: InUnitInterval | Bounded) -> Fact:
    """Two sides that are equal for all n have the same limit."""
    assumptions = _assumed_by(fact) | set(bounds)
    require(n.least is not None, "a limit is taken along a natural number")
    _require_arbitrary((n,), assumptions)
    left, right = (limit_of(side, n, bounds) for side in (fact.equation.left, fact.equation.right))
    return _fact(Equation(left, right), assumptions)
