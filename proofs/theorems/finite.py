"""The Bellman equations over a finite number of steps."""

from typing import Any

import tdref
from proofs.core.terms import Sum, Term, equal
from proofs.derive import by_induction, derive, lemma
from proofs.sums import summed, swapped
from proofs.theorem import Counterexample, Example, Part, slip, theorem
from proofs.theorems.bellman import (
    H,
    R,
    at_horizon,
    best,
    ends,
    goes_to,
    going_on,
    greedy_mean,
    greedy_target,
    k,
    later_reward,
    mean_reward,
    occupancy,
    over_next_pairs,
    over_next_states,
    p,
    policy_move,
    policy_reward,
    policy_sums_to_one,
    sarsa_target,
    true_q,
    whole_policy,
    x,
    z,
)
from proofs.theorems.notation import HALF, a, actions, gamma, next_a, next_s, policy, s, states
from tdref.maths.steps import td_target


@theorem(
    "B1",
    "The Bellman equation, at a finite horizon",
    about=[tdref.sarsa_targets],
    steps=[td_target],
    ties=["test_mean_target_is_the_true_value"],
)
def bellman_equation() -> list[Part]:
    """Q is defined forward in time, as the discounted sum of the H expected rewards to come.
    Splitting off the first step instead of the last gives the backward equation. It holds at
    every finite horizon and for any γ. B11 passes to the limit."""

    def averaged(weight: Term, first_step: Any) -> list[tuple[Any, ...]]:
        """From Σ_x P_{k+1}(x)·weight to the mean over the next pair of Σ_x P_k(x)·weight."""
        onward = occupancy(next_s, next_a, x, k)
        return [
            (Sum(x, states, occupancy(s, a, x, k + 1) * weight), "definition"),
            (
                Sum(x, states, weight * going_on(onward)),
                "split off the first step",
                summed(first_step.at({z: x}), x, states, times=weight),
            ),
            (..., "swap the sums", swapped(x, states, going_on, onward * weight)),
        ]

    first_step = by_induction(
        "The first step",
        equal(occupancy(s, a, z, k + 1), going_on(occupancy(next_s, next_a, z, k))),
        on=k,
        for_all=(z,),
        base=[(..., "of two steps, the last is the one after the first")],
        step=lambda hypothesis: averaged(policy_move(x, z), hypothesis),
    )
    rewards = derive(
        "Later rewards",
        equal(later_reward(s, a, k + 1), going_on(later_reward(next_s, next_a, k))),
        *averaged(policy_reward(x), first_step),
    )
    backward = mean_reward(s, a) + gamma * going_on(true_q(next_s, next_a, H))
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


@theorem(
    "B2",
    "For a policy that is greedy for its own values, the Bellman equation takes the max",
    about=[tdref.q_learning_targets],
    ties=["test_mean_target_is_the_true_value"],
)
def greedy_equation() -> list[Part]:
    """Where a policy is greedy for its own values, its mean over the next action is the maximum.
    At a finite horizon such a policy need not be the best (S14). B2b is about an endless one."""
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


@slip(
    "S14",
    "A policy that is greedy for its values at a finite horizon is the best of all",
    corrected_by=greedy_equation,
)
def greedy_is_best() -> list[Part]:
    """In state 0, action 0 earns 1 and ends the task. Action 1 earns nothing and leads to state 1,
    which earns 10. At γ = ½, a policy that is greedy for one reward takes action 0. It earns 1,
    where waiting earns 5."""
    task: dict[Any, Any] = {states: 2, actions: 2, gamma: HALF, policy: [[1, 0], [1, 0]]}
    task |= {p: [[[0, 1], [0, 1]]] * 2, R: [[[0, 1], [0, 0]], [[0, 10], [0, 10]]]}
    task |= {ends: [[[0, 1], [0, 0]], [[0, 1], [0, 1]]]}
    now_is_best = equal(true_q(0, 0, H), best(at_horizon, 0))
    return [
        Example("Action 0 is greedy for one reward", now_is_best, task | {H: 1}),
        Example("With both rewards, the best is 5", equal(best(at_horizon, 0), 5), task | {H: 2}),
        Counterexample("Action 0 is the best", now_is_best, task | {H: 2}),
    ]
