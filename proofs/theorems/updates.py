"""Sarsa and Q-learning, with targets of one step and of m steps."""

from collections.abc import Callable

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import Function, Max, Sum, Term, Value, Variable, define, equal, run, term
from proofs.derive import Condition, Derivation, derive, lemma, restated, suppose
from proofs.theorem import Counterexample, Part, slip, theorem
from proofs.theorems import bellman
from proofs.theorems.backward import OfRow, backward, unrolled
from proofs.theorems.bellman import SMALL_MDP, best, over_next_pairs, over_next_states
from proofs.theorems.notation import (
    HALF,
    N,
    Q,
    a,
    action,
    actions,
    alpha,
    ell,
    gamma,
    r,
    s,
    state,
    t,
    terminated,
)
from tdref.maths.control_steps import m_step_target, updated
from tdref.maths.steps import error, return_step, td_target

estimate, y = Variable("q"), Variable("y")
steps = Variable("m", least=1)


def taken(row: Value) -> Term:
    return Q(state(row), action(row))


def greatest(row: Value) -> Term:
    return best(Q, state(row))


def moved(estimate: Term, target: Term) -> Term:
    return run(updated, estimate, run(error, target, estimate), alpha)


def _one_step(name: str, shown: str, bootstrap: Term) -> Derivation:
    target = define(shown, (t,), run(td_target, r(t), bootstrap, gamma, terminated(t)))
    claim = equal(target(t), r(t) + gamma * (1 - terminated(t)) * bootstrap)
    return derive(f"{name} target", claim, (..., "a terminal step keeps only its reward"))


def _fixed_point(
    title: str, mean: Callable[[Term], Term], target: Term, equation: Fact, *given: Condition
) -> Derivation:
    """`equation` says that the value is the mean target."""
    value = equation.equation.left
    certain = suppose(
        "the chances of the next states sum to 1",
        equal(over_next_states(term(1)), 1),
        for_all=(s, a),
        example=SMALL_MDP,
    )
    whole = [bellman.whole_policy(term(1))] if mean is over_next_pairs else []
    return derive(
        title,
        equal(mean(moved(value, target)), value),
        (value + alpha * (mean(target) - value), "probabilities sum to 1", certain, *whole),
        (..., "the mean target is the value", equation),
        given=[certain, *given],
    )


@theorem(
    "B3",
    "Sarsa and Q-learning move towards a target whose mean is the true value",
    about=[tdref.sarsa, tdref.q_learning, tdref.sarsa_targets, tdref.q_learning_targets],
    steps=[updated, error, td_target],
    ties=["test_window_method", "test_targets"],
)
def one_step_updates() -> list[Part]:
    """The update moves an estimate q the fraction α of the way to its target y. Many texts write
    the error as d = q − y and subtract it, which is the same update. At the true values the
    expected update is 0."""
    d = define("d", (), estimate - y)
    update = derive(
        "The update",
        equal(moved(estimate, y), (1 - alpha) * estimate + alpha * y),
        (..., "collect q"),
    )
    sign = derive(
        "Either sign", equal(moved(estimate, y), estimate - alpha * d()), (..., "d is −δ")
    )
    sarsa_target, greedy_target = bellman.sarsa_target(Q), bellman.greedy_target(Q)
    is_true, is_optimal = (
        suppose(words, equal(Q(s, a), mean), for_all=(s, a), example=SMALL_MDP)
        for words, mean in [
            ("Q solves the policy's Bellman equation", over_next_pairs(sarsa_target)),
            ("Q solves the optimality equation", over_next_states(greedy_target)),
        ]
    )
    whole = bellman.policy_sums_to_one
    return [
        _one_step("Sarsa", r"y^{\mathrm{Sarsa}}_#1", taken(t + 1)),
        _one_step("Q-learning", r"y^{\max}_#1", greatest(t + 1)),
        update,
        sign,
        _fixed_point(
            "Sarsa's fixed point at a finite horizon",
            over_next_pairs,
            bellman.sarsa_target(bellman.at_horizon),
            bellman.bellman_equation["Bellman"].fact,
            whole,
        ),
        _fixed_point(
            "Sarsa's fixed point", over_next_pairs, sarsa_target, is_true.at({}), whole, is_true
        ),
        _fixed_point(
            "Q-learning's fixed point",
            over_next_states,
            greedy_target,
            is_optimal.at({}),
            is_optimal,
        ),
    ]


rewards = Sum(ell, steps, gamma**ell * r(t + ell))


def _m_steps(name: str, shown: str, bootstrap: OfRow) -> list[Derivation]:
    target = backward(
        shown + "_{#1:#1+#2}",
        lambda later, cut: run(return_step, r(t), bootstrap(t + 1), later, gamma, False, cut),
        cut=False,
    )
    partly, wholly = unrolled(
        f"{name}'s window",
        target,
        gain=r,
        decay=lambda row: gamma,
        weight=lambda rows: gamma**rows,
        last_gain=lambda row: r(row) + gamma * bootstrap(row + 1),
    )
    result = derive(
        f"m-step {name}",
        equal(target(t, steps), rewards + gamma**steps * bootstrap(t + steps)),
        (wholly.claim.right.at({N: steps}), "unroll the window", wholly.at({N: steps})),
        (..., "the last reward joins the sum"),
    )
    return [partly, lemma(wholly), result]


@theorem(
    "B4",
    "An m-step target is m rewards and one bootstrap",
    about=[tdref.sarsa_targets, tdref.q_learning_targets, tdref.sarsa, tdref.dqn_loss],
    steps=[return_step, m_step_target],
    ties=["test_targets_in_one_episode", "test_window_method", "test_loss_and_step"],
)
def m_step_targets() -> list[Part]:
    """The return's own step, run back over a window of m rows, discounts the bootstrap by γᵐ.
    A replay buffer that stores the summed rewards must do the same. A8 covers a window that an
    episode's end cuts short."""
    stored = define(
        r"y^{\mathrm{stored}}",
        (),
        run(m_step_target, rewards, estimate, gamma, steps, terminated(t + steps - 1)),
    )
    return [
        *_m_steps("Sarsa", r"y^{\mathrm{Sarsa}}", taken),
        restated(
            "m-step Q-learning",
            _m_steps("Q-learning", r"y^{\max}", greatest)[-1],
            "the same induction",
        ),
        derive(
            "From summed rewards",
            equal(stored(), rewards + gamma**steps * (1 - terminated(t + steps - 1)) * estimate),
            (..., "q values the state reached, unless the task ended"),
        ),
    ]


@slip("S12", "The m-step max target is unbiased off-policy", corrected_by=m_step_targets)
def off_policy_max() -> list[Part]:
    """Only the last state takes a max. The rewards before it come from whatever was done, so
    exploring lowers them. Here the second step's action a has chance μ, earns R, and leads to a
    state whose optimal value is V*. The right side is Q* of the first step."""
    chance, reward, value = Function("μ(#1)"), Function("R(#1)"), Function("V^*(#1)")
    target = run(m_step_target, r(0) + gamma * reward(a), value(a), gamma, 2, False)
    optimal = r(0) + gamma * Max(a, actions, reward(a) + gamma * value(a))
    return [
        Counterexample(
            "A coin picks the second action",
            equal(Sum(a, actions, chance(a) * target), optimal),
            {actions: 2, gamma: 1, r: [], chance: [HALF, HALF], reward: [0, 1], value: []},
        )
    ]
