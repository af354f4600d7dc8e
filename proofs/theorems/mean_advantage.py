"""The mean of GAE over all that can happen in a finite MDP, and so its bias."""

from collections.abc import Callable

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import (
    Function,
    Sum,
    Term,
    Value,
    Variable,
    at_most,
    define,
    equal,
    previous,
    term,
)
from proofs.derive import Derivation, Move, by_induction, derive, lemma, suppose
from proofs.extremes import absolute
from proofs.order import compare, unit_range
from proofs.rows import row_of
from proofs.running import run
from proofs.sizes import both_signs, bound_sign, either_way, same_size, scaled, triangle
from proofs.sums import summed
from proofs.theorem import Part, theorem
from proofs.theorems.baselines import baseline as critic
from proofs.theorems.bellman import (
    POLICY,
    R,
    certain,
    ends,
    goes_to,
    mean_reward,
    move_sign,
    over_next_pairs,
    over_next_states,
    policy_sums_to_one,
    whole_policy,
)
from proofs.theorems.bias import largest_error, share, share_recursion
from proofs.theorems.notation import (
    HALF,
    N,
    a,
    actions,
    b,
    gamma,
    j,
    lam,
    n,
    next_a,
    next_s,
    policy,
    s,
    states,
)
from proofs.theorems.operators import BY_POLICY, onward, onward_at_most, policy_mean_at_most
from proofs.theorems.rates import LAM_RANGE, RATES, gamma_sign
from tdref.maths.advantages import GAE, gae_row
from tdref.maths.steps import gae_step

true_q = Function("Q^π(#1, #2)")
true_value = define("V^π(#1)", (s,), Sum(b, actions, policy(s, b) * true_q(s, b)))
advantage = define("A^π(#1, #2)", (s, a), true_q(s, a) - true_value(s))
error = define("ε(#1)", (s,), critic(s) - true_value(s))

_solved = BY_POLICY.solved_by(true_q, "the table of true values")
_TASK = [certain, policy_sums_to_one, _solved]
_small = suppose(
    "the critic errs by at most ε̄",
    at_most(absolute(error(s)), largest_error),
    for_all=(s,),
    example={critic: lambda s: 3 * (s % 2), largest_error: 2},
)


def _mean_of_gae(shown: str, values: Function) -> Function:
    """M(s, a, N): GAE's row, averaged over the next state and action, with its carry's mean."""

    def row(later: Value, is_last: bool) -> Term:
        step: dict[str, Value] = {
            "rewards": R(s, a, next_s),
            "terminated": ends(s, a, next_s),
            "truncated": is_last,
        }
        return row_of(GAE, later, values=values(s), next_values=values(next_s), **step)[0]

    later = row(previous(next_s, next_a), is_last=False)
    return Function(
        shown, (s, a, N), over_next_states(row(0, is_last=True)), over_next_pairs(later)
    )


mean = _mean_of_gae("M_#3(#1, #2)", critic)
true_mean = _mean_of_gae("M^π_#3(#1, #2)", true_value)
bias = define("D_#3(#1, #2)", (s, a, N), mean(s, a, N) - advantage(s, a) + error(s))


def _by_policy(value: Term) -> Term:
    return Sum(next_a, actions, policy(next_s, next_a) * value)


def _next_policy_is_whole(value: Term) -> Fact:
    """Under `onward`, the policy's mean of a value that does not depend on the next action."""
    one = policy_sums_to_one.at({s: next_s})
    return summed(one, next_s, states, times=goes_to(s, a, next_s) * value)


def _mean_error(values: Function) -> Term:
    return mean_reward(s, a) + gamma * onward(values(next_s)) - values(s)


def _spread_out(values: Function) -> list[Fact]:
    """What makes the mean of the TD error over the next pair equal to `_mean_error`."""
    target = R(s, a, next_s) + gamma * (1 - ends(s, a, next_s)) * values(next_s)
    return [whole_policy(target - values(s)), certain.at({})]


def _mean_of_a_step() -> Derivation:
    """Why the definition of M may put the carry's mean in place of the carry."""
    chance, later, delta = Function(r"\Pr(#1)"), Function(r"\hat A(#1)"), Variable("δ")
    whole = suppose(
        "the chances of the n futures sum to 1",
        equal(Sum(j, n, chance(j)), 1),
        example={n: 2, chance: [HALF, HALF]},
    )

    def step(carry: Term) -> Term:
        return run(gae_step, delta, carry, gamma, lam, False, False)

    return derive(
        "The mean of a step",
        equal(Sum(j, n, chance(j) * step(later(j))), step(Sum(j, n, chance(j) * later(j)))),
        (..., "the step is linear in its carry", whole),
        given=[whole],
    )


