"""V-trace and Retrace, and all the estimators with a γ and a λ for each row."""

from functools import cached_property

import tdref
from proofs.core.rules import Fact, inside
from proofs.core.terms import Function, Term, Value, Variable, define, equal, operation
from proofs.derive import Derivation, by_induction, derive, lemma, restated, suppose
from proofs.rows import array, row_of, scalar, scanned
from proofs.theorem import Example, Part, theorem
from proofs.theorems.episodes import (
    ESTIMATORS,
    Recursions,
    constant,
    one_critic,
    per_step,
    within_episodes,
)
from proofs.theorems.notation import (
    N,
    V,
    gamma,
    goes_on,
    lam,
    next_V,
    r,
    t,
    terminated,
    truncated,
    unread,
)
from proofs.theorems.tokens import token_derivations
from tdref.maths import steps
from tdref.maths.off_policy import RETRACE, VTRACE, retrace_row, vtrace_row

ratio, action_value = array("ratios"), array("action_values")
rho_max, c_max, pg_rho_max = map(scalar, ("rho_max", "c_max", "pg_rho_max"))
rho = define("ρ_#1", (t,), operation("min", ratio(t), rho_max))
pg_rho = define("ρ^p_#1", (t,), operation("min", ratio(t), pg_rho_max))
clipped = define(r"\tilde c_#1", (t,), operation("min", ratio(t), c_max))
capped = define(r"\hat c_#1", (t,), operation("min", ratio(t), 1))

_ON_POLICY = {ratio: lambda t: 1, rho_max: 1, c_max: 2}
on_policy = suppose("the data is on-policy", equal(ratio(t), 1), for_all=(t,), example=_ON_POLICY)


def _at_ratio_one(clip: Value, row: Value) -> Fact:
    hole = Variable("ratio")
    return inside(operation("min", hole, clip), hole, on_policy.at({t: row}))


class Corrected:
    """The recursions of V-trace and Retrace."""

    def __init__(self, rates: Recursions) -> None:
        self.rates = rates

    @cached_property
    def vtrace(self) -> Function:
        return scanned(r"G^{\mathrm{VT}}_{#1:#1+#2}", VTRACE, **self.rates.rates)

    @cached_property
    def retrace(self) -> Function:
        return scanned(
            r"G^{\mathrm{Ret}}_{#1:#1+#2}",
            RETRACE,
            carried=lambda target, row: [capped(row), target - action_value(row)],
            **self.rates.rates,
        )

    def carry(self, row: Value) -> Term:
        return self.rates.trace_decay(row) * clipped(row)

    def correction(self, row: Value) -> Term:
        return rho(row) * self.rates.delta(row)

    def published_vtrace(self) -> list[Derivation]:
        return within_episodes(
            "V-trace",
            lambda row, rows: self.vtrace(row, rows) - V(row),
            self.carry,
            gain=self.correction,
            given=[one_critic],
        )

    def vtrace_with_two_critics(self) -> Derivation:
        def own(row: Value) -> Term:
            return V(row) + self.correction(row)

        *_, closed = within_episodes(
            "",
            self.vtrace,
            self.carry,
            gain=lambda row: own(row) - self.carry(row) * goes_on(row) * next_V(row),
            last_gain=own,
        )
        return restated("V-trace with two critics", closed, "the same induction")

    def advantages(self) -> list[Derivation]:
        def step(later: Term, cut: Term | bool) -> Term:
            return row_of(VTRACE, later, truncated=cut, **self.rates.rates)[1]

        later = self.vtrace(t + 1, N)
        onward = self.rates.delta(t) + self.rates.gamma(t) * goes_on(t) * (later - next_V(t))
        return [
            derive(
                "The advantage",
                equal(step(later, truncated(t)), pg_rho(t) * onward),
                (..., "inside an episode, the next target replaces the next value"),
            ),
            derive(
                "The advantage at the last row",
                equal(step(unread, True), pg_rho(t) * self.rates.delta(t)),
                (..., "it counts as truncated"),
            ),
        ]

    def published_retrace(self) -> list[Derivation]:
        return within_episodes(
            "Retrace",
            lambda row, rows: self.retrace(row, rows) - action_value(row),
            lambda row: self.rates.trace_decay(row) * capped(row + 1),
            gain=lambda row: self.rates.target(row) - action_value(row),
        )


corrected = Corrected(constant)


