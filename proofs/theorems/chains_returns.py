"""Tutorials' derivations, line by line: k-step advantages, the EWMA and m-step returns."""

from fractions import Fraction

import tdref
from proofs.core.terms import Function, Sum, Term, Value, equal, previous, term
from proofs.derive import Derivation, derive
from proofs.running import run
from proofs.theorem import Part, theorem
from proofs.theorems.averages import average, theta
from proofs.theorems.notation import V, delta, ell, gamma, i, k, n, r, t
from proofs.theorems.returns import U, k_step_advantage, telescoping, unrolling
from tdref.maths.steps import ewma_step, td_error

A = k_step_advantage


def _spelled_out(row: Value) -> Term:
    return r(row) + gamma * V(row + 1) - V(row)


def _rewards(count: int, after: Value = 0) -> Term:
    """after + r_t + γ·r_{t+1} + …, with `count` rewards."""
    return sum((gamma**step * r(t + step) for step in range(count)), term(after))


@theorem(
    "T1",
    "The k-step advantages, written out",
    about=[tdref.n_step_advantages, tdref.td_errors],
    steps=[td_error],
    ties=["test_k_step_chain"],
)
def k_step_chain() -> list[Part]:
    """One, two and three TD errors are added up by hand, and then any number of them."""
    one = derive(
        "One step",
        equal(A(t, 1), -V(t) + r(t) + gamma * V(t + 1)),
        (delta(t), "one TD error"),
        (..., "definition of δ"),
    )
    two = derive(
        "Two steps",
        equal(A(t, 2), _rewards(2, -V(t)) + gamma**2 * V(t + 2)),
        (delta(t) + gamma * delta(t + 1), "two TD errors"),
        (one.claim.right + gamma * _spelled_out(t + 1), "definition of δ"),
        (..., "γVₜ₊₁ is added, then subtracted"),
    )
    three = derive(
        "Three steps",
        equal(A(t, 3), _rewards(3, -V(t)) + gamma**3 * V(t + 3)),
        (delta(t) + gamma * delta(t + 1) + gamma**2 * delta(t + 2), "three TD errors"),
        (two.claim.right + gamma**2 * _spelled_out(t + 2), "two steps, and the third δ"),
        (..., "γ²Vₜ₊₂ is added, then subtracted"),
    )
    telescoped = -V(t) + Sum(ell, k, gamma**ell * r(t + ell)) + gamma**k * V(t + k)
    any_number = derive(
        "k steps",
        equal(A(t, k), telescoped),
        (Sum(ell, k, gamma**ell * delta(t + ell)), "k TD errors"),
        (Sum(ell, k, gamma**ell * _spelled_out(t + ell)), "definition of δ"),
        (..., "each value in between cancels (A2)", telescoping["Telescoping"]),
    )
    return [one, two, three, any_number]


KEPT = Fraction(9, 10)
_NEW = 1 - KEPT
_v = Function(
    average.shown,
    (n,),
    body=run(ewma_step, theta(0), 0, KEPT),
    step=run(ewma_step, theta(n + 1), previous(), KEPT),
)


@theorem(
    "T2",
    "The moving average, substituted into itself",
    about=[tdref.ewma],
    steps=[ewma_step],
    ties=["test_ewma_chain"],
)
def ewma_chain() -> list[Part]:
    """At λ = 0.9, v₉₉ and v₉₈ are put into v₁₀₀. A3 does the same for any λ."""

    def mixed(day: int, earlier: Term) -> Term:
        return _NEW * theta(day) + KEPT * earlier

    def aged(days: Value) -> Term:
        return term(KEPT) ** days

    days = [
        derive(f"Day {day}", equal(_v(day), mixed(day, _v(day - 1))), (..., "the rule"))
        for day in (100, 99, 98)
    ]
    newest = _NEW * theta(100) + _NEW * aged(1) * theta(99) + _NEW * aged(2) * theta(98)
    substituted = derive(
        "Substituted",
        equal(_v(100), _NEW * Sum(i, 101, aged(i) * theta(100 - i))),
        (mixed(100, mixed(99, _v(98))), "put in v₉₉"),
        (mixed(100, mixed(99, mixed(98, _v(97)))), "put in v₉₈"),
        (newest + aged(3) * _v(97), "multiply out"),
        (..., "and so on, back to day 0"),
    )
    return [*days, substituted]


@theorem(
    "T6",
    "The return, expanded by one, two, three and m rewards",
    about=[tdref.discounted_returns, tdref.n_step_returns],
    ties=["test_return_chain"],
)
def return_chain() -> list[Part]:
    """The condition is the expansion by one reward. Each line applies it to the last return."""
    unrolled = unrolling["Unrolling"]
    (recursion,) = unrolled.conditions

    def expanded(title: str, count: int) -> Derivation:
        last = t + count - 1
        return derive(
            title,
            equal(U(t), _rewards(count) + gamma**count * U(t + count)),
            (
                _rewards(count - 1) + gamma ** (count - 1) * (r(last) + gamma * U(last + 1)),
                "expand the last return",
                *(recursion.at({t: t + step}) for step in range(count)),
            ),
            (..., "multiply out"),
            given=[recursion],
        )

    many = derive("m rewards", unrolled.claim, (..., "m times (A1)", unrolled), given=[recursion])
    return [expanded("Two rewards", 2), expanded("Three rewards", 3), many]
