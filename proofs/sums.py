"""Everyday moves on finite sums. None is trusted: each is an induction that the core checks."""

from collections.abc import Callable, Sequence

from proofs.core.rules import Fact, Hypothesis, assume, induct, ring
from proofs.core.terms import Equation, Sum, Term, Value, Variable, equal, operation

_COUNT, _GAP = Variable("count", least=0), Variable("gap", least=0)


def _for_every_count(claim: Equation, *facts: Fact) -> Fact:
    """Induction in which `facts` settle the newest term."""
    hypothesis = Hypothesis(claim, (_GAP,))
    earlier = assume(hypothesis).at({_GAP: _GAP + 1})
    step = ring(claim.at({_COUNT: _COUNT + 1}), earlier, *facts)
    return induct(hypothesis, _COUNT, ring(claim.at({_COUNT: 0})), step)


def summed(fact: Fact, index: Variable, stop: Value, *, times: Value = 1) -> Fact:
    """From f(i) = g(i) for all i: Σ w·f = Σ w·g."""
    sides = (Sum(index, _COUNT, times * side) for side in (fact.equation.left, fact.equation.right))
    return _for_every_count(equal(*sides), fact.at({index: _COUNT})).at({_COUNT: stop})


def first_term(index: Variable, rest: Value, body: Term) -> Fact:
    """Σ_{i ≤ n} f(i) = f(0) + Σ_{i < n} f(i + 1), where n is `rest`."""
    shifted = body.at({index: 0}) + Sum(index, _COUNT, body.at({index: index + 1}))
    return _for_every_count(equal(Sum(index, _COUNT + 1, body), shifted)).at({_COUNT: rest})


def swapped(index: Variable, stop: Value, other_sums: Callable[[Term], Term], body: Term) -> Fact:
    """Σ_i Σ_j f = Σ_j Σ_i f, where `other_sums` writes the sums over j."""
    claim = equal(Sum(index, _COUNT, other_sums(body)), other_sums(Sum(index, _COUNT, body)))
    return _for_every_count(claim).at({_COUNT: stop})


def termwise(
    index: Variable,
    n: Variable,
    bodies: Equation,
    because: Callable[[Term, Term], Sequence[Fact]] = lambda index, gap: (),
) -> Fact:
    """Σ_{i < n} f = Σ_{i < n} g, where f = g only for i < n.

    `because(i, gap)` gives the facts that make f = g where n = i + 1 + gap.
    """
    sides = bodies.at({n: _COUNT + _GAP})
    claim = equal(Sum(index, _COUNT, sides.left), Sum(index, _COUNT, sides.right))
    return _for_every_count(claim, *because(_COUNT, _GAP)).at({_COUNT: n, _GAP: 0})


def sifted(index: Variable, chosen: Variable, beyond: Value, body: Term) -> Fact:
    """Σ_{i < chosen + 1 + beyond} [i = chosen]·f(i) = f(chosen)."""
    picked = operation("=", index, chosen) * body
    claim = equal(Sum(index, chosen + 1 + _COUNT, picked), body.at({index: chosen}))
    hypothesis = Hypothesis(claim)
    base = ring(claim.at({_COUNT: 0}), termwise(index, chosen, equal(picked, 0)))
    step = ring(claim.at({_COUNT: _COUNT + 1}), assume(hypothesis))
    return induct(hypothesis, _COUNT, base, step).at({_COUNT: beyond})