@theorem(
    "C3",
    "V-trace sums TD errors weighed by clipped ratios, and unclipped on-policy is the λ-return",
    about=[tdref.vtrace],
    steps=[vtrace_row, steps.vtrace_step, steps.vtrace_advantage],
    ties=["test_estimator", "test_published_vtrace", "test_vtrace_on_policy"],
)
def vtrace() -> list[Part]:
    """The ratio is π/μ. Clipped to ρ, it scales a row's own error. Clipped again and multiplied by
    λ, it is the c of the published sum, which carries later errors back. The policy gradient's
    advantage has a clip of its own, which by default is that of ρ."""
    advantages = corrected.advantages()
    loose = [
        suppose(f"{name} is at least 1", equal(operation("min", 1, clip), 1), example=_ON_POLICY)
        for name, clip in [("rho_max", rho_max), ("c_max", c_max)]
    ]
    unclipped = [*loose, _at_ratio_one(rho_max, t), _at_ratio_one(c_max, t)]
    v, target = corrected.vtrace, constant.target(t)
    is_lambda_return = by_induction(
        "V-trace on-policy",
        equal(v(t, N), constant.lambda_returns(t, N)),
        on=N,
        for_all=(t,),
        base=[(V(t) + constant.delta(t), "ρ is 1", *unclipped), (..., "both are the TD target")],
        step=lambda hypothesis: [
            (target + gamma * lam * goes_on(t) * (v(t + 1, N) - next_V(t)), "no clip", *unclipped),
            (..., "induction hypothesis", hypothesis.at({t: t + 1})),
        ],
        given=[on_policy, *loose],
    )
    two_critics = corrected.vtrace_with_two_critics()
    carried = gamma * lam * clipped(t) * goes_on(t) * (v(t + 1, N) - next_V(t))
    one_step = derive(
        "One step",
        equal(v(t, N + 1), V(t) + corrected.correction(t) + carried),
        (..., "one step of the recursion, with each flag as 0 or 1"),
    )
    return [
        lemma(one_step),
        *corrected.published_vtrace(),
        two_critics,
        *advantages,
        is_lambda_return,
    ]


@theorem(
    "C4",
    "Retrace sums errors weighed by clipped ratios, and is not the λ-return even on-policy",
    about=[tdref.retrace],
    steps=[retrace_row, steps.retrace_step],
    ties=["test_estimator", "test_retrace_on_policy"],
)
def retrace() -> list[Part]:
    """Qₜ is the value of the action taken, and V′ the policy's mean in the next state. The product
    of ratios starts at the next row, since the first action is given. On-policy, Retrace subtracts
    the next action's value where the λ-return subtracts the mean."""
    G, decay = corrected.retrace, gamma * lam * goes_on(t)
    recursion = derive(
        "Retrace on-policy",
        equal(G(t, N + 1), constant.target(t) + decay * (G(t + 1, N) - action_value(t + 1))),
        (..., "the next ratio is 1", _at_ratio_one(1, t + 1)),
        given=[on_policy],
    )
    gap = derive(
        "The gap to the λ-return, over two rows",
        equal(G(t, 2) - constant.lambda_returns(t, 2), decay * (next_V(t) - action_value(t + 1))),
        (..., "the last row's targets are equal", recursion.at({N: 1})),
        given=[on_policy],
    )
    given = {gamma: 1, lam: 1, ratio: [1, 1], r: [], next_V: [1, 0], action_value: []}
    differs = Example(
        "The gap is not 0",
        equal(gap.claim.left.at({t: 0}), 1),
        given | {terminated: [], truncated: []},
    )
    return [*corrected.published_retrace(), recursion, gap, differs]


@theorem(
    "C1",
    "γ and λ may change from row to row",
    about=[*ESTIMATORS, tdref.token_gae, tdref.vtrace, tdref.retrace],
    steps=[steps.gae_step, steps.return_step, steps.lambda_return_step],
    ties=[
        "test_estimator_with_per_step_rates",
        "test_lambda_return_is_gae_plus_value",
        "test_published_vtrace",
        "test_td_target",
    ],
)
def per_step_rates() -> list[Part]:
    """Entry t of γ and of λ weighs what follows row t. Powers become products, and nothing else
    changes."""
    varying = Corrected(per_step)
    target, error, partly, gae, *others = per_step.closed_forms()
    others += [per_step.lambda_return_from_gae(), *varying.published_vtrace()]
    others += [varying.vtrace_with_two_critics(), *varying.advantages()]
    others += [*varying.published_retrace(), token_derivations(per_step)[-1]]
    alike = (restated(d.title, d, "as with one γ and λ") for d in others if not d.is_lemma)
    return [target, error, partly, gae, *alike]
