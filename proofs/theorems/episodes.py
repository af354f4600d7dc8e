"""Rollouts that hold several episodes, with one γ and λ or with a pair for each row."""

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any

import tdref
from proofs.core.terms import Function, Term, Value, define, equal
from proofs.derive import Derivation, by_induction, derive, restated, suppose
from proofs.rows import array, row_of, scanned
from proofs.running import run
from proofs.theorem import Code, Counterexample, Part, slip, theorem
from proofs.theorems.backward import OfRow, backward, compounded, unrolled
from proofs.theorems.notation import (
    N,
    V,
    gamma,
    goes_on,
    lam,
    m,
    next_V,
    r,
    t,
    terminated,
    truncated,
    unbroken,
)
from tdref.maths.advantages import GAE, gae_row
from tdref.maths.returns import (
    LAMBDA_RETURNS,
    N_STEP_ADVANTAGES,
    RETURNS,
    TD_ERRORS,
    advantage_row,
    lambda_return_row,
    return_row,
    td_error_row,
)
from tdref.maths.steps import error, gae_step, lambda_return_step, return_step, td_error, td_target

ENDS = {terminated: {2: 1}, truncated: {4: 1}}
one_critic = suppose(
    "inside an episode, a row's next value is the next row's value",
    equal(goes_on(t) * next_V(t), goes_on(t) * V(t + 1)),
    for_all=(t,),
    example=ENDS | {V: lambda t: t**2, next_V: lambda t: 7 if t in (2, 4) else (t + 1) ** 2},
)


class Recursions:
    """The estimators' recursions, where `gamma(t)` and `lam(t)` weigh what follows row t."""

    def __init__(self, gamma: OfRow, lam: OfRow) -> None:
        self.gamma, self.lam = gamma, lam
        self.rates: dict[str, Any] = {"gamma": gamma(t), "lam": lam(t)}
        self.target = define("y_#1", (t,), run(td_target, r(t), next_V(t), gamma(t), terminated(t)))
        self.delta = define("δ_#1", (t,), row_of(TD_ERRORS, **self.rates)[0])

    @cached_property
    def gae(self) -> Function:
        return scanned(r"\hat A_{#1:#1+#2}", GAE, **self.rates)

    @cached_property
    def returns(self) -> Function:
        return scanned("G_{#1:#1+#2}", RETURNS, **self.rates)

    @cached_property
    def lambda_returns(self) -> Function:
        return scanned("G^λ_{#1:#1+#2}", LAMBDA_RETURNS, **self.rates)

    def n_step_advantage(self) -> Derivation:
        advantages = scanned(
            "A_{#1:#1+#2}", N_STEP_ADVANTAGES, carried=lambda A, row: [A + V(row)], **self.rates
        )
        same = by_induction(
            "n-step advantage",
            equal(advantages(t, N), self.returns(t, N) - V(t)),
            on=N,
            for_all=(t,),
            base=[(..., "both take the TD target")],
            step=lambda hypothesis: [(..., "induction hypothesis", hypothesis.at({t: t + 1}))],
        )
        return restated(same.title, same, "its row carries the return")

    def trace_decay(self, row: Value) -> Term:
        return self.gamma(row) * self.lam(row)

    def closed_forms(self) -> list[Derivation]:
        discounted = self.gamma(t) * (1 - terminated(t)) * next_V(t)
        target, delta = self.target, self.delta
        either = ..., "whether or not the task ended"
        return [
            derive("TD target", equal(target(t), r(t) + discounted), either),
            derive("TD error", equal(delta(t), r(t) + discounted - V(t)), either),
            *within_episodes("GAE", self.gae, self.trace_decay, gain=delta),
            *within_episodes(
                "Return",
                self.returns,
                self.gamma,
                gain=lambda row: target(row) - self.gamma(row) * goes_on(row) * next_V(row),
                last_gain=target,
            ),
            *within_episodes(
                "λ-return",
                self.lambda_returns,
                self.trace_decay,
                gain=lambda row: target(row) - self.trace_decay(row) * goes_on(row) * next_V(row),
                last_gain=target,
            ),
            self.n_step_advantage(),
        ]

    def lambda_return_from_gae(self) -> Derivation:
        decay = self.trace_decay(t) * goes_on(t)
        target, later = self.target(t), self.gae(t + 1, N)
        return by_induction(
            "λ-return from GAE",
            equal(self.lambda_returns(t, N), self.gae(t, N) + V(t)),
            on=N,
            for_all=(t,),
            base=[
                (target, "the last row counts as truncated"),
                (self.delta(t) + V(t), "definition of δ"),
                (..., "the last row of GAE"),
            ],
            step=lambda hypothesis: [
                (target + decay * (self.lambda_returns(t + 1, N) - next_V(t)), "the recursion"),
                (
                    target + decay * (later + V(t + 1) - next_V(t)),
                    "induction hypothesis",
                    hypothesis.at({t: t + 1}),
                ),
                (target + decay * later, "one critic", one_critic),
                (self.delta(t) + decay * later + V(t), "definition of δ"),
                (..., "the recursion of GAE"),
            ],
            given=[one_critic],
        )


