"""The theorems on MDPs hold of tdref's targets, and of its exact solvers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs import sides
from proofs.evaluate import Valuation
from proofs.theorems import bellman
from proofs.theorems.contraction import other, start
from proofs.theorems.notation import HALF, Q, a, actions, alpha, gamma, n, policy, s
from tdref.strategies import exact
from tdref.training import exact as solvers
from tests.ties.agreement import bounds, claim
from tests.ties.mdps import (
    best_values,
    for_solvers,
    mean_targets,
    policy_values,
    random_mdp,
    random_table,
    swept,
    tabled,
)

few, seeds = settings(max_examples=6), st.integers(0, 999)
each_operator = pytest.mark.parametrize(
    ("name", "greedy"), [("the policy's operator", False), ("the optimality operator", True)]
)


def solved(mdp, *, greedy):
    options = {"env": for_solvers(mdp), "gamma": float(mdp[gamma])}
    if greedy:
        return solvers.optimal_action_values(**options)
    return solvers.action_values(policy=np.array(mdp[policy], float), **options)


def assert_close(fractions, floats):
    np.testing.assert_allclose(np.array(fractions, float), floats, rtol=0, atol=1e-11)


def under_best_policy(mdp):
    return mdp | {policy: np.eye(mdp[actions], dtype=int)[best_values(mdp).argmax(-1)].tolist()}


@few
@given(seeds, st.integers(1, 3))
def test_mean_target_is_the_true_value(seed, horizon):
    mdp = random_mdp(seed)
    chosen = random_table(mdp, seed).argmax(-1)
    model = Valuation(mdp | {policy: lambda s, a: int(a == chosen[s]), bellman.H: horizon})
    q = tabled(model, bellman.at_horizon(s, a))
    by_sarsa = mean_targets(tdref.sarsa_targets, mdp, q, next_actions=chosen)
    assert (by_sarsa == tabled(model, claim("B1", "Bellman"))).all()
    assert (swept(mdp, q, greedy=True) == tabled(model, claim("B2", "Bellman, greedy").right)).all()


@each_operator
@few
@given(seeds)
def test_contraction(name, greedy, seed):
    mdp = random_mdp(seed)
    first, second = random_table(mdp, seed), random_table(mdp, seed + 1)
    model = Valuation(mdp | {Q: first.tolist(), other: second.tolist()})
    after = abs(swept(mdp, first, greedy=greedy) - swept(mdp, second, greedy=greedy)).max()
    allowed = mdp[gamma] * abs(first - second).max()
    assert bounds(claim("B9", f"Contraction by {name}"), model) == (after, allowed)


@each_operator
@few
@given(seeds)
def test_one_fixed_point(name, greedy, seed):
    """A table that tdref's targets leave alone is the one that its solver finds."""
    mdp = random_mdp(seed)
    fixed = best_values(mdp) if greedy else policy_values(mdp, mdp[policy])
    model = Valuation(mdp | {Q: fixed.tolist(), other: swept(mdp, fixed, greedy=greedy).tolist()})
    unique = tabled(model, claim("B10", f"One fixed point of {name}"))
    assert_close(unique, solved(mdp, greedy=greedy))


@each_operator
@few
@given(seeds, st.integers(0, 5))
def test_value_iteration(name, greedy, seed, sweeps):
    mdp = random_mdp(seed)
    fixed = best_values(mdp) if greedy else policy_values(mdp, mdp[policy])
    table = first = random_table(mdp, seed)
    for _ in range(sweeps):
        table = swept(mdp, table, greedy=greedy)
    model = Valuation(mdp | {Q: fixed.tolist(), start: first.tolist(), n: sweeps})
    errors = [abs(each - solved(mdp, greedy=greedy)).max() for each in (table, first)]
    proved = bounds(claim("B10", f"Value iteration with {name}"), model)
    assert_close(proved, [errors[0], float(mdp[gamma]) ** sweeps * errors[1]])


@few
@given(seeds, st.integers(1, 4))
def test_true_values(seed, horizon):
    mdp = random_mdp(seed, layered=True)
    model = Valuation(mdp | {Q: policy_values(mdp, mdp[policy]).tolist(), bellman.H: horizon})
    truth = solved(mdp, greedy=False)
    for title in ("Bellman, endless", "The mean Sarsa target", "The only solution"):
        assert_close(tabled(model, claim("B11", title)), truth)
    table = 0 * random_table(mdp, seed)
    for _ in range(horizon):
        table = swept(mdp, table, greedy=False)
    error, _ = bounds(claim("B11", "How near a finite horizon comes"), model)
    assert_close(error, abs(table - truth).max())


@few
@given(seeds)
def test_optimal_values(seed):
    mdp = random_mdp(seed, layered=True)
    mdp[Q] = best_values(mdp).tolist()
    optimal, dominated = solved(mdp, greedy=True), claim("B2b", "No policy does better")
    assert (swept(mdp, mdp[Q], greedy=True) == mdp[Q]).all()
    assert (tabled(Valuation(mdp), dominated) == 1).all()
    lower, _, upper = sides(dominated)
    assert_close(tabled(Valuation(mdp), lower), solved(mdp, greedy=False))
    assert_close(tabled(Valuation(mdp), upper), optimal)
    attained = claim("B2b", "A greedy policy does as well")
    assert_close(tabled(Valuation(under_best_policy(mdp)), attained), optimal)


@few
@given(seeds)
def test_residual_bound(seed):
    mdp = random_mdp(seed, layered=True)
    table = random_table(mdp, seed)
    ceiling = table + abs(swept(mdp, table, greedy=True) - table).max() / (1 - mdp[gamma])
    model = Valuation(mdp | {Q: table.tolist()})
    lower, _, upper = sides(claim("B13", "No policy does much better"))
    assert_close(tabled(model, lower), solved(mdp, greedy=False))
    assert (tabled(model, upper) == ceiling).all()
    assert (solved(mdp, greedy=True) <= ceiling.astype(float) + 1e-11).all()


@few
@given(seeds)
def test_mean_update_at_the_true_values(seed):
    """Each transition is replayed from the solver's table, and the results are averaged."""
    mdp = under_best_policy(random_mdp(seed, layered=True)) | {alpha: HALF}
    table, chosen = exact(solved(mdp, greedy=True)), np.argmax(mdp[policy], -1)
    chances, rewards, over = (np.array(mdp[name]) for name in (bellman.p, bellman.R, bellman.ends))
    for name, method in [("Sarsa", tdref.sarsa), ("Q-learning", tdref.q_learning)]:
        mean = np.zeros(table.shape)
        for move in np.ndindex(chances.shape):
            step = tdref.Transition(
                *move[:2], rewards[move], move[2], chosen[move[2]], over[move] == 1
            )
            moved = method(table, transitions=[step], alpha=HALF, gamma=mdp[gamma])
            mean[move[:2]] += chances[move] * moved[move[:2]]
        assert_close(tabled(Valuation(mdp), claim("B3", f"{name}'s fixed point")), mean)
