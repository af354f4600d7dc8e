"""Each test shows a way in which bare SymPy would prove a falsehood, and that the core does not."""

import sympy

from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import limit, ring
from proofs.core.terms import Series, Sum, equal, term
from proofs.derive import derive
from tests.proofs.symbols import N, f, given_that, i, n, proves, q, refused, x, y

lam, index = sympy.Symbol("lam"), sympy.Symbol("l", integer=True)
count = sympy.Symbol("k", integer=True, positive=True)


def test_a_sum_with_reversed_bounds_is_empty():
    assert sympy.Sum(1, (index, 3, 0)).doit() == -2
    assert not proves(Sum(i, 1, 1, start=3), -2)
    assert proves(Sum(i, 1, 1, start=3), 0)


def test_no_term_is_peeled_from_a_sum_that_may_be_empty():
    assert not proves(Sum(i, n, f(i)), Sum(i, n - 1, f(i)) + f(n - 1))
    assert proves(Sum(i, N, f(i)), Sum(i, N - 1, f(i)) + f(N - 1))


def test_zero_to_a_power_keeps_the_term_at_zero():
    assert sympy.Sum(0**count, (count, 0, 5)).doit() == 0
    assert not proves(Sum(N, 6, 0**N), 0)
    assert proves(Sum(N, 6, 0**N), 1)
    assert not proves(0**n, 0)
    with refused("whole number from 1"):
        ring(equal(0**N, 0)).at({N: 0})


def test_a_quotient_does_not_cancel_by_itself():
    assert (1 - lam) / (1 - lam) == 1
    assert not proves((1 - q) / (1 - q), 1)
    cancelled = ring(equal((1 - q) / (1 - q), 1), given_that((1 - q) * (1 / (1 - q)), 1))
    with refused("this very q"):
        cancelled.at({q: 1})
    with refused("division by zero"):
        ring(equal(term(0) / 0, 0))


def test_a_geometric_series_needs_a_ratio_below_one():
    assert ((1 - lam) * sympy.Sum(lam**index, (index, 0, sympy.oo))).subs(lam, 1) == 0
    partial = given_that((1 - q) * Sum(i, n, q**i), 1 - q**n, n, q)
    for too_weak in ([], [InUnitInterval(q, strict=False)]):
        with refused("do not show a limit"):
            limit(partial, n, *too_weak)
    series = limit(partial, n, InUnitInterval(q, strict=True))
    assert proves((1 - q) * Series(i, q**i), 1, series)
    with refused("this very q"):
        series.at({q: 1})
    with refused("not stated"):
        derive("no conditions", series.equation, (..., "a limit", series))


def test_an_arbitrary_summand_is_not_taken_to_converge():
    arbitrary = sympy.Function("f")(index) / 2**index
    assert sympy.Sum(arbitrary, (index, 0, sympy.oo)).is_convergent()
    partial, below_one = Sum(i, n, q**i * f(i)), InUnitInterval(q, strict=True)
    with refused("do not show a limit"):
        limit(ring(equal(partial, partial)), n, below_one)
    bounded = limit(ring(equal(partial, partial)), n, below_one, Bounded(f))
    assert bounded.equation.left == Series(i, q**i * f(i))


def test_substitution_does_not_capture_an_index():
    assert sympy.Sum(lam, (index, 0, 2)).subs(lam, index).doit() == 3
    instance = ring(equal(Sum(i, 3, x), 3 * x)).at({x: i}).equation
    assert proves(instance.left, 3 * i)
    assert not proves(instance.left, 3)


def test_substitution_is_simultaneous():
    first, second = sympy.symbols("x y")
    assert (first - second).subs({first: second, second: first}) == 0
    assert (x - y).at({x: y, y: x}) == y - x


def test_agreement_at_samples_is_not_a_proof():
    assert not proves(n * (n - 1) * (n - 2) * (n - 3) * (n - 4) * (n - 5), 0)


def test_a_symbol_has_no_truth_value():
    assert bool(lam)
    with refused("branched on a symbol"):
        bool(q)


def test_floats_are_refused():
    assert sympy.Float(1e20) + 1 == sympy.Float(1e20)
    for inexact in (1.0, True, sympy.Symbol("x")):
        with refused("not an exact number"):
            x + inexact
