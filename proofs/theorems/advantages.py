"""Generalised advantage estimation within one episode."""

from fractions import Fraction

import tdref
from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import limit
from proofs.core.terms import Series, Sum, Term, Value, define, equal
from proofs.derive import Condition, by_induction, derive, lemma
from proofs.running import run
from proofs.sums import termwise
from proofs.theorem import Counterexample, Part, slip, theorem
from proofs.theorems.backward import backward, decayed_sum
from proofs.theorems.notation import HALF, N, V, delta, ell, gamma, j, k, lam, r, t
from proofs.theorems.returns import k_step_advantage, telescoping
from tdref.maths.steps import gae_step

A = k_step_advantage

weighted_error = (gamma * lam) ** ell * delta(t + ell)
gae = define(r"A^{\mathrm{GAE}}_{#1:#1+#2}", (t, N), Sum(ell, N, weighted_error))
looped = backward(
    r"\hat A_{#1:#1+#2}",
    lambda later, cut: run(gae_step, delta(t), later, gamma, lam, False, cut),
    cut=False,
)


def estimators(stop: Value) -> Term:
    return Sum(k, stop, lam ** (k - 1) * A(t, k), start=1)


mixture = (1 - lam) * estimators(N) + lam ** (N - 1) * A(t, N)
cut_off = (1 - lam) * estimators(N + 1)


@theorem(
    "A4",
    "GAE is a mixture of the k-step advantages",
    about=[tdref.gae],
    ties=["test_one_episode"],
)
def finite_gae() -> list[Part]:
    """Give the k-step advantage the weight (1 − λ)λᵏ⁻¹, and the longest one all the weight that
    is left. A TD error l steps ahead is in every estimator longer than l, whose weights sum to λˡ.
    This holds for every λ, including 1."""

    def longer(stop: Value) -> Term:
        return Sum(k, stop, lam ** (k - 1), start=ell + 1)

    def by_error(factor: Term) -> Term:
        return gamma**ell * delta(t + ell) * factor

    geometric = by_induction(
        "Geometric sum",
        equal((1 - lam) * longer(ell + j + 1), lam**ell - lam ** (ell + j)),
        on=j,
        base=[(0, "the sum is empty"), (..., "the powers cancel")],
        step=lambda hypothesis: [
            (
                (1 - lam) * longer(ell + j + 1) + (1 - lam) * lam ** (ell + j),
                "split off the last term",
            ),
            (
                lam**ell - lam ** (ell + j) + (1 - lam) * lam ** (ell + j),
                "induction hypothesis",
                hypothesis,
            ),
            (..., "expand"),
        ],
    )
    regrouped = Sum(ell, N, by_error(longer(N)))
    one_more = equal(by_error(longer(N) + lam ** (N - 1)), by_error(longer(N + 1)))
    regrouping = by_induction(
        "Regrouping by δ",
        equal(estimators(N), regrouped),
        on=N,
        base=[(..., "the sums over k are empty")],
        step=lambda hypothesis: [
            (estimators(N) + lam ** (N - 1) * A(t, N), "split off the last term"),
            (regrouped + lam ** (N - 1) * A(t, N), "induction hypothesis", hypothesis),
            (Sum(ell, N, one_more.left), "the new estimator holds each δ once"),
            (Sum(ell, N, one_more.right), "join the inner sum", termwise(ell, N, one_more)),
            (..., "the term for l = N is empty"),
        ],
    )
    weights = equal(by_error((1 - lam) * longer(N) + lam ** (N - 1)), by_error(lam**ell))
    summed = termwise(ell, N, weights, lambda row, gap: [geometric.at({ell: row, j: gap})])
    result = derive(
        "Finite GAE",
        equal(mixture, Sum(ell, N, weighted_error)),
        ((1 - lam) * regrouped + lam ** (N - 1) * A(t, N), "regroup by δ", regrouping),
        (Sum(ell, N, weights.left), "the last estimator holds each δ once"),
        (Sum(ell, N, weights.right), "geometric sum", summed),
        (..., "collect the powers"),
    )
    return [lemma(geometric), lemma(regrouping), result]


