"""Q_π and Q* against hand calculation and brute force."""

import itertools

import numpy as np
import pytest

from tdref.training import exact
from tdref.training.environments import RANDOM_WALK
from tdref.training.model import published_model
from tests.training.worlds import CORRIDOR, CORRIDOR_Q, Table, end, to


def test_known_values():
    np.testing.assert_allclose(exact.optimal_action_values(Table(CORRIDOR), gamma=0.5), CORRIDOR_Q)
    cliff = exact.optimal_action_values("CliffWalking-v1", gamma=1)
    np.testing.assert_allclose(cliff[36], [-13, -113, -14, -14])
    assert exact.optimal_action_values("FrozenLake-v1", gamma=1)[0].max() == pytest.approx(14 / 17)
    walk = exact.random_policy_values(published_model(RANDOM_WALK), gamma=1)
    np.testing.assert_allclose(walk, [np.nan, *np.linspace(-0.9, 0.9, 19), np.nan], atol=1e-14)


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_q_star_is_the_best_of_all_deterministic_policies(gamma):
    rng = np.random.default_rng(0)

    def outcome():
        ends = rng.random() < 0.2
        return (
            0.5,
            int(rng.integers(3)),
            int(rng.integers(-2, 3) if ends else rng.choice([0, 0, -1])),
            ends,
        )

    for _ in range(8):
        rows = [[[outcome(), outcome()], [outcome(), outcome()], end(-3)] for _ in range(3)]
        model = published_model(Table(rows))
        policies = itertools.product(range(3), repeat=3)
        best = np.max([exact.action_values(model, policy=p, gamma=gamma) for p in policies], 0)
        np.testing.assert_allclose(
            exact.optimal_action_values(model, gamma=gamma), best, atol=1e-12
        )


def test_q_pi_is_the_limit_of_repeated_backups():
    env = Table([[[(0.25, 0, 1, False), (0.75, 1, -2, False)], end(3)], [to(0, 5), to(1, 1)]])
    policy, q = np.array([[0.3, 0.7], [0.6, 0.4]]), np.zeros((2, 2))
    for _, s, a in itertools.product(range(400), range(2), range(2)):
        q[s, a] = sum(
            p * (r + 0.9 * (not ends) * policy[t] @ q[t]) for p, t, r, ends in env.P[s][a]
        )
    np.testing.assert_allclose(exact.action_values(env, policy=policy, gamma=0.9), q)


def test_policies_that_never_finish_at_gamma_one():
    stays = exact.action_values(Table(CORRIDOR), policy=[1, 0, 1], gamma=1)
    assert stays.tolist() == [[-np.inf, -np.inf], [-np.inf, 8], [-np.inf, 8]]
    idling = Table([[to(1), end(-1)], [to(0), end(-1)]])
    assert exact.optimal_action_values(idling, gamma=1).tolist() == [[0, -1], [0, -1]]
    with pytest.raises(exact.NoExactValues, match="unbounded"):
        exact.optimal_action_values(Table([[to(0, 1), end()]]), gamma=1)
    with pytest.raises(exact.NoExactValues, match="both gains and loses"):
        exact.action_values(Table([[to(1, 1)], [to(0, -1)]]), policy=[0, 0], gamma=1)


@pytest.mark.parametrize(
    "policy", [[0, 2, 0], [0, -1, 0], [[1, 0], [2, -1], [1, 0]], [[1, 0], [1, 1], [1, 0]]]
)
def test_a_bad_policy_is_named(policy):
    with pytest.raises(ValueError, match=r"policy\[1\] is neither"):
        exact.action_values(Table(CORRIDOR), policy=policy, gamma=0.5)