def within_episodes(
    name: str, value: Callable[[Value, Value], Term], rate: OfRow, **rest: Any
) -> list[Derivation]:
    """Unroll a recursion that decays by `rate` while the episode goes on, and stops at its end."""

    def weight(rows: Value) -> Term:
        if t in rate(t).free:
            return unbroken(t, rows) * compounded(rate, rows)
        return compounded(rate, rows) * unbroken(t, rows)

    def decay(row: Value) -> Term:
        return rate(row) * goes_on(row)

    return unrolled(name, value, decay=decay, weight=weight, **rest)


constant = Recursions(lambda row: gamma, lambda row: lam)
gammas, lams = array("gamma"), array("lam")
per_step = Recursions(gammas, lams)


def _isolated(name: str, value: Function, partly: Derivation) -> Derivation:
    ends_there = suppose(
        "row t + m ends an episode", equal(goes_on(t + m), 0), example=ENDS | {t: 1, m: 1}
    )
    return derive(
        f"{name} reads nothing after an end",
        equal(value(t, m + 1 + N), value(t, m + 1)),
        (partly.claim.right.at({N: N + 1}), "unroll m rows", partly.at({N: N + 1})),
        (partly.claim.right.at({N: 1}), "an end acts like the last row", ends_there),
        (..., "roll the m rows up again", partly.at({N: 1})),
        given=[ends_there],
    )


ESTIMATORS: list[Code] = [
    tdref.gae,
    tdref.gae_from_td_errors,
    tdref.td_errors,
    tdref.discounted_returns,
    tdref.n_step_returns,
    tdref.n_step_advantages,
    tdref.lambda_returns,
]


@theorem(
    "A8",
    "Sums stop at the end of an episode",
    about=ESTIMATORS,
    steps=[
        td_error_row,
        gae_row,
        return_row,
        lambda_return_row,
        advantage_row,
        gae_step,
        return_step,
        lambda_return_step,
        td_error,
        td_target,
        error,
    ],
    ties=["test_estimator", "test_an_end_hides_what_follows", "test_td_target"],
)
def episode_ends() -> list[Part]:
    """A termination removes the bootstrap, and either kind of end stops the sum: κ is 1 while the
    episode goes on, and 0 at its end. The rows after an end can be cut away with no effect on the
    rows before it."""
    forms = constant.closed_forms()
    lemmas = [form for form in forms if form.is_lemma]
    values = constant.gae, constant.returns, constant.lambda_returns
    names = "GAE", "The return", "The λ-return"
    return [*forms, *map(_isolated, names, values, lemmas)]


@theorem(
    "A9",
    "With one critic, the λ-return is GAE plus the value",
    about=[tdref.lambda_returns, tdref.gae],
    steps=[lambda_return_step, gae_step],
    ties=["test_lambda_return_is_gae_plus_value"],
)
def lambda_return() -> list[Part]:
    """So one backward pass gives both the actor's advantages and the critic's targets, whatever
    the episode ends. It needs one critic: with a target network the two differ."""
    return [constant.lambda_return_from_gae()]


@slip("S5", "The loop without flags also serves several episodes", corrected_by=episode_ends)
def loop_without_flags() -> list[Part]:
    """The usual backward loop takes no flags, and is right for one episode. Over two episodes with
    δ = [0, 0] and [0, 8], at γλ = ½, it gives [1, 2, 4, 8], where the truth is [0, 0, 4, 8]."""
    given = {gamma: 1, lam: Fraction(1, 2), r: [0, 0, 0, 8], V: [], next_V: []}
    given |= {terminated: [0, 1, 0, 1], truncated: []}
    flagless = backward(
        r"\hat A^{\mathrm{loop}}_{#1:#1+#2}",
        lambda later, cut: run(gae_step, constant.delta(t), later, gamma, lam, False, cut),
        cut=False,
    )
    claim = equal(flagless(t, N), constant.gae(t, N))
    return [Counterexample(f"Row {row}", claim, given | {t: row, N: 4 - row}) for row in (0, 1)]
