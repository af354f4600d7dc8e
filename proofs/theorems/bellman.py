"""The Bellman equations of a finite MDP, with every expectation written as a sum."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tdref
from proofs.core.terms import (
    Function,
    Max,
    Sum,
    Term,
    Value,
    Variable,
    define,
    equal,
    previous,
    run,
)
from proofs.derive import Condition, Derivation, by_induction, derive, lemma, suppose
from proofs.sums import summed, swapped
from proofs.theorem import Part, theorem
from proofs.theorems.notation import (
    HALF,
    Q,
    a,
    actions,
    gamma,
    next_a,
    next_s,
    policy,
    s,
    states,
    x,
    z,
)
from tdref.maths.steps import td_target

Table: TypeAlias = Callable[[Value, Value], Term]

k, H = Variable("k", least=1), Variable("H", least=1)
p, R = Function(r"p(#3 \mid #1, #2)"), Function("R(#1, #2, #3)")
ends = Function(r"\mathrm{term}(#1, #2, #3)", values="flag")

mean_reward = define(
    r"\bar r(#1, #2)", (s, a), Sum(next_s, states, p(s, a, next_s) * R(s, a, next_s))
)
goes_to = define(r"\tilde p(#3 \mid #1, #2)", (s, a, z), p(s, a, z) * (1 - ends(s, a, z)))
policy_reward = define("r^π(#1)", (x,), Sum(a, actions, policy(x, a) * mean_reward(x, a)))
policy_move = define(r"P^π(#2 \mid #1)", (x, z), Sum(a, actions, policy(x, a) * goes_to(x, a, z)))

# Built forward in time: the chance of being in z after k steps, with the task not yet over.
occupancy = Function(
    r"d_#4(#3 \mid #1, #2)",
    (s, a, z, k),
    body=goes_to(s, a, z),
    step=Sum(x, states, previous(s, a, x) * policy_move(x, z)),
)
later_reward = define(
    r"\bar r_#3(#1, #2)", (s, a, k), Sum(x, states, occupancy(s, a, x, k) * policy_reward(x))
)
true_q = define(
    "Q^π_#3(#1, #2)",
    (s, a, H),
    mean_reward(s, a) + Sum(k, H, gamma**k * later_reward(s, a, k), start=1),
)
_value = Variable("q")
# The target of the step from s by a to s′, which bootstraps from q.
_target = define(
    r"y\big(#1\big)", (_value,), run(td_target, R(s, a, next_s), _value, gamma, ends(s, a, next_s))
)

SMALL_MDP = {states: 2, actions: 2, gamma: HALF, p: lambda *_: HALF, R: lambda s, a, z: a}
SMALL_MDP |= {policy: lambda s, a: int(a == 1), ends: lambda *_: 0, Q: lambda s, a: a + 1}
policy_sums_to_one = suppose(
    "the policy's probabilities sum to 1",
    equal(Sum(a, actions, policy(s, a)), 1),
    for_all=(s,),
    example=SMALL_MDP,
)


def over_next_states(value: Term) -> Term:
    return Sum(next_s, states, p(s, a, next_s) * value)


def over_next_pairs(value: Term) -> Term:
    return over_next_states(Sum(next_a, actions, policy(next_s, next_a) * value))


def _going_on(value: Term) -> Term:
    by_policy = Sum(next_a, actions, policy(next_s, next_a) * value)
    return Sum(next_s, states, goes_to(s, a, next_s) * by_policy)


def best(table: Table, state: Value) -> Term:
    return Max(next_a, actions, table(state, next_a))


def sarsa_target(table: Table) -> Term:
    return _target(table(next_s, next_a))


def greedy_target(table: Table) -> Term:
    return _target(best(table, next_s))


def at_horizon(state: Value, action: Value) -> Term:
    return true_q(state, action, H)


@theorem(
    "B1",
    "The Bellman equation",
    about=[tdref.sarsa_targets],
    steps=[td_target],
    ties=["test_mean_target_is_the_true_value"],
)
def bellman_equation() -> list[Part]:
    """Q is defined forward in time, as the discounted sum of the H expected rewards to come.
    Splitting off the first step instead of the last gives the backward equation. It holds at
    every finite horizon; passing to the limit needs γ < 1 or sure termination."""

    def averaged(weight: Term, first_step: Any) -> list[tuple[Any, ...]]:
        """From Σ_x d_{k+1}(x)·weight to the mean over the next pair of Σ_x d_k(x)·weight."""
        onward = occupancy(next_s, next_a, x, k)
        return [
            (Sum(x, states, occupancy(s, a, x, k + 1) * weight), "definition"),
            (
                Sum(x, states, weight * _going_on(onward)),
                "split off the first step",
                summed(first_step.at({z: x}), x, states, times=weight),
            ),
            (..., "swap the sums", swapped(x, states, _going_on, onward * weight)),
        ]

    first_step = by_induction(
        "The first step",
        equal(occupancy(s, a, z, k + 1), _going_on(occupancy(next_s, next_a, z, k))),
        on=k,
        for_all=(z,),
        base=[(..., "of two steps, the last is the one after the first")],
        step=lambda hypothesis: averaged(policy_move(x, z), hypothesis),
    )
    rewards = derive(
        "Later rewards",
        equal(later_reward(s, a, k + 1), _going_on(later_reward(next_s, next_a, k))),
        *averaged(policy_reward(x), first_step),
    )
    backward = mean_reward(s, a) + gamma * _going_on(true_q(next_s, next_a, H))
    newest = gamma ** (H + 1) * later_reward(s, a, H + 1)
    linear = by_induction(
        "The backward equation",
        equal(true_q(s, a, H + 1), backward),
        on=H,
        base=[(mean_reward(s, a) + gamma * later_reward(s, a, 1), "two rewards"), (..., "expand")],
        step=lambda hypothesis: [
            (true_q(s, a, H + 1) + newest, "split off the last reward"),
            (backward + newest, "induction hypothesis", hypothesis),
            (..., "later rewards", rewards.at({k: H})),
        ],
    )
    result = derive(
        "Bellman",
        equal(true_q(s, a, H + 1), over_next_pairs(sarsa_target(at_horizon))),
        (backward, "the backward equation", linear),
        (..., "the policy sums to 1", whole_policy(R(s, a, next_s))),
        given=[policy_sums_to_one],
    )
    return [lemma(first_step), lemma(rewards), lemma(linear), result]


def whole_policy(value: Term) -> Any:
    """The mean over next pairs of a value that does not depend on the next action."""
    one = policy_sums_to_one.at({s: next_s})
    return summed(one, next_s, states, times=p(s, a, next_s) * value)


def greedy_mean(table: Table) -> Derivation:
    """A greedy policy may split a tie in any way."""
    greedy: Condition = suppose(
        "the policy takes only actions of the greatest value",
        equal(policy(s, a) * table(s, a), policy(s, a) * best(table, s)),
        for_all=(s, a),
        example=SMALL_MDP,
    )
    return derive(
        "A greedy policy's mean",
        equal(Sum(a, actions, policy(s, a) * table(s, a)), best(table, s)),
        (
            best(table, s) * Sum(a, actions, policy(s, a)),
            "the policy is greedy",
            summed(greedy.at({}), a, actions),
        ),
        (..., "the policy sums to 1", policy_sums_to_one),
        given=[policy_sums_to_one, greedy],
    )


@theorem(
    "B2",
    "For a greedy policy, the Bellman equation takes the max",
    about=[tdref.q_learning_targets],
    ties=["test_mean_target_is_the_true_value"],
)
def greedy_equation() -> list[Part]:
    """Where a policy is greedy for its own values, its mean over the next action is the maximum.
    That such a policy is the best of all is checked separately, in B2b."""
    mean = greedy_mean(at_horizon)
    result = derive(
        "Bellman, greedy",
        equal(true_q(s, a, H + 1), over_next_states(greedy_target(at_horizon))),
        (over_next_pairs(sarsa_target(at_horizon)), "Bellman (B1)", bellman_equation["Bellman"]),
        (
            ...,
            "a greedy policy's mean",
            whole_policy(R(s, a, next_s)),
            summed(mean.at({s: next_s}), next_s, states, times=goes_to(s, a, next_s)),
        ),
        given=mean.conditions,
    )
    return [lemma(mean), result]
