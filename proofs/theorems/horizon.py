"""How far GAE and traces reach: the weights (γλ)ˡ, and an endless horizon."""

import tdref
from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import Fact, limit, ring
from proofs.core.terms import Series, Sum, at_most, define, equal
from proofs.derive import Condition, Derivation, by_induction, derive, lemma, restated
from proofs.order import below, compare, reciprocal, supposing, times, unit_range
from proofs.sums import first_term
from proofs.theorem import Part, theorem
from proofs.theorems import rates
from proofs.theorems.notation import V, delta, ell, gamma, k, n, r, t
from proofs.theorems.rates import decay
from proofs.theorems.returns import telescoping

horizon = define("h_#1", (n,), Sum(ell, n, decay**ell))


def one_more_step() -> Derivation:
    """The recursion of hₙ, which runs in the direction of GAE's own."""
    return derive(
        "One more step",
        equal(horizon(n + 1), 1 + decay * horizon(n)),
        (
            1 + Sum(ell, n, decay ** (ell + 1)),
            "split off the first weight",
            first_term(ell, n, decay**ell),
        ),
        (..., "take γλ out of the rest"),
    )


def _decay_below_one(below_one: InUnitInterval, other: InUnitInterval) -> Fact:
    """0 < 1 − γλ, where one of the two is below 1."""
    (sign, strictly), (_, at_most_one) = unit_range(below_one), unit_range(other)
    reaches_one = supposing(
        at_most(1 - decay, 0),
        lambda case: compare(at_most(1, below_one.variable), case, times(sign, at_most_one)),
    )
    return ring(below(0, 1 - decay), reaches_one, strictly)


def _weight_beyond(finite: Derivation, below_one: Condition, other: Condition) -> Derivation:
    strict, loose = below_one.assumption, other.assumption
    assert isinstance(strict, InUnitInterval) and isinstance(loose, InUnitInterval)
    divides, _ = reciprocal(_decay_below_one(strict, loose))
    tail = Series(ell, decay ** (k + ell))
    return derive(
        "The weight beyond k steps",
        equal(tail, decay**k / (1 - decay)),
        ((1 - decay) * tail / (1 - decay), "γλ is below 1", divides),
        (..., "let n grow in the first n weights", limit(finite.fact, n, strict, loose)),
        given=[below_one, other],
    )


@theorem(
    "A14",
    "The weights (γλ)ˡ sum to 1/(1 − γλ), and the share (γλ)ᵏ of that lies beyond k steps",
    about=[tdref.gae_from_td_errors, tdref.sarsa_lambda],
    ties=["test_weights_of_gae", "test_weights_of_a_trace"],
)
def weights() -> list[Part]:
    """GAE weighs the TD error l steps ahead by (γλ)ˡ (A7), and a trace hands an error l steps back
    with the same weight (B6). The sum of these weights is called the effective horizon. Either γ or
    λ must be below 1."""
    head = Sum(ell, n, decay ** (k + ell))
    finite = by_induction(
        "The first n weights from step k on",
        equal((1 - decay) * head, decay**k - decay ** (k + n)),
        on=n,
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [
            ((1 - decay) * head + (1 - decay) * decay ** (k + n), "split off the last term"),
            (
                decay**k - decay ** (k + n) + (1 - decay) * decay ** (k + n),
                "induction hypothesis",
                hypothesis,
            ),
            (..., "the middle powers cancel"),
        ],
    )
    beyond = _weight_beyond(finite, rates.lam_below_one, rates.is_discount)
    discounted = _weight_beyond(finite, rates.gamma_below_one, rates.is_decay)
    total = derive(
        "The effective horizon",
        equal(Series(ell, decay**ell), 1 / (1 - decay)),
        (..., "the weight beyond 0 steps", beyond.at({k: 0})),
        given=beyond.conditions,
    )
    share = derive(
        "The share beyond k steps",
        equal(beyond.claim.left, decay**k * total.claim.left),
        (beyond.claim.right, "the weight beyond k steps", beyond),
        (..., "the effective horizon", total),
        given=beyond.conditions,
    )
    same = restated("The weight beyond k steps, where γ is below 1", discounted, "the same limit")
    return [lemma(finite), beyond, total, share, same]


@theorem(
    "A15",
    "On an endless horizon with γ below 1, λ = 1 gives the return minus the value",
    about=[tdref.gae, tdref.discounted_returns],
    ties=["test_endless_return"],
)
def endless_return() -> list[Part]:
    """At λ = 1 the weights of the TD errors are powers of γ, and the errors telescope (A2). The one
    value that is left at the far end is discounted away."""
    errors, rewards = gamma**ell * delta(t + ell), gamma**ell * r(t + ell)
    finite = derive(
        "The first k errors",
        equal(Sum(ell, k, errors), Sum(ell, k, rewards) - V(t) + gamma**k * V(t + k)),
        (..., "telescoping (A2)", telescoping["Telescoping"]),
    )
    result = derive(
        "λ = 1, endless",
        equal(Series(ell, errors), Series(ell, rewards) - V(t)),
        (
            ...,
            "let k grow: γᵏ times a bounded value tends to 0",
            limit(finite.fact, k, rates.GAMMA_BELOW_ONE, Bounded(r), Bounded(V)),
        ),
        given=[
            rates.gamma_below_one,
            Condition("the rewards are bounded", Bounded(r), {r: [3, 1, 4, 1, 5]}),
            Condition("the values are bounded", Bounded(V), {V: [2, 7, 1, 8, 2]}),
        ],
    )
    return [lemma(finite), result]
