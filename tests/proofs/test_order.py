"""The rules of order give what is true, and refuse what is not."""

import random
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import product
from types import SimpleNamespace

import pytest

from proofs import extremes, sums
from proofs.core import order
from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.order import bounded, discharge, greatest, provided
from proofs.core.rules import Supposition, assume, limit, ring
from proofs.core.terms import (
    Argmax,
    Max,
    Min,
    Operation,
    at_most,
    define,
    equal,
    operation,
    term,
)
from proofs.evaluate import Valuation
from proofs.extremes import absolute, maximum, minimum
from proofs.order import (
    below,
    both_ways,
    compare,
    in_range,
    positive,
    reciprocal,
    square,
    times,
    unit_range,
)
from proofs.witness import is_met
from tests.proofs.symbols import (
    N,
    count,
    f,
    flag,
    g,
    given_that,
    i,
    j,
    m,
    n,
    proves,
    q,
    refused,
    x,
    y,
)
from tests.proofs.test_normal import random_term

GRID = [-2, -1, Fraction(-1, 3), 0, Fraction(1, 3), 1, 2]
AXIOMS = {
    "SUM": lambda x, y: x >= 0 and y >= 0,
    "PRODUCT": lambda x, y: x >= 0 and y >= 0,
    "TOTAL": lambda x, y: x < 0,
    "ANTISYMMETRY": lambda x, y: x == 0,
    "RECIPROCAL": lambda x, y: x > 0,
}


def given(claim, *for_all):
    return assume(Supposition(claim, for_all))


def le(left, right):
    return at_most(left, right).left


@pytest.mark.parametrize("name", [*AXIOMS, "MINIMUM"])
def test_an_axiom_is_true_and_says_something(name):
    axiom = getattr(order, name)
    assert not axiom.assumptions
    for point in product(GRID, repeat=2):
        model = Valuation(dict(zip((x, y), point, strict=True)))
        if name in AXIOMS:
            assert model(axiom.equation.left.parts[0]) == AXIOMS[name](*point)
        assert (name == "RECIPROCAL" and point[0] == 0) or model.satisfies(axiom.equation)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (le(x, x), 1),
        (le(x, x + Fraction(1, 2)), 1),
        (le(x + Fraction(1, 2), x), 0),
        (le(n, n + m), 1),
        (le(n + 1, 0), 0),
        (le(x, y) * le(x + 1, y + 1), le(x, y)),
        (le(0, Argmax(i, n, f(i))), 1),
        (maximum(x, y), -minimum(-x, -y)),
        (Min(i, n, f(i)), -Max(j, n, -f(j))),
    ],
)
def test_what_needs_no_axiom(value, expected):
    assert proves(value, expected)


@pytest.mark.parametrize(
    "value",
    [le(x, y), le(0, x * x), le(n, 0), le(1, n), le(n + Fraction(1, 2), 1), le(0, Max(i, n, f(i)))],
)
def test_other_comparisons_stay_open(value):
    assert not proves(value, 0) and not proves(value, 1)
    assert not proves(le(x, y), le(y, x))


