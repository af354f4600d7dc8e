"""Two changes that leave what an actor learns alone: shaped rewards, and a baseline."""

from typing import Any

import tdref
from proofs.core.terms import Function, Sum, Term, Value, define, equal, operation
from proofs.derive import Derivation, by_induction, derive, lemma, suppose
from proofs.order import in_range
from proofs.rows import scanned
from proofs.sums import picked
from proofs.theorem import Part, theorem
from proofs.theorems.bellman import SMALL_MDP, policy_sums_to_one
from proofs.theorems.episodes import constant
from proofs.theorems.notation import (
    N,
    Q,
    V,
    a,
    actions,
    b,
    gamma,
    goes_on,
    lam,
    next_V,
    policy,
    r,
    s,
    t,
    terminated,
)
from tdref.maths.advantages import GAE, gae_row
from tdref.maths.returns import RETURNS

potential, next_potential = Function("Φ_#1"), Function("Φ'_#1")


def _shaped(shown: str, here: Function, there: Function) -> Function:
    return define(shown, (t,), r(t) + gamma * (1 - terminated(t)) * there(t) - here(t))


@theorem(
    "A11",
    "Shaping by Φ leaves GAE unchanged if the critic falls by Φ; GAE is a return shaped by V",
    about=[tdref.gae, tdref.discounted_returns],
    steps=[gae_row],
    ties=["test_shaping"],
)
def shaping() -> list[Part]:
    """Shaping adds γΦ′ − Φ to each reward, where a terminal state's potential is 0. A critic of
    the shaped task is lower by Φ, and then every TD error is as it was. With V itself as the
    potential, the shaped reward is the TD error, and GAE is its return at the discount γλ, with no
    bootstrap."""
    shaped, by_critic = _shaped("r^Φ_#1", potential, next_potential), _shaped("r^V_#1", V, next_V)
    critic: dict[str, Any] = {
        "values": V(t) - potential(t),
        "next_values": next_V(t) - next_potential(t),
    }
    reshaped = scanned(r"\hat A^Φ_{#1:#1+#2}", GAE, rewards=shaped(t), **critic)
    summed = scanned(
        "G^V_{#1:#1+#2}", RETURNS, rewards=by_critic(t), next_values=0, gamma=gamma * lam
    )

    def is_gae(title: str, value: Function, reason: str) -> Derivation:
        return by_induction(
            title,
            equal(value(t, N), constant.gae(t, N)),
            on=N,
            for_all=(t,),
            base=[(constant.delta(t), reason), (..., "the last row of GAE")],
            step=lambda hypothesis: [
                (constant.delta(t) + gamma * lam * goes_on(t) * value(t + 1, N), reason),
                (..., "induction hypothesis", hypothesis.at({t: t + 1})),
            ],
        )

    return [
        is_gae("GAE with shaped rewards", reshaped, "the potentials cancel"),
        is_gae("The return of rewards shaped by V", summed, "the shaped reward is δ"),
    ]


baseline = Function("V(#1)")
score = define(r"\psi(#1, #2)", (a, b), operation("=", a, b) - policy(s, b))


def _gradient(weight: Value) -> Term:
    return Sum(a, actions, policy(s, a) * score(a, b) * weight)


@theorem(
    "B12",
    "A baseline that is fixed for each state leaves the softmax policy gradient unchanged",
    about=[tdref.td_errors, tdref.n_step_advantages],
    ties=["test_baseline"],
)
def unbiased_baseline() -> list[Part]:
    """The score function ψ is the derivative of log π(a | s) in the logit of action b. That form is
    taken as given, and a test compares it with autograd. Its mean is 0, so any fixed number that
    does not depend on the action may be subtracted from the action's value."""
    is_action = suppose("b is an action", in_range(b, actions), example=SMALL_MDP | {b: 1})
    given = [policy_sums_to_one, is_action]
    centred = derive(
        "The mean of ψ",
        equal(_gradient(1), 0),
        (
            policy(s, b) - policy(s, b) * Sum(a, actions, policy(s, a)),
            "only one term has a = b",
            picked(a, policy(s, a), is_action.at({})),
        ),
        (..., "the policy sums to 1", policy_sums_to_one),
        given=given,
    )
    result = derive(
        "The gradient with a baseline",
        equal(_gradient(Q(s, a) - baseline(s)), _gradient(Q(s, a))),
        (_gradient(Q(s, a)) - baseline(s) * _gradient(1), "the baseline leaves the sum"),
        (..., "the mean of ψ is 0", centred),
        given=given,
    )
    return [lemma(centred), result]
