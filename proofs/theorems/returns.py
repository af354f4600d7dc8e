"""Returns, and advantages that look k steps ahead."""

from fractions import Fraction

import tdref
from proofs.core.terms import Function, Sum, Term, Value, define, equal
from proofs.derive import by_induction, derive, suppose
from proofs.running import run
from proofs.theorem import Part, theorem
from proofs.theorems.notation import V, delta, ell, gamma, i, k, m, r, t, unread
from tdref.maths.steps import error, return_step, td_error, td_target

U = Function("U_#1")
k_step_advantage = define("A_#1^{(#2)}", (t, k), Sum(ell, k, gamma**ell * delta(t + ell)))


@theorem(
    "A1",
    "A return unrolls to a discounted sum of rewards",
    about=[tdref.discounted_returns, tdref.n_step_returns],
    steps=[return_step, td_target],
    ties=["test_one_episode"],
)
def unrolling() -> list[Part]:
    """A return is this step's reward plus γ times the next return. Substituting that into itself
    m times leaves m discounted rewards, and the return from there on."""
    recursion = suppose(
        "each return follows from the next",
        equal(U(t), run(return_step, r(t), unread, U(t + 1), gamma, False, False)),
        for_all=(t,),
        example={gamma: Fraction(1, 2), U: lambda t: 2 * t**2, r: lambda t: t**2 - 2 * t - 1},
    )
    rewards = Sum(i, m, gamma**i * r(t + i))
    return [
        by_induction(
            "Unrolling",
            equal(U(t), rewards + gamma**m * U(t + m)),
            on=m,
            base=[(..., "the sum is empty")],
            step=lambda hypothesis: [
                (rewards + gamma**m * U(t + m), "induction hypothesis", hypothesis),
                (
                    rewards + gamma**m * (r(t + m) + gamma * U(t + m + 1)),
                    "the recursion at t + m",
                    recursion.at({t: t + m}),
                ),
                (..., "the new reward joins the sum"),
            ],
            given=[recursion],
        )
    ]


def _spelled_out(row: Value) -> Term:
    return r(row) + gamma * V(row + 1) - V(row)


@theorem(
    "A2",
    "TD errors telescope to the k-step advantage",
    about=[tdref.td_errors, tdref.n_step_advantages],
    steps=[td_error, td_target, error],
    ties=["test_one_episode"],
)
def telescoping() -> list[Part]:
    """In a discounted sum of TD errors, each value but the first and the last is added once and
    subtracted once. What remains is the k-step return minus the value at the start."""
    telescoped = -V(t) + Sum(ell, k, gamma**ell * r(t + ell)) + gamma**k * V(t + k)
    two_steps = derive(
        "Two steps",
        equal(k_step_advantage(t, 2), -V(t) + r(t) + gamma * r(t + 1) + gamma**2 * V(t + 2)),
        (delta(t) + gamma * delta(t + 1), "write out the sum"),
        (_spelled_out(t) + gamma * _spelled_out(t + 1), "definition of δ"),
        (..., "the middle value cancels"),
    )
    any_steps = by_induction(
        "Telescoping",
        equal(k_step_advantage(t, k), telescoped),
        on=k,
        base=[(-V(t) + V(t), "both are 0"), (..., "the sum is empty")],
        step=lambda hypothesis: [
            (k_step_advantage(t, k) + gamma**k * delta(t + k), "split off the last term"),
            (telescoped + gamma**k * delta(t + k), "induction hypothesis", hypothesis),
            (telescoped + gamma**k * _spelled_out(t + k), "definition of δ"),
            (..., "the value at t + k cancels"),
        ],
    )
    return [two_steps, any_steps]