def test_the_everyday_moves():
    up, less = given(at_most(0, x)), given(at_most(y, q))
    assert compare(at_most(y, q + x + n), up, less).assumptions == up.assumptions | less.assumptions
    assert compare(at_most(x * y, x * q), times(up, less))
    assert compare(at_most(2 * x * y, x * x + y * y), square(x - y))
    assert both_ways(less, given(at_most(q, y))).equation == equal(y, q)
    cancels, sign = reciprocal(positive(given(at_most(1, x))))
    assert (cancels.equation, sign.equation) == (equal(x * (1 / x), 1), at_most(0, 1 / x))
    assert [fact.equation for fact in extremes.ordered(less)[:2]] == [
        equal(minimum(y, q), y),
        equal(maximum(y, q), q),
    ]
    assert extremes.of_both(less, given(at_most(y, g))).equation == at_most(y, minimum(q, g))
    assert extremes.of_both(less, given(at_most(g, q))).equation == at_most(maximum(y, g), q)
    place = given(in_range(j, n))
    assert compare(at_most(Min(i, n, f(i)), f(j)), extremes.entry_of(Min(i, n, f(i)), place))
    assert sums.picked(i, f(i), place).equation.right == f(j)
    assert sums.term_of(i, square(f(i)), place).assumptions == place.assumptions


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: compare(at_most(y, x), given(at_most(x, y))),
        lambda: compare(at_most(x + 1, y), given(at_most(x, y))),
        lambda: compare(at_most(q * x, q * y), given(at_most(x, y))),
        lambda: ring(equal(x, y), given(at_most(x, y))),
        lambda: ring(at_most(0, x), given(at_most(0, x * y)), order.PRODUCT),
        lambda: ring(equal(x * (1 / x), 1), given(at_most(0, x)), order.RECIPROCAL),
        lambda: ring(below(q, 1), assume(InUnitInterval(q, strict=False))),
        lambda: extremes.entry_of(Max(i, n, f(i)), given(in_range(j, m))),
        lambda: extremes.entry_of(Max(i, n, f(i)), given(in_range(j, n + 1))),
        lambda: ring(at_most(f(0), Max(i, n, f(i))), *greatest(Max(i, n, f(i)), term(0))),
        lambda: sums.summed_up(i, n, lambda _: given(at_most(0, f(i)))),
    ],
)
def test_a_false_step_is_refused(attempt):
    with refused():
        attempt()


@pytest.mark.parametrize("strict", [True, False])
def test_a_range_is_two_inequalities(strict):
    bounds = InUnitInterval(q, strict)
    assert [fact.equation for fact in unit_range(bounds)] == [
        at_most(0, q),
        (below if strict else at_most)(q, 1),
    ]
    for value in GRID:
        assert Valuation({q: value})(bounds.equation.left) == is_met(bounds, {q: value})


def test_a_maximum_bounds_the_entries_in_range_and_is_one_of_them():
    top, place = Max(i, n, f(i)), Argmax(i, n, f(i))
    claims = at_most(f(j), top), equal(top, f(place)), in_range(place, n)
    facts = greatest(top, j)
    assert [fact.equation for fact in facts] == [provided(le(j + 1, n), claim) for claim in claims]
    assert not any(fact.assumptions for fact in facts)


@pytest.mark.parametrize(
    ("over", "entry"),
    [
        *((replace(Max(i, n, f(i)), kind=kind), j) for kind in ("sum", "min", "argmax")),
        *((replace(Max(i, n, f(i)), start=term(start)), j) for start in (1, -1)),
        (Max(i, x, f(i)), j),
        (Max(i, n, f(i)), j - 1),
        (Max(i, n, f(i)), x),
    ],
)
def test_only_a_maximum_over_counted_entries_bounds_them(over, entry):
    with refused("not a maximum|are counted"):
        greatest(over, entry)


def test_a_premise_is_discharged_and_nothing_else():
    premise, other = given(at_most(x, y)), given(at_most(y, q))
    fact = discharge(le(x, y), compare(at_most(x, q), premise, other))
    assert fact.equation == provided(le(x, y), at_most(x, q))
    assert fact.assumptions == other.assumptions
    assert discharge(le(x, g), premise).assumptions == premise.assumptions
    every = given(equal(flag(n), 1), n)
    assert discharge(flag(n), every.at({n: n + 1})).assumptions == every.assumptions


@pytest.mark.parametrize("premise", [x, count(n), 2 * flag(n), term(2), term(Fraction(1, 2))])
def test_only_a_flag_is_a_premise(premise):
    """Otherwise x = 1 would give x·x = x."""
    with refused("0 or 1"):
        discharge(premise, given_that(premise, 1))


wave = define("w(#1)", (n,), y * flag(n))


def fading(function):
    value = q**m * function(m)
    return limit(ring(equal(value, value)), m, InUnitInterval(q, True), Bounded(function))


