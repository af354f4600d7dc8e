"""The return with other ways to value the next state: twin critics, entropy, and Peng's Q(λ)."""

import tdref
from proofs.core.terms import Max, Min, Term, Variable, at_most, define, equal
from proofs.derive import by_induction, derive, restated, suppose
from proofs.extremes import entry_of
from proofs.order import flag_sign, in_range, times
from proofs.rows import array, row_of, scalar, scanned
from proofs.running import run
from proofs.theorem import Part, theorem
from proofs.theorems.episodes import within_episodes
from proofs.theorems.notation import (
    HALF,
    N,
    a,
    actions,
    gamma,
    goes_on,
    i,
    j,
    lam,
    r,
    t,
    terminated,
    unread,
)
from tdref.maths.critics import SAC, TD3, soft_value
from tdref.maths.targets import Q_LAMBDA, Q_LEARNING

critic, log_prob, temperature = (
    array("next_critics"),
    array("next_log_probs"),
    scalar("temperature"),
)
critics = Variable("K", least=0)
least = Min(i, critics, critic(t, i))
soft = run(soft_value, least, log_prob(t), temperature)


def one_step(value: Term) -> Term:
    return r(t) + gamma * (1 - terminated(t)) * value


@theorem(
    "E1",
    "TD3's target is at most each critic's own, and SAC's adds entropy inside the bootstrap",
    about=[tdref.td3_targets, tdref.sac_targets],
    steps=[soft_value],
    ties=["test_critics"],
)
def twin_critics() -> list[Part]:
    """Both are the n-step return (A8), here for one step. The next state is worth the least of the
    K critics, minus the temperature times the log-probability of the next action."""
    td3, sac = (
        define(
            rf"y^{{\mathrm{{{name}}}}}_#1",
            (t,),
            row_of(code, unread, next_values=value, truncated=True)[0],
        )
        for name, code, value in [("TD3", TD3, least), ("SAC", SAC, soft)]
    )
    example = {critics: 2, j: 1, gamma: HALF}
    is_critic = suppose("j is one of the critics", in_range(j, critics), example=example)
    discounts = suppose("γ is not negative", at_most(0, gamma), example=example)
    is_terminal = suppose(
        "the task ended", equal(terminated(t), 1), example={terminated: lambda t: 1}
    )
    lower = times(discounts.at({}), flag_sign(1 - terminated(t)), entry_of(least, is_critic.at({})))
    return [
        derive("TD3", equal(td3(t), one_step(least)), (..., "whether or not the task ended")),
        derive(
            "SAC",
            equal(sac(t), one_step(least - temperature * log_prob(t))),
            (..., "whether or not the task ended"),
        ),
        derive(
            "At temperature 0", equal(sac(t).at({temperature: 0}), td3(t)), (..., "the bonus is 0")
        ),
        derive(
            "A terminal row",
            equal(sac(t), r(t)),
            (..., "the bonus goes with the bootstrap", is_terminal),
            given=[is_terminal],
        ),
        derive(
            "No critic's own target is lower",
            at_most(td3(t), one_step(critic(t, j))),
            (one_step(least), "TD3"),
            (..., "a minimum is at most each entry", lower),
            given=[is_critic, discounts],
        ),
    ]


next_q = array("next_q")


@theorem(
    "E2",
    "Peng's Q(λ) is a λ-return, and at λ = 0 Q-learning",
    about=[tdref.q_lambda_returns],
    ties=["test_q_lambda"],
)
def peng() -> list[Part]:
    """The next state is worth its greatest action value. Unlike Watkins's Q(λ) (C8), an exploring
    action cuts nothing."""
    greatest = Max(a, actions, next_q(t, a))
    returns = scanned("G^λ_{#1:#1+#2}", Q_LAMBDA, next_values=greatest)
    target = define(
        r"y^{\max}_#1", (t,), row_of(Q_LEARNING, unread, next_values=greatest, truncated=True)[0]
    )
    *_, closed = within_episodes(
        "Q(λ)",
        returns,
        lambda row: gamma * lam,
        gain=lambda row: target(row) - gamma * lam * goes_on(row) * greatest.at({t: row}),
        last_gain=target,
    )
    alone = [(..., "the next row's return has no weight")]
    at_zero = by_induction(
        "λ = 0",
        equal(returns(t, N).at({lam: 0}), target(t)),
        on=N,
        base=alone,
        step=lambda _: alone,
    )
    return [
        restated(closed.title, closed, "as in A8"),
        restated(at_zero.title, at_zero, alone[0][1]),
    ]
