"""The usual derivation of GAE, line by line, with every infinite sum shown to converge."""

import tdref
from proofs.core.limits import InUnitInterval
from proofs.core.rules import Fact, in_series, limit, ring
from proofs.core.terms import Series, Sum, Term, Value, Variable, define, equal
from proofs.derive import by_induction, derive, lemma
from proofs.order import reciprocal, unit_range
from proofs.running import run
from proofs.sums import first_term
from proofs.theorem import Part, theorem
from proofs.theorems.advantages import infinite_gae, weighted_error
from proofs.theorems.notation import delta, ell, gamma, i, k, lam, n, t
from proofs.theorems.returns import k_step_advantage as A
from tdref.maths.steps import gae_step

mixture = (1 - lam) * Series(k, lam ** (k - 1) * A(t, k), start=1)
estimate = define(r"A^{\mathrm{GAE}}_#1", (t,), mixture)
errors = Series(ell, weighted_error)


def _by_error(weight: Value) -> Term:
    return gamma**ell * delta(t + ell) * weight


@theorem(
    "T3",
    "GAE's closed form, line by line",
    about=[tdref.gae, tdref.gae_from_td_errors],
    steps=[gae_step],
    ties=["test_gae_chain"],
)
def gae_chain() -> list[Part]:
    """Tutorials regroup the mixture by δ, which swaps two infinite sums. Here the swap is not
    taken on trust: both sides are shown to equal the closed form, by A5 and by geometric series."""
    both_ends = infinite_gae["Infinite GAE"]
    bounds = [condition.assumption for condition in both_ends.conditions]
    below_one = InUnitInterval(lam, strict=True)
    divides, _ = reciprocal(unit_range(below_one)[1])

    def in_the_limit(fact: Fact) -> Fact:
        return limit(fact, n, *bounds)  # type: ignore[arg-type]

    head = Sum(i, n, lam ** (ell + i))
    finite = by_induction(
        "The first n terms of a geometric series",
        equal((1 - lam) * head, lam**ell - lam ** (ell + n)),
        on=n,
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [(..., "one more term", hypothesis)],
    )
    powers, ratio = Series(i, lam ** (ell + i)), lam**ell / (1 - lam)
    geometric = derive(
        "Geometric series",
        equal(powers, ratio),
        (..., "a geometric series, for λ < 1", limit(finite.fact, n, below_one), divides),
        given=[each for each in both_ends.conditions if each.assumption == below_one],
    )
    each_summed = in_series(ring(equal(_by_error(powers), _by_error(ratio)), geometric.fact), ell)
    factor = Variable("c")
    factored = in_the_limit(
        ring(equal(Sum(ell, n, weighted_error * factor), factor * Sum(ell, n, weighted_error)))
    ).at({factor: 1 / (1 - lam)})
    closed = derive(
        "Closed form",
        equal(estimate(t), errors),
        (mixture, "the definition"),
        (
            (1 - lam) * Series(k, lam ** (k - 1) * Sum(ell, k, _by_error(1)), start=1),
            "each advantage is a sum of δs",
        ),
        (
            (1 - lam) * Series(ell, _by_error(powers)),
            "regroup by δ",
            *(both_ends, each_summed, factored, divides),
        ),
        ((1 - lam) * Series(ell, _by_error(ratio)), "sum each geometric series", each_summed),
        (..., "1 − λ cancels", factored, divides),
        given=both_ends.conditions,
    )

    later = errors.at({t: t + 1})
    shifted = delta(t) + gamma * lam * Sum(ell, n, weighted_error.at({t: t + 1}))
    split = ring(
        equal(Sum(ell, n + 1, weighted_error), shifted), first_term(ell, n, weighted_error)
    )
    recursion = derive(
        "Recursion",
        equal(estimate(t), run(gae_step, delta(t), estimate(t + 1), gamma, lam, False, False)),
        (errors, "the closed form", both_ends),
        (delta(t) + gamma * lam * later, "take γλ out of the rest", in_the_limit(split)),
        (..., "the closed form, one step later", both_ends.at({t: t + 1})),
        given=both_ends.conditions,
    )
    return [lemma(finite), lemma(geometric), closed, recursion]