def _unbiased() -> Derivation:
    def with_later(value: Term) -> Term:
        return advantage(s, a) + gamma * lam * onward(_by_policy(value))

    def step(hypothesis: Fact) -> list[Move]:
        there = hypothesis.at({s: next_s, a: next_a})
        later = true_mean(next_s, next_a, N)
        by_policy = summed(there, next_a, actions, times=policy(next_s, next_a))
        return [
            (
                _mean_error(true_value) + gamma * lam * onward(_by_policy(later)),
                "the mean TD error, and the later steps' mean",
                *_spread_out(true_value),
            ),
            (with_later(later), "the Bellman equation", _solved),
            (
                with_later(advantage(next_s, next_a)),
                "induction hypothesis",
                summed(by_policy, next_s, states, times=goes_to(s, a, next_s)),
            ),
            (..., "the policy's mean advantage is 0", _next_policy_is_whole(true_value(next_s))),
        ]

    return by_induction(
        "With a true critic",
        equal(true_mean(s, a, N), advantage(s, a)),
        on=N,
        for_all=(s, a),
        base=[
            (_mean_error(true_value), "one step of data gives the TD error", certain),
            (..., "the Bellman equation", _solved),
        ],
        step=step,
        given=_TASK,
    )


def _averaged(bound: Fact, average: Callable[[Fact], Fact]) -> Fact:
    """|mean v| ≤ c from |v| ≤ c, where `average` turns v ≤ c into mean v ≤ c."""
    return either_way(*map(average, both_signs(bound)))


def _over_next_states(bound: Fact) -> Fact:
    sign = bound_sign(bound)
    return _averaged(bound, lambda fact: onward_at_most(sign, lambda _: fact))


def _bias_bound() -> list[Derivation]:
    own, later = (1 - lam) * error(next_s), lam * _by_policy(bias(next_s, next_a, N))
    by_critic = critic(next_s) + lam * _by_policy(mean(next_s, next_a, N))
    one_step = derive(
        "One step of the bias",
        equal(bias(s, a, N + 1), gamma * onward(own + later)),
        (
            mean_reward(s, a) + gamma * onward(by_critic) - true_q(s, a),
            "the mean of GAE's step",
            *_spread_out(critic),
        ),
        (gamma * onward(by_critic - true_value(next_s)), "the Bellman equation", _solved),
        (..., "definitions of D and ε", _next_policy_is_whole(critic(next_s))),
        given=_TASK,
    )
    small = _small.at({s: next_s})
    limit = (1 - lam) * largest_error + lam * share(N) * largest_error

    def step(hypothesis: Fact) -> list[Move]:
        there = hypothesis.at({s: next_s, a: next_a})
        by_policy = _averaged(there, lambda fact: policy_mean_at_most(lambda _: fact))
        lam_sign, lam_limit = unit_range(LAM_RANGE)
        rest_sign = compare(at_most(0, 1 - lam), lam_limit)
        parts = scaled(rest_sign, small), scaled(lam_sign, by_policy)
        each = compare(at_most(absolute(own + later), limit), triangle(own, later), *parts)
        recursion = same_size(bias(s, a, N + 1), one_step.claim.right, one_step.fact)
        return [
            (absolute(one_step.claim.right), "one step of the bias", recursion),
            (
                gamma * limit,
                "a mean is within the bounds of the critic's error and the induction hypothesis",
                scaled(gamma_sign(), _over_next_states(each)),
            ),
            (..., "one more step of the bound (A12)", share_recursion()),
        ]

    last = gamma * onward(error(next_s))
    first_step = same_size(bias(s, a, term(1)), last, certain.at({}), _solved.at({}))
    result = by_induction(
        "The bias",
        at_most(absolute(mean(s, a, N) - advantage(s, a) + error(s)), share(N) * largest_error),
        on=N,
        for_all=(s, a),
        base=[
            (absolute(last), "the mean TD error, and the Bellman equation", first_step),
            (..., "the critic's error", scaled(gamma_sign(), _over_next_states(small))),
        ],
        step=step,
        given=[*RATES, move_sign, certain, *POLICY, _solved, _small],
    )
    return [lemma(one_step), result]


@theorem(
    "A13",
    "With a true critic GAE is unbiased; with any other, A12 bounds its bias, up to a baseline",
    about=[tdref.gae],
    steps=[gae_row],
    ties=["test_mean_of_gae"],
)
def mean_of_gae() -> list[Part]:
    """M is the mean of GAE over N steps of data that begin with action a in state s, and then
    follow the policy. It is defined one step at a time, which the first lemma justifies. The true
    values are a table that solves the policy's Bellman equation. For γ below 1 there is exactly one
    (B11)."""
    return [lemma(_mean_of_a_step()), _unbiased(), *_bias_bound()]
