"""Everyday moves on finite sums. None is trusted: each is an induction that the core checks."""

from collections.abc import Callable, Sequence
from functools import cache

from proofs.core.order import provided
from proofs.core.rules import Fact, Supposition, assume, induct, ring, where_equal
from proofs.core.terms import Equation, Sum, Term, Value, Variable, at_most, equal, operation, term
from proofs.order import (
    both_ways,
    compare,
    flag_sign,
    granted,
    in_range,
    index_of,
    sides,
    supposing,
    times,
)

_COUNT, _GAP = Variable("count", least=0), Variable("gap", least=0)


def _for_every_count(claim: Equation, *facts: Fact) -> Fact:
    """Induction in which `facts` settle the newest term."""
    hypothesis = Supposition(claim, (_GAP,))
    earlier = assume(hypothesis).at({_GAP: _GAP + 1})
    step = ring(claim.at({_COUNT: _COUNT + 1}), earlier, *facts)
    return induct(hypothesis, _COUNT, ring(claim.at({_COUNT: 0})), step)


def summed(fact: Fact, index: Variable, stop: Value, *, times: Value = 1) -> Fact:
    """From f(i) = g(i) for all i: Σ w·f = Σ w·g."""
    sides = (Sum(index, _COUNT, times * side) for side in (fact.equation.left, fact.equation.right))
    return _for_every_count(equal(*sides), fact.at({index: _COUNT})).at({_COUNT: stop})


def counted(stop: Value) -> Fact:
    """Σ_{i < n} 1 = n."""
    return _for_every_count(equal(Sum(_GAP, _COUNT, 1), _COUNT)).at({_COUNT: stop})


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


def summed_up(index: Variable, stop: Value, each: Callable[[Fact], Fact]) -> Fact:
    """The sum of the slacks is at least 0, where `each(index < stop)` gives one inequality."""
    every = supposing(in_range(index, stop), each)
    left, right = every.equation.left.parts[1].parts
    total, fits = at_most(0, Sum(index, _COUNT, right - left)), at_most(_COUNT, stop)
    hypothesis = Supposition(claim := provided(fits.left, total))

    def one_more(room: Fact) -> Fact:
        so_far = granted(assume(hypothesis), compare(fits, room))
        newest = granted(every.at({index: _COUNT}), room)
        return compare(total.at({_COUNT: _COUNT + 1}), so_far, newest)

    step = supposing(fits.at({_COUNT: _COUNT + 1}), one_more)
    whole = induct(hypothesis, _COUNT, ring(claim.at({_COUNT: 0})), step).at({_COUNT: stop})
    return ring(total.at({_COUNT: stop}), whole)


def summed_in_range(index: Variable, stop: Value, each: Callable[[Fact], Fact]) -> Fact:
    """Σ f = Σ g, where `each(index < stop)` shows that f = g."""
    every = supposing(in_range(index, stop), each)
    pair = every.equation.left.parts[1], every.equation.right.parts[1]

    def way(left: Term, right: Term) -> Fact:
        slack = summed_up(
            index, stop, lambda place: compare(at_most(left, right), granted(every, place))
        )
        return ring(at_most(Sum(index, stop, left), Sum(index, stop, right)), slack)

    return both_ways(way(*pair), way(*reversed(pair)))


def averaged(index: Variable, weight: Fact, total: Fact, each: Callable[[Fact], Fact]) -> Fact:
    """Σ w·f ≤ c, from 0 ≤ w and Σ w = 1, where `each(index < stop)` shows that f ≤ c."""
    stop = total.equation.left.parts[1]
    every = supposing(in_range(index, stop), each)
    value, bound = every.equation.left.parts[1].parts
    slack = summed_up(index, stop, lambda place: times(weight, granted(every, place)))
    return compare(
        at_most(Sum(index, stop, sides(weight.equation)[2] * value), bound), slack, total
    )


@cache
def _reached() -> Fact:
    """Of whole numbers, i ≤ n is i = n or i < n. Both count down together until one is 0."""
    passed, same = in_range(_GAP, _COUNT).left, operation("=", _GAP, _COUNT)
    claim = equal(at_most(_GAP, _COUNT).left, same + passed)

    def for_each_gap(claim: Equation, *facts: Fact) -> Fact:
        cases = ring(claim.at({_GAP: 0})), ring(claim.at({_GAP: _GAP + 1}), *facts)
        return induct(Supposition(claim), _GAP, *cases)

    hypothesis = Supposition(claim, (_GAP,))
    step = for_each_gap(claim.at({_COUNT: _COUNT + 1}), assume(hypothesis))
    return induct(hypothesis, _COUNT, for_each_gap(claim.at({_COUNT: 0})), step)


def picked_if_in_range(index: Variable, stop: Value, body: Term, chosen: Value) -> Fact:
    """Σ_{i < n} [i = b]·f(i) = [b < n]·f(b), where b is `chosen`."""
    total = Sum(index, _COUNT, operation("=", index, chosen) * body)
    claim = equal(total, in_range(chosen, _COUNT).left * body.at({index: chosen}))
    facts = _reached().at({_GAP: chosen}), where_equal(body, index, _COUNT, term(chosen))
    return _for_every_count(claim, *facts).at({_COUNT: stop})


def picked(index: Variable, body: Term, place: Fact) -> Fact:
    """From b < n: Σ_{i < n} [i = b]·f(i) = f(b)."""
    chosen, stop = index_of(place), sides(place.equation)[2]
    whole = picked_if_in_range(index, stop, body, chosen)
    return ring(equal(whole.equation.left, body.at({index: chosen})), place, whole)


def term_of(index: Variable, sign: Fact, place: Fact) -> Fact:
    """From 0 ≤ f(i) for all i, and b < n: f(b) ≤ Σ_{i < n} f(i)."""
    body, chosen, stop = sides(sign.equation)[2], index_of(place), sides(place.equation)[2]
    others = times(flag_sign(1 - operation("=", index, chosen)), sign)
    rest = summed_up(index, stop, lambda _: others)
    claim = at_most(body.at({index: chosen}), Sum(index, stop, body))
    return compare(claim, rest, picked(index, body, place))
