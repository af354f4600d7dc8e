"""How the rounding errors of single steps add up in GAE."""

from fractions import Fraction

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import Function, Term, Value, Variable, at_most, equal, previous
from proofs.derive import (
    Condition,
    Derivation,
    Move,
    by_induction,
    derive,
    lemma,
    restated,
    suppose,
)
from proofs.extremes import absolute
from proofs.order import below, reciprocal, times
from proofs.rows import row_of
from proofs.running import run
from proofs.sizes import bound_sign, gated, scaled, triangle
from proofs.theorem import Part, theorem
from proofs.theorems.episodes import Recursions, constant, gammas, lams, per_step
from proofs.theorems.horizon import horizon, one_more_step, weights
from proofs.theorems.notation import HALF, N, gamma, goes_on, k, lam, n, t
from proofs.theorems.rates import RATES, decay, decay_sign
from tdref.horizon import effective_horizon, geometric_sum
from tdref.maths.advantages import GAE, gae_row

rounding_error, largest_rounding = Function(r"\xi_#1"), Variable("η")
_small = suppose(
    "each step rounds by at most η",
    at_most(absolute(rounding_error(t)), largest_rounding),
    for_all=(t,),
    example={
        rounding_error: lambda t: Fraction(1, 8) - Fraction(1, 4) * (t % 2),
        largest_rounding: Fraction(1, 8),
    },
)


def _rounding_bound(
    recursions: Recursions, sign: Fact, *at_most_decay: Fact, given: list[Condition]
) -> Derivation:
    """`sign` shows that step t's decay is at least 0, and `at_most_decay` that it is at most γλ."""

    def row(later: Value) -> Term:
        return row_of(GAE, later, **recursions.rates)[0] + rounding_error(t)

    rounded = Function(r"\hat A^{\mathrm{float}}_{#1:#1+#2}", (t, N), row(0), row(previous(t + 1)))

    def error(step: Value, rows: Value) -> Term:
        return rounded(step, rows) - recursions.gae(step, rows)

    own_decay = recursions.trace_decay(t)
    carried, so_far = own_decay * (goes_on(t) * error(t + 1, N)), largest_rounding * horizon(N)

    def step(hypothesis: Fact) -> list[Move]:
        later = hypothesis.at({t: t + 1})
        slower = [times(fact, bound_sign(later)) for fact in at_most_decay]
        return [
            (
                absolute(rounding_error(t) + carried),
                "this step's error, and the next step's, decayed",
            ),
            (
                absolute(rounding_error(t)) + absolute(carried),
                "triangle inequality",
                triangle(rounding_error(t), carried),
            ),
            (largest_rounding + absolute(carried), "this step rounds by at most η", _small),
            (
                largest_rounding + decay * so_far,
                "induction hypothesis; an episode's end only removes the second term",
                scaled(sign, gated(goes_on(t), later)),
                *slower,
            ),
            (..., "one more step of h", one_more_step().at({n: N})),
        ]

    return by_induction(
        "Rounding",
        at_most(absolute(error(t, N)), so_far),
        on=N,
        for_all=(t,),
        base=[
            (absolute(rounding_error(t)), "the last step has only its own error"),
            (largest_rounding, "it rounds by at most η", _small),
            (..., "h₁ is 1"),
        ],
        step=step,
        given=[_small, *given],
    )


def _tolerance() -> list[Derivation]:
    """The function that the oracle's tolerance calls is hₙ."""
    fades = suppose("γλ is below 1", below(0, 1 - decay), example={gamma: HALF, lam: HALF})
    stays = suppose("γλ is 1", equal(decay, 1), example={gamma: 1, lam: 1})
    divides, _ = reciprocal(fades.at({}))
    closed = derive(
        "The horizon, where γλ is below 1",
        equal(horizon(n), run(geometric_sum, decay, n, False)),
        ((1 - decay) * horizon(n) / (1 - decay), "γλ is below 1", divides),
        (
            ...,
            "the first n weights (A14)",
            weights["The first n weights from step k on"].at({k: 0}),
        ),
        given=[fades],
    )
    counted = by_induction(
        "The horizon, where γλ is 1",
        equal(horizon(n), run(geometric_sum, decay, n, True)),
        on=n,
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [
            (1 + decay * horizon(n), "one more step", one_more_step()),
            (1 + horizon(n), "γλ is 1", stays),
            (..., "induction hypothesis", hypothesis),
        ],
        given=[stays],
    )
    return [closed, counted]


@theorem(
    "A16",
    "If each step rounds by at most η, GAE errs by at most η·Σ(γλ)ˡ, for any pattern of ends",
    about=[tdref.gae, effective_horizon],
    steps=[gae_row, geometric_sum],
    ties=["test_rounding"],
)
def rounding() -> list[Part]:
    """Step t adds an error ξₜ to what GAE's row gives, and hands the sum on to the step before it.
    How large η is for a given type of float is not proved."""
    return [
        lemma(one_more_step()),
        _rounding_bound(constant, decay_sign(), given=RATES),
        *_tolerance(),
    ]


@theorem(
    "A17",
    "With a γ and a λ for each step, the bound on rounding holds at any decay that none exceeds",
    about=[tdref.gae],
    ties=["test_rounding_with_per_step_rates"],
)
def rounding_per_step() -> list[Part]:
    """Here γλ, without an index, is a number that no step's decay exceeds."""
    example = {gammas: lambda t: HALF, lams: lambda t: 1 - HALF * (t % 2), gamma: HALF, lam: 1}
    sign, limit = (
        suppose(words, claim, for_all=(t,), example=example)
        for words, claim in [
            ("no step's decay is negative", at_most(0, per_step.trace_decay(t))),
            ("no step's decay is above γλ", at_most(per_step.trace_decay(t), decay)),
        ]
    )
    bound = _rounding_bound(per_step, sign.at({}), limit.at({}), given=[sign, limit])
    return [restated(bound.title, bound, "the induction of A16")]
