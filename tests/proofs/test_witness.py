"""A condition counts as met only if its example meets it at every index."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proofs.core.limits import Bounded
from proofs.core.rules import Supposition
from proofs.core.terms import Function, Series, at_most, define, equal, operation, previous, term
from proofs.derive import derive, suppose
from proofs.evaluate import Valuation
from proofs.witness import is_met
from tests.proofs.symbols import N, count, f, h, i, n, refused, x

# It counts up from 0, so it equals its argument.
counter = Function("u(#1)", (n,), term(0), previous() + 1, values="natural")


@pytest.mark.parametrize("size", [20, 10**6])
def test_a_condition_that_nothing_meets_proves_no_falsehood(size):
    endless = suppose("N is above every n", at_most(n + 1, N), for_all=(n,), example={N: size})
    with refused("the example does not show that N is above every n"):
        derive("t", equal(0, 1), (..., "at n = N", endless.at({n: N})), given=[endless])


@pytest.mark.parametrize(
    ("claim", "values"),
    [
        (equal(operation("=", n, 1000), 0), {}),
        (equal(operation("=", n, i + 40), 0), {}),
        (at_most(n * n, 100 * n), {}),
        (at_most(n, 2**n), {}),  # It is true, but a power of an index is beyond the method.
        (equal(f(n), 0), {f: {30: 1}}),
        (equal(f(n), 0), {f: lambda n: int(n == 30)}),
        (equal(f(n), 0), {f: lambda n: int(n in {30, 31})}),
        (equal(f(n), 0), {f: lambda n: int(n % 31 == 30)}),
        (equal(f(n), 0), {f: lambda n: n // 30}),
        (equal(f(n), f(n + 1)), {}),
        (at_most(count(n), 2), {}),
        (at_most(counter(n), 30), {}),
        (equal(Series(i, x**i * f(i)), 0), {x: Fraction(1, 2), f: {30: 1}}),
    ],
)
def test_what_holds_at_the_first_indices_alone_is_not_met(claim, values):
    assert not is_met(Supposition(claim, (n, i)), values)


@pytest.mark.parametrize(
    ("claim", "values"),
    [
        (at_most(n, n * n), {}),
        (at_most(f(n), 3), {f: [1, 3, 2]}),
        (equal(f(n) + f(n + 1), 1), {f: lambda n: n % 2}),
        (equal(2 * f(n) + h(n, i), n), {f: lambda n: n // 2, h: lambda n, i: n % 2}),
        (equal(f(n + 1) - f(n), n + Fraction(1, 2)), {f: lambda n: n**2 / Fraction(2)}),
        (at_most(0, counter(n)), {}),
    ],
)
def test_what_holds_at_every_index_is_met(claim, values):
    assert is_met(Supposition(claim, (n, i)), values)


def test_a_function_that_grows_late_is_not_bounded():
    bounded = Bounded(define("d(#1)", (n,), f(n)))
    assert not is_met(bounded, {f: lambda n: max(0, n - 30)})
    assert is_met(bounded, {f: lambda n: min(n, 30)})


@settings(max_examples=60)
@given(st.lists(st.integers(-6, 6), min_size=4, max_size=4), st.integers(2, 5))
def test_the_answer_agrees_with_trying_indices(coefficients, period):
    """Such a function has taken its last sign before index 40."""
    constant, wave, slope, bend = coefficients
    values = {f: lambda n: 3 * constant + wave * (n % period) + slope * n + bend * n * n}
    model = Valuation(values)
    holds = all(model(f(index)) >= 0 for index in range(40))
    assert is_met(Supposition(at_most(0, f(n)), (n,)), values) == holds
