"""Everyday moves on absolute values. None is trusted: each ends in the rules of `core.order`.

A `bound` is a fact of the form |v| ≤ c.
"""

from functools import cache

from proofs.core.order import x, y
from proofs.core.rules import Fact, inside, ring
from proofs.core.terms import Term, at_most, equal
from proofs.extremes import absolute, extreme, of_both
from proofs.order import by_cases, compare, flag_sign, sides, times


def either_way(first: Fact, second: Fact) -> Fact:
    """From v ≤ c, and a fact that comes to −v ≤ c: |v| ≤ c."""
    value, _, limit = sides(first.equation)
    return of_both(first, ring(at_most(-value, limit), second))


def both_signs(bound: Fact) -> list[Fact]:
    """From |v| ≤ c: v ≤ c, and −v ≤ c."""
    size, _, limit = sides(bound.equation)
    return [
        compare(at_most(signed, limit), extreme(size, which), bound)
        for which, signed in enumerate(size.parts)
    ]


def same_size(first: Term, second: Term, *facts: Fact) -> Fact:
    """|a| = |b|, where the facts make a = b."""
    return inside(absolute(x), x, ring(equal(first, second), *facts))


@cache
def _size_sign() -> Fact:
    def cite(case: Fact) -> list[Fact]:
        is_negative = sides(case.equation)[0] == x
        return [case, extreme(absolute(x), int(is_negative))]

    return by_cases(at_most(0, absolute(x)), 0, x, cite)


def bound_sign(bound: Fact) -> Fact:
    """From |v| ≤ c: 0 ≤ c."""
    size, _, limit = sides(bound.equation)
    return compare(at_most(0, limit), _size_sign().at({x: size.parts[0]}), bound)


@cache
def _triangle() -> Fact:
    total = absolute(x) + absolute(y)
    ways = (
        compare(at_most(signed, total), extreme(absolute(x), which), extreme(absolute(y), which))
        for which, signed in enumerate([x + y, -(x + y)])
    )
    return either_way(*ways)


def triangle(first: Term, second: Term) -> Fact:
    """|a + b| ≤ |a| + |b|."""
    return _triangle().at({x: first, y: second})


def scaled(sign: Fact, bound: Fact) -> Fact:
    """From 0 ≤ w and |v| ≤ c: |w·v| ≤ w·c."""
    size, _, limit = sides(bound.equation)
    weight = sides(sign.equation)[2]
    ways = (
        compare(at_most(weight * signed, weight * limit), times(sign, fact))
        for signed, fact in zip(size.parts, both_signs(bound), strict=True)
    )
    return either_way(*ways)


def gated(flag: Term, bound: Fact) -> Fact:
    """From |v| ≤ c: |flag·v| ≤ c."""
    size, _, limit = sides(bound.equation)
    spare = times(flag_sign(1 - flag), bound_sign(bound))
    claim = at_most(absolute(flag * size.parts[0]), limit)
    return compare(claim, scaled(flag_sign(flag), bound), spare)


def exactly(value: Term) -> Fact:
    """|v| ≤ |v|, to start from."""
    return ring(at_most(absolute(value), absolute(value)))