@theorem(
    "A5",
    "For λ below 1, the infinite mixture is the infinite sum of TD errors",
    about=[tdref.gae],
    ties=["test_infinite_mixture"],
)
def infinite_gae() -> list[Part]:
    """The first N terms of the infinite mixture differ from the finite GAE by a remainder that
    tends to 0. Both series converge, so no infinite sums are swapped."""
    partial = derive(
        "The first N terms",
        equal(cut_off, Sum(ell, N, weighted_error) - lam**N * A(t, N)),
        (mixture - lam**N * A(t, N), "give the last estimator its full weight"),
        (..., "finite GAE (A4)", finite_gae["Finite GAE"]),
    )
    below_one, at_most_one = InUnitInterval(lam, strict=True), InUnitInterval(gamma, strict=False)
    result = derive(
        "Infinite GAE",
        equal(
            (1 - lam) * Series(k, lam ** (k - 1) * A(t, k), start=1), Series(ell, weighted_error)
        ),
        (
            ...,
            "let N grow: the remainder is at most λᴺ·N·sup|δ|",
            limit(partial.fact, N, below_one, at_most_one, Bounded(delta)),
        ),
        given=[
            Condition("λ is below 1", below_one, {lam: HALF}),
            Condition("γ is from 0 to 1", at_most_one, {gamma: Fraction(2, 3)}),
            Condition("δ is bounded", Bounded(delta), {r: [3, 1, 4, 1, 5], V: [2, 7, 1, 8, 2]}),
        ],
    )
    return [lemma(partial), result]


@theorem(
    "A6",
    "λ = 0 gives the TD error, and λ = 1 the return minus the value",
    about=[tdref.gae],
    ties=["test_ends_of_lambda"],
)
def ends_of_lambda() -> list[Part]:
    """λ moves GAE from the one-step error, which leans on the critic, to the whole return, which
    uses the critic only as a baseline and where the data stops."""
    shortest = gae(t, N).at({lam: 0})
    at_zero = by_induction(
        "λ = 0",
        equal(shortest, delta(t)),
        on=N,
        base=[(..., "the first weight is 1, whatever λ is")],
        step=lambda hypothesis: [
            (shortest + (gamma * 0) ** N * delta(t + N), "split off the last term"),
            (shortest, "its weight is 0, as N ≥ 1"),
            (..., "induction hypothesis", hypothesis),
        ],
    )
    whole_return = Sum(ell, N, gamma**ell * r(t + ell)) + gamma**N * V(t + N)
    at_one = derive(
        "λ = 1",
        equal(gae(t, N).at({lam: 1}), whole_return - V(t)),
        (A(t, N), "the weights are powers of γ"),
        (..., "telescoping (A2)", telescoping["Telescoping"].at({k: N})),
    )
    return [at_zero, at_one]


@theorem(
    "A7",
    "The backward loop computes GAE",
    about=[tdref.gae, tdref.gae_from_td_errors],
    steps=[gae_step],
    ties=["test_one_episode"],
)
def backward_loop() -> list[Part]:
    """One pass from the last row to the first, with tdref's own step, builds the whole sum."""
    return [*decayed_sum("The loop", looped, delta)]


@slip("S3", "Finite GAE is the infinite mixture, cut off or renormalised", corrected_by=finite_gae)
def cut_off_mixture() -> list[Part]:
    """The last estimator takes all the remaining weight, λᴺ⁻¹. Cutting the mixture off loses
    λᴺ times that estimator, and renormalising spreads its weight over the wrong ones."""
    given = {t: 0, N: 2, gamma: 1, lam: HALF, r: [0, 12], V: []}
    return [
        Counterexample("Cut off", equal(cut_off, gae(t, N)), given),
        Counterexample("Renormalised", equal(cut_off / (1 - lam**N), gae(t, N)), given),
        derive(
            "The shortfall",
            equal(gae(t, N) - cut_off, lam**N * A(t, N)),
            (mixture - cut_off, "finite GAE (A4)", finite_gae["Finite GAE"]),
            (..., "only the last estimator's weight differs"),
        ),
    ]


@slip("S4", "The infinite mixture also holds at λ = 1", corrected_by=finite_gae)
def mixture_at_one() -> list[Part]:
    """The usual derivation sums λᵏ to 1/(1 − λ), which needs λ < 1. At λ = 1 every weight in the
    infinite mixture is 0. The finite form holds there."""
    infinite = Series(k, (1 - lam) * lam ** (k - 1) * A(t, k), start=1)
    return [
        Counterexample(
            "One reward",
            equal(infinite, Series(ell, weighted_error)),
            {t: 0, gamma: 1, lam: 1, r: [1], V: []},
        ),
        derive(
            "The finite form at λ = 1",
            equal(gae(t, N).at({lam: 1}), A(t, N)),
            (mixture.at({lam: 1}), "finite GAE (A4)", finite_gae["Finite GAE"].at({lam: 1})),
            (..., "the last estimator takes all the weight"),
        ),
    ]
