"""Sarsa and Q-learning, with targets of one step and of m steps."""

from collections.abc import Callable, Sequence

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import (
    Function,
    Max,
    Sum,
    Term,
    Value,
    Variable,
    at_most,
    define,
    equal,
    term,
)
from proofs.derive import Condition, Derivation, derive, lemma, restated
from proofs.order import compare
from proofs.rows import scanned
from proofs.running import run
from proofs.sums import summed
from proofs.theorem import Counterexample, Example, Part, slip, theorem
from proofs.theorems import bellman
from proofs.theorems.backward import OfRow, unrolled
from proofs.theorems.bellman import best, over_next_pairs, over_next_states, true_values
from proofs.theorems.infinite import true_bellman_equation
from proofs.theorems.notation import (
    HALF,
    N,
    Q,
    a,
    action,
    actions,
    alpha,
    b,
    ell,
    gamma,
    next_s,
    policy,
    r,
    s,
    state,
    states,
    t,
    terminated,
)
from tdref.maths.control_steps import m_step_target, updated
from tdref.maths.steps import error, return_step, td_target
from tdref.maths.targets import SARSA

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


def _at_rest(
    title: str, mean: Callable[[Term], Term], target: Term, *facts: Fact, given: Sequence[Condition]
) -> Derivation:
    """The `facts` make the mean target the true value."""
    value = true_values(s, a)
    whole = [bellman.whole_policy(term(1))] if mean is over_next_pairs else []
    return derive(
        title,
        equal(mean(moved(value, target)), value),
        (value + alpha * (mean(target) - value), "chances sum to 1", bellman.certain, *whole),
        (..., "the mean target is the true value (B11)", *facts),
        given=list(dict.fromkeys(given)),
    )


def _greedy_for_its_values() -> tuple[Fact, list[Condition]]:
    """The policy is greedy for a table that solves its Bellman equation, and so for its values."""
    only, greedy = true_bellman_equation["The only solution"], bellman.greedy_for(Q)
    claim = at_most(policy(s, a) * true_values(s, b), policy(s, a) * true_values(s, a))
    return compare(claim, greedy.at({}), only.fact, only.at({a: b})), [*only.conditions, greedy]


@theorem(
    "B3",
    "On average, Sarsa leaves a policy's true values alone, and Q-learning a greedy policy's",
    about=[tdref.sarsa, tdref.q_learning, tdref.sarsa_targets, tdref.q_learning_targets],
    steps=[updated, error, td_target],
    ties=["test_window_method", "test_mean_update_at_the_true_values", "test_one_step_targets"],
)
def one_step_updates() -> list[Part]:
    """The update moves an estimate q the fraction α of the way to its target y. At a policy's true
    values, Sarsa's mean target is the value itself. So is Q-learning's, if the policy is greedy for
    those values. The conditions call them Q, the one solution of its Bellman equation (B11)."""
    update = derive(
        "The update",
        equal(moved(estimate, y), (1 - alpha) * estimate + alpha * y),
        (..., "collect q"),
    )
    sampled, endless = (
        true_bellman_equation[title] for title in ("The mean Sarsa target", "Bellman, endless")
    )
    greedy, is_greedy = _greedy_for_its_values()
    mean = bellman.mean_is_max(true_values, greedy)
    as_max = summed(mean.at({s: next_s}), next_s, states, times=bellman.goes_to(s, a, next_s))
    return [
        _one_step("Sarsa", r"y^{\mathrm{Sarsa}}_#1", taken(t + 1)),
        _one_step("Q-learning", r"y^{\max}_#1", greatest(t + 1)),
        update,
        _at_rest(
            "Sarsa's fixed point",
            over_next_pairs,
            bellman.sarsa_target(true_values),
            sampled.fact,
            given=sampled.conditions,
        ),
        _at_rest(
            "Q-learning's fixed point",
            over_next_states,
            bellman.greedy_target(true_values),
            endless.fact,
            as_max,
            given=is_greedy,
        ),
    ]


rewards = Sum(ell, steps, gamma**ell * r(t + ell))


def _m_steps(name: str, shown: str, bootstrap: OfRow) -> list[Derivation]:
    target = scanned(
        shown + "_{#1:#1+#2}",
        SARSA,
        next_values=bootstrap(t + 1),
        terminated=False,
        truncated=False,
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
    ties=["test_targets_in_one_episode", "test_loss_and_step"],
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
    exploring can lower it. Here the second step's action a has chance μ, earns R, and leads to a
    state whose optimal value is V*(a). The right side is Q* of the first step."""
    chance, reward, value = Function("μ(#1)"), Function("r(#1)"), Function("V^*(#1)")
    target = run(m_step_target, r(0) + gamma * reward(a), value(a), gamma, 2, False)
    optimal = r(0) + gamma * Max(a, actions, reward(a) + gamma * value(a))
    claim = equal(Sum(a, actions, chance(a) * target), optimal)
    given = {actions: 2, gamma: 1, r: [], reward: [1, 2], value: []}
    return [
        Example("The second action is the best", claim, given | {chance: [0, 1]}),
        Counterexample("A coin picks the second action", claim, given | {chance: [HALF, HALF]}),
    ]
