"""Where SAC's target comes from: a return that also pays for the policy's entropy."""

import tdref
from proofs.core.terms import Function, Sum, Term, define, equal
from proofs.derive import derive, suppose
from proofs.running import run
from proofs.sums import first_term
from proofs.theorem import Part, theorem
from proofs.theorems.bootstraps import log_prob, temperature
from proofs.theorems.notation import HALF, a, actions, ell, gamma, n, r, t
from tdref.maths.critics import soft_value
from tdref.maths.steps import td_target

# The bonus of step t is for the action chosen after it, so it comes one step later.
_soft_reward = r(t + ell) - gamma * temperature * log_prob(t + ell)
soft_return = define(
    r"U^{\mathrm{soft}}_{#1:#1+#2}", (t, n), Sum(ell, n, gamma**ell * _soft_reward)
)

chance, log_chance, worth = Function("π'(#1)"), Function(r"\log π'(#1)"), Function("C'(#1)")
entropy = define(r"\mathcal H", (), -Sum(a, actions, chance(a) * log_chance(a)))


def _target(next_value: Term, next_log_prob: Term) -> Term:
    soft = run(soft_value, next_value, next_log_prob, temperature)
    return run(td_target, r(t), soft, gamma, False)


@theorem(
    "B15",
    "SAC's target is one step of the soft return, and its mean bonus is the policy's entropy",
    about=[tdref.sac_targets],
    steps=[soft_value],
    ties=["test_soft_return", "test_mean_bonus"],
)
def soft_target() -> list[Part]:
    """Both are for a step that does not terminate. The mean is taken over finitely many actions.
    Nothing about the logarithm is used."""
    first, rest = _soft_reward.at({ell: 0}), _soft_reward.at({ell: ell + 1})
    recursion = derive(
        "The soft return",
        equal(soft_return(t, n + 1), _target(soft_return(t + 1, n), log_prob(t))),
        (
            first + Sum(ell, n, gamma ** (ell + 1) * rest),
            "split off the first step",
            first_term(ell, n, gamma**ell * _soft_reward),
        ),
        (first + gamma * soft_return(t + 1, n), "the rest is the next soft return, discounted"),
        (..., "the bonus and the next return are discounted alike"),
    )
    whole = suppose(
        "the next action's chances sum to 1",
        equal(Sum(a, actions, chance(a)), 1),
        example={actions: 2, chance: [HALF, HALF]},
    )
    mean_worth = Sum(a, actions, chance(a) * worth(a))
    mean_bonus = Sum(a, actions, chance(a) * log_chance(a))
    mean = derive(
        "The mean target",
        equal(
            Sum(a, actions, chance(a) * _target(worth(a), log_chance(a))),
            r(t) + gamma * (temperature * entropy() + mean_worth),
        ),
        (r(t) + gamma * mean_worth - gamma * temperature * mean_bonus, "a mean is linear", whole),
        (..., "definition of the entropy"),
        given=[whole],
    )
    return [recursion, mean]