def test_a_proved_bound_replaces_the_assumption_of_one():
    within = given(at_most(absolute(wave(n)), g), n)
    fact = bounded(wave, g, within, fading(wave))
    assert fact.equation == fading(wave).equation
    assert fact.assumptions == {InUnitInterval(q, True), *within.assumptions}
    assert Bounded(f) in bounded(wave, g, within, fading(f)).assumptions
    shared = ring(fading(wave).equation, fading(wave), within)
    assert bounded(wave, g, within, shared).assumptions == fact.assumptions
    kept = ring(within.equation, within, fading(wave))
    assert Bounded(wave) in bounded(wave, g, kept, fading(wave)).assumptions


@pytest.mark.parametrize(
    ("function", "bound", "within", "problem"),
    [
        (wave, g, given(at_most(wave(n), g), n), "no bound"),
        (wave, g, given(at_most(absolute(wave(0)), g)), "no bound"),
        (wave, g, given(at_most(absolute(wave(n)), g)), "this very n"),
        (wave, 2**n, given(at_most(absolute(wave(n)), 2**n), n), "varies"),
        (f, g, given(at_most(absolute(f()), g)), "only a definition"),
    ],
)
def test_what_is_no_bound(function, bound, within, problem):
    with refused(problem):
        bounded(function, bound, within, fading(function))


def test_a_look_alike_cannot_be_cited():
    fake = SimpleNamespace(equation=at_most(absolute(wave(n)), g), assumptions=frozenset())
    for attempt in (
        lambda: discharge(flag(n), fake),
        lambda: bounded(wave, g, fake, fading(wave)),
        lambda: bounded(wave, g, given(fake.equation, n), fake),
    ):
        with refused("only a fact"):
            attempt()


def random_models(seed):
    for offset in range(4):
        choose = random.Random(seed * 4 + offset).choice
        given = {name: name.least + choose([0, 0, 1, 2]) for name in (i, j, n, N)}
        yield Valuation(given | {name: choose(GRID) for name in (x, q)}, seed=seed + offset)


def test_the_rules_hold_at_random_terms():
    live = 0
    for seed in range(150):
        choose = random.Random(seed).choice
        first, second = random_term(choose, 1), random_term(choose, 1)
        axiom = getattr(order, choose([*AXIOMS, "MINIMUM"])).at({x: first, y: second})
        top = Max(choose([i, j]), choose([n + 1, N, N + i]), first)
        for fact, model in product([axiom, *greatest(top, choose([i, j, n]))], random_models(seed)):
            with suppress(ZeroDivisionError):
                assert model.satisfies(fact.equation), seed
                live += model(fact.equation.left) != 0
    assert live > 1000


def random_extreme(choose, depth):
    if not depth:
        return choose([x, y, x, y, -x, term(0), term(1)])
    parts = (random_extreme(choose, choose(range(depth))) for _ in range(2))
    return operation(choose(["min", "max", "min", "max", "+"]), *parts)


def all_that_is_known(*values):
    """The axioms, at each pair of terms that a min or a max compares."""
    for part in dict.fromkeys(part for value in values for part in value.walk()):
        if isinstance(part, Operation) and part.symbol in ("min", "max"):
            a, b = (side if part.symbol == "min" else -side for side in part.arguments)
            yield order.MINIMUM.at({x: a, y: b})
            yield from (axiom.at({x: b - a}) for axiom in (order.TOTAL, order.ANTISYMMETRY))


def test_of_random_claims_only_true_ones_are_proved():
    outcomes = []
    for seed in range(250):
        choose = random.Random(seed).choice
        left = random_extreme(choose, 1 + seed % 2)
        right = choose(
            [*left.parts, left.at({x: y, y: x}), operation(left.symbol, *left.parts[::-1])]
        )
        claim = choose([equal, at_most])(*choose([(left, right), (right, left)]))
        is_true = all(Valuation({x: a, y: b}).satisfies(claim) for a, b in product(GRID, repeat=2))
        known = list(all_that_is_known(left, right))[:6]
        if claim.right == term(1) and left.symbol != "+":
            known += [extremes.extreme(left, which) for which in (0, 1)]
        outcomes.append((is_true, proves(claim.left, claim.right, *known)))
    assert (False, True) not in outcomes
    assert outcomes.count((True, True)) > 50 and outcomes.count((False, False)) > 50
