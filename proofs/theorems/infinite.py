"""A policy's values over an endless horizon."""

from collections.abc import Callable

import tdref
from proofs.core.limits import Bounded
from proofs.core.order import bounded
from proofs.core.rules import Fact, inside, limit, ring
from proofs.core.terms import Term, Value, Variable, at_most, equal, term
from proofs.derive import Derivation, Move, by_induction, derive, lemma
from proofs.extremes import absolute, extreme
from proofs.order import compare, sides
from proofs.sizes import either_way
from proofs.theorem import Part, theorem
from proofs.theorems.bellman import (
    H,
    R,
    at_horizon,
    discount,
    going_on,
    k,
    later_reward,
    mean_reward,
    over_next_pairs,
    sarsa_target,
    true_q,
    true_values,
    whole_policy,
)
from proofs.theorems.contraction import closing_in
from proofs.theorems.finite import bellman_equation
from proofs.theorems.notation import Q, a, next_a, next_s, s
from proofs.theorems.operators import (
    BY_POLICY,
    Distance,
    coincide,
    onward_at_most,
    policy_mean_at_most,
    shrunk,
)

largest_reward = Distance(r"\lVert \bar r \rVert", mean_reward, lambda *_: term(0))
from_truth = Distance(r"\lVert Q - Q^π \rVert", Q, true_values)


def _rewards_are_bounded() -> Derivation:
    bound, sign = largest_reward.value, largest_reward.sign()

    def one_step_on(value: Term, each: Callable[[Fact, Fact, int], Fact]) -> Fact:
        """|value| ≤ bound, where the value is a mean of entries that `each` bounds."""

        def way(which: int) -> Fact:
            return onward_at_most(
                sign, lambda state: policy_mean_at_most(lambda action: each(state, action, which))
            )

        return either_way(ring(at_most(value, bound), way(0)), way(1))

    def step(hypothesis: Fact) -> list[Move]:
        there = hypothesis.at({s: next_s, a: next_a})

        def each(state: Fact, action: Fact, which: int) -> Fact:
            signed = extreme(sides(there.equation)[0], which)
            return compare(at_most(sides(signed.equation)[0], bound), signed, there)

        mean = going_on(later_reward(next_s, next_a, k))
        unrolled = inside(absolute(hole), hole, bellman_equation["Later rewards"].fact)
        return [
            (absolute(mean), "later rewards (B1)", unrolled),
            (..., "a mean of what the induction hypothesis bounds", one_step_on(mean, each)),
        ]

    first, hole = going_on(mean_reward(next_s, next_a)), Variable("v")
    return by_induction(
        "No mean reward exceeds the largest",
        at_most(absolute(later_reward(s, a, k)), bound),
        on=k,
        for_all=(s, a),
        base=[
            (absolute(first), "the reward of the next step"),
            (..., "a mean of rewards", one_step_on(first, largest_reward.covers)),
        ],
        step=step,
        given=BY_POLICY.conditions,
    )


def _spelled_out(state: Value, action: Value, horizon: Value = H) -> Term:
    assert true_q.body is not None
    return true_q.body.at({s: state, a: action, H: horizon})


@theorem(
    "B11",
    "For γ below 1, a policy's values exist, and are the one solution of its Bellman equation",
    about=[tdref.sarsa_targets, tdref.expected_sarsa_targets],
    ties=["test_true_values"],
)
def true_bellman_equation() -> list[Part]:
    """The mean rewards are bounded and γ is below 1, so their discounted series converges. Both
    sides of B1 then have a limit. This is the equation that Sarsa samples."""
    given, finite = BY_POLICY.conditions, bellman_equation["The backward equation"].fact
    rewards = _rewards_are_bounded()
    partial = ring(equal(_spelled_out(s, a, H + 1), BY_POLICY(_spelled_out)), finite)
    in_the_limit = limit(partial, H, discount, Bounded(later_reward))
    endless = derive(
        "Bellman, endless",
        equal(true_values(s, a), BY_POLICY(true_values)),
        (
            ...,
            "let H grow in the backward equation of B1",
            bounded(later_reward, largest_reward.value, rewards.fact, in_the_limit),
        ),
        given=given,
    )
    sampled = derive(
        "The mean Sarsa target",
        equal(over_next_pairs(sarsa_target(true_values)), true_values(s, a)),
        (BY_POLICY(true_values), "the policy sums to 1", whole_policy(R(s, a, next_s))),
        (..., "the Bellman equation", endless),
        given=given,
    )
    solved = BY_POLICY.solved_by(Q, "Q")
    _, same = coincide(from_truth, shrunk(BY_POLICY, from_truth), solved.at({}), endless.fact)
    only = derive(
        "The only solution",
        equal(Q(s, a), true_values(s, a)),
        (..., "there is at most one, as in B10", same),
        given=[*given, solved],
    )
    error = Distance(r"\lVert Q^π_#1 - Q^π \rVert", at_horizon, true_values, H)
    title = "How near a finite horizon comes"
    near = closing_in(title, BY_POLICY, error, H, finite, endless.fact, given=given)
    return [lemma(rewards), endless, sampled, only, near]
