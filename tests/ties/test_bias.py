"""A critic's errors reach tdref's GAE as the theorems say: along a rollout, and on average."""

from fractions import Fraction
from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.theorems import bias, mean_advantage
from proofs.theorems.bellman import R, ends, p
from proofs.theorems.notation import N, a, actions, gamma, lam, policy, s, states, t
from tdref.strategies import exact, rollouts, tables
from tests.ties.agreement import bounds, claim, given_lists
from tests.ties.mdps import policy_values, random_mdp, random_table

few = settings(max_examples=12)


def with_true_values(case, data):
    """What the critic's errors add to each step's GAE, and the theorem's symbols for that."""
    case = exact(case)
    steps = len(case["rewards"])
    here, there = exact(data.draw(tables((2, steps + 1))))
    goes_on = ~(case["terminated"] | case["truncated"])
    true = {"values": here[:-1], "next_values": np.where(goes_on, here[1:], there[1:])}
    leaked = tdref.gae(**case) - tdref.gae(**case | true) + case["values"] - true["values"]

    given = given_lists(case | {"values": np.append(case["values"], case["next_values"][-1])})
    given.values[bias.true_V], given.values[bias.true_next_V] = (
        list(here),
        list(true["next_values"]),
    )
    given.values[bias.largest_error] = abs(case["next_values"] - true["next_values"]).max()
    at_steps = [{t: step, N: steps - step} for step in range(steps)]
    return leaked, given.values, at_steps


@few
@given(rollouts(max_batch_axes=0), st.data())
def test_critic_error(case, data):
    leaked, values, at_steps = with_true_values(case, data)
    model = Valuation(values)
    assert list(leaked) == [model(claim("A12", "With episode ends"), at) for at in at_steps]
    for step, at in enumerate(at_steps):
        # The bound counts the steps up to the next time limit.
        limits = np.flatnonzero(case["truncated"][step:])
        up_to_limit = at | {N: int(limits[0]) + 1} if limits.size else at
        size, _ = bounds(claim("A12", "The bound"), model, up_to_limit)
        assert size == abs(leaked[step])


@few
@given(rollouts(ends=False, max_batch_axes=0), st.data())
def test_critic_error_in_one_episode(case, data):
    leaked, values, at_steps = with_true_values(case, data)
    model = Valuation(values)
    assert list(leaked) == [model(claim("A12", "In one episode"), at) for at in at_steps]


@few
@given(rollouts(ends=False, max_batch_axes=0))
def test_the_bound_is_reached(case):
    """With no rewards, a critic that says 1 errs by 1 everywhere."""
    ones = np.ones(len(case["rewards"]))
    case = exact(case | {"rewards": 0 * ones, "values": ones, "next_values": ones})
    given = given_lists(case)
    model = Valuation(given.values | {bias.true_V: [], bias.true_next_V: [], bias.largest_error: 1})
    leaked = tdref.gae(**case)[0] + 1
    assert bounds(claim("A12", "The bound"), model, {t: 0, N: len(ones)}) == (leaked, leaked)


def mean_over_paths(mdp, critic, steps):
    """tdref's GAE for every path from state 0 by action 0, averaged by the paths' chances."""
    chance, reward, over, chosen = (np.array(mdp[name], object) for name in (p, R, ends, policy))
    pairs = list(product(range(mdp[states]), range(mdp[actions])))
    paths = np.array([[(0, 0), *later] for later in product(pairs, repeat=steps)])
    state, action = paths[..., 0], paths[..., 1]
    moves = state[:, :-1], action[:, :-1], state[:, 1:]
    advantages = tdref.gae(
        reward[moves] * Fraction(1),
        values=critic[state[:, :-1]],
        next_values=critic[state[:, 1:]],
        terminated=over[moves] == 1,
        gamma=mdp[gamma],
        lam=mdp[lam],
        time_axis=1,
    )
    return (chance[moves] * chosen[state[:, 1:], action[:, 1:]]).prod(1) @ advantages[:, 0]


@settings(max_examples=6)
@given(st.integers(0, 999), st.integers(1, 3), st.fractions(0, 1, max_denominator=5))
def test_mean_of_gae(seed, steps, decay):
    mdp = random_mdp(seed) | {lam: Fraction(decay)}
    true_q = policy_values(mdp, mdp[policy])
    true_values, critic = (true_q * mdp[policy]).sum(1), random_table(mdp, seed)[:, 0]
    errors, advantage = critic - true_values, true_q[0, 0] - true_values[0]
    given = {mean_advantage.true_q: true_q.tolist(), mean_advantage.critic: critic.tolist()}
    model = Valuation(mdp | given | {bias.largest_error: abs(errors).max(), s: 0, a: 0, N: steps})

    unbiased = model(claim("A13", "With a true critic"))
    assert mean_over_paths(mdp, true_values, steps) == unbiased == advantage
    size, _ = bounds(claim("A13", "The bias"), model)
    assert size == abs(mean_over_paths(mdp, critic, steps) - advantage + errors[0])
