"""The methods learn what they should, through the same updates as the replay functions."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import tdref
from tdref.maths.learner import METHODS
from tdref.maths.tabular import epsilon_greedy
from tdref.training import exact, random_walk
from tdref.training.episodes import choose
from tests.training.worlds import CORRIDOR, CORRIDOR_Q, Table, end, stepped, to


@pytest.mark.parametrize(("method", "expected"), [("sarsa", -26.8), ("q_learning", -50.1)])
def test_cliff_walking(method, expected):
    options = {"gamma": 1, "alpha": 0.5, "epsilon": 0.1, "episodes": 500, "runs": 1000}
    result = tdref.train("CliffWalking-v1", method=method, **options)
    assert result.returns[400:].mean() == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize(
    ("method", "alpha", "lam", "expected"),
    [
        ("td_lambda", 0.8, 0, 0.345),
        ("td_lambda", 0.3, 0.8, 0.262),
        ("true_online_td_lambda", 0.4, 0.8, 0.255),
    ],
)
def test_random_walk(method, alpha, lam, expected):
    error = random_walk.rms_error(method, alpha=alpha, lam=lam, runs=2000)
    assert error == pytest.approx(expected, abs=0.01)


def test_a_diverging_random_walk_has_infinite_error():
    assert random_walk.rms_error("td_lambda", alpha=1, lam=1) == np.inf


@pytest.mark.parametrize("seed", range(5))
def test_frozen_lake_under_the_defaults(seed):
    greedy, optimal = tdref.train("FrozenLake-v1", method="q_learning", seed=seed).start_values()
    assert 0.98 * optimal <= greedy <= optimal + 1e-12


def test_the_undiscounted_optimum_is_not_lost_to_a_tie_with_waiting():
    result = tdref.train("FrozenLake-v1", method="q_learning", gamma=1, episodes=1)
    assert result.start_values()[1] == pytest.approx(14 / 17)


@pytest.mark.slow
def test_dqn_balances_cartpole():
    result = tdref.train("CartPole-v1", method="dqn", steps=20_000)
    assert np.convolve(result.returns, np.ones(20), "valid").max() >= 195 * 20


@pytest.mark.sweep
def test_dqn_balances_cartpole_for_four_seeds_of_five():
    solved = 0
    for seed in range(5):
        result = tdref.train("CartPole-v1", method="dqn", seed=seed)
        assert result.steps <= 150_000
        solved += np.convolve(result.returns, np.ones(20), "valid").max() >= 195 * 20
    assert solved >= 4


@pytest.mark.parametrize("method", [name for name, kind in METHODS.items() if not kind.predicts])
def test_each_method_reaches_its_fixed_point(method):
    """Q* for the off-policy methods, and Q of its own ε-greedy policy for the others."""
    env = Table(CORRIDOR)
    q = tdref.train(env, method=method, gamma=0.5, epsilon=0.5, episodes=50_000).q
    on_policy = exact.action_values(env, policy=epsilon_greedy(q, epsilon=0.5), gamma=0.5)
    assert np.abs(on_policy - CORRIDOR_Q).max() > 0.5
    np.testing.assert_allclose(q, on_policy if "sarsa" in method else CORRIDOR_Q, atol=0.1)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("sarsa", {"n": 3}),
        ("q_learning", {"n": 2}),
        ("expected_sarsa", {"epsilon": 0.5}),
        ("sarsa_lambda", {"lam": 0.5, "trace": "clearing"}),
        ("watkins_q_lambda", {"lam": 0.5}),
        ("td_lambda", {"lam": 0.5}),
        ("true_online_td_lambda", {"lam": 0.5}),
    ],
)
def test_training_equals_a_replay_of_its_steps_and_the_compiled_loop(method, options):
    env, options = Table(CORRIDOR), options | {"alpha": 0.25, "gamma": 0.5}
    exploring = {} if METHODS[method].predicts else {"epsilon": 0.5}
    learned = tdref.train(stepped(env), method=method, episodes=30, **options | exploring).learned[
        0
    ]
    next_actions = [row[1] for row in env.history[1:]] + [None]
    transitions = [
        tdref.Transition(*row[:4], next_action, row[4])
        for row, next_action in zip(env.history, next_actions, strict=True)
    ]
    replayed = getattr(tdref, method)(np.zeros_like(learned), transitions=transitions, **options)
    np.testing.assert_allclose(learned, replayed, rtol=0, atol=1e-13)

    # On a single path no choice is left to chance, so the two loops must agree.
    path = Table([[to(1, 1)], [to(2, -2)], [end(4)]])
    first, second = (
        tdref.train(e, method=method, episodes=9, **options) for e in (path, stepped(path))
    )
    assert (first.model is None, second.model is None) == (False, True)
    np.testing.assert_allclose(first.learned, second.learned, rtol=0, atol=1e-13)


def test_actions_are_drawn_with_the_epsilon_greedy_chances():
    draws = (np.arange(80) + 0.5) / 80
    for tables in ([[[1, 3, 0, 3]]], [[[0, 0, 0, 0]]], [[[2, 0, 0, 1]], [[0, 2, 0, 2]]]):
        tables = np.array(tables, float)
        chosen = np.bincount([choose(tables, 0, 0.2, draw) for draw in draws]) / len(draws)
        np.testing.assert_allclose(chosen, epsilon_greedy(tables.sum(0)[0], epsilon=0.2))


def test_outcomes_and_starts_are_drawn_with_their_chances():
    env = gym.make("FrozenLake-v1", desc=["SGS"])
    env.unwrapped.initial_state_distrib[:] = [0.25, 0, 0.75]
    env.unwrapped.P[0] = [[(0.1, 1, 1, True), (0.0, 1, 2, True), (0.9, 1, 3, True)]] * 4
    env.unwrapped.P[2] = [end(0)] * 4
    returns = tdref.train(env, method="sarsa", episodes=100_000).returns
    shares = np.bincount(returns.astype(int)) / len(returns)
    np.testing.assert_allclose(shares, [0.75, 0.025, 0, 0.225], atol=0.005)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dqn", {"target_every": 20}),
        ("double_dqn", {"target_every": 20}),
        ("dqn", {"replay": 0, "target_every": 0, "batch_size": 2}),
    ],
)
def test_networks_learn_the_optimal_values(method, options):
    network = torch.nn.Linear(3, 2, bias=False)
    torch.nn.init.zeros_(network.weight)
    options = options | {"gamma": 0.5, "epsilon": 1, "alpha": (0.2, 0), "steps": 1500}
    q = tdref.train(Table(CORRIDOR), method=method, network=network, **options).q
    np.testing.assert_allclose(q, CORRIDOR_Q, atol=0.15)
    assert not network.weight.any()


@pytest.mark.parametrize("method", ["neural_sarsa", "dqn"])
def test_m_step_networks_bootstrap_at_a_time_limit(method):
    env = gym.wrappers.TimeLimit(Table([[to(1, 3)], [to(0, 0)]]), 4)
    result = tdref.train(env, method=method, gamma=0.5, n=3, alpha=(3e-3, 0), steps=1500)
    np.testing.assert_allclose(result.q, [[4], [2]], atol=0.05)
