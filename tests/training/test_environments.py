"""Which environments run compiled, and how the others are stepped or refused."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env

import tdref
from tdref.training import environments
from tdref.training.model import NoModel, published_model
from tdref.training.run import Diverged
from tests.training.worlds import CORRIDOR, CORRIDOR_Q, Table, end, stepped, to

LOOPS = pytest.mark.parametrize("wrap", [lambda env: env, stepped], ids=["compiled", "stepped"])
ENDLESS = [[to(0, 1)]]


class Generous(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


def lying(truth):
    env = Table([[[(0.5, 0, 0, True), (0.5, 0, 1, True)]]])
    env.true_table = {0: {0: truth}}
    return env


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: gym.make("Blackjack-v1"), "does not publish"),
        (lambda: gym.wrappers.ClipReward(gym.make("CliffWalking-v1"), -1, 0), "wrapper ClipReward"),
        (Generous, "overrides"),
        (lambda: lying(end(2)), "do not follow"),
        (lambda: lying([(0.8, 0, 0, True), (0.2, 0, 1, True)]), "do not follow"),
        (lambda: Table([[[(0.5, 0, 0, True)]]]), "sum to 1"),
        (lambda: Table([[to(1)]]), "not in Discrete"),
        (lambda: Table([[to(-1)]]), "not in Discrete"),
    ],
)
def test_a_table_that_is_not_the_truth_is_not_used(make, reason):
    with pytest.raises(NoModel, match=reason):
        published_model(make())


def test_the_fickle_passenger_is_not_in_taxis_table():
    from gymnasium.envs.toy_text import TaxiEnv

    assert published_model(TaxiEnv(is_rainy=True)).states == 500
    with pytest.raises(NoModel, match="fickle"):
        published_model(TaxiEnv(fickle_passenger=True))


def test_a_wrappers_rewards_are_the_ones_learned():
    env = gym.wrappers.TransformReward(Table([[end(1)]]), lambda reward: 5 * reward)
    assert tdref.train(env, method="sarsa", alpha=1, episodes=1).q.tolist() == [[5]]


@pytest.mark.parametrize("published", [None, [1, 0]])
def test_starts_come_from_reset_unless_truly_published(published):
    env = Table([[end(1)], [end(2)]], start=1)
    env.initial_state_distrib = published
    result = tdref.train(env, method="sarsa", episodes=3)
    assert result.model.start is None
    assert result.returns.tolist() == [2, 2, 2]


@LOOPS
def test_spaces_need_not_start_at_zero(wrap):
    env = wrap(Table(CORRIDOR, first_state=-2, first_action=5))
    result = tdref.train(env, method="q_learning", alpha=1, epsilon=1, gamma=0.5, episodes=50)
    assert result.q.tolist() == CORRIDOR_Q
    assert (result.model is None) == isinstance(env, gym.Wrapper)


@LOOPS
def test_a_time_limit_is_kept_and_bootstraps(wrap):
    env = wrap(gym.wrappers.TimeLimit(gym.wrappers.TimeLimit(Table(ENDLESS), 3), 5))
    result = tdref.train(env, method="sarsa", alpha=1, gamma=0.5, episodes=40)
    assert set(result.returns) == {3}
    assert result.q[0, 0] == pytest.approx(2)
    assert tdref.train(env, method="sarsa", episodes=1, max_steps=2).steps == 2
    assert tdref.train(env, method="sarsa", steps=7).run_lengths.tolist() == [[3, 3, 3]]


@LOOPS
def test_an_endless_episode_is_cut_with_a_warning(wrap):
    with pytest.warns(UserWarning, match="1 of the episodes did not end within 10,000 steps"):
        assert tdref.train(wrap(Table(ENDLESS)), method="sarsa_lambda", episodes=1).steps == 10_000


def test_an_endless_episode_is_cut_for_a_network():
    assert tdref.train(Table(ENDLESS), method="dqn", episodes=2, max_steps=5).steps == 10


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(2, start=1), spaces.Discrete(3)]),
        spaces.Dict(a=spaces.MultiBinary(1), b=spaces.Discrete(3, start=-1)),
        spaces.MultiDiscrete([[2], [3]], start=[[4], [-1]]),
    ],
)
def test_each_compound_observation_has_its_own_row(space):
    size, row_of = environments.numbering(space)
    space.seed(0)
    assert size == 6
    assert {row_of(space.sample()) for _ in range(100)} == set(range(6))


def test_blackjack_learns_to_stick_on_twenty():
    result = tdref.train("Blackjack-v1", method="expected_sarsa", episodes=3000, epsilon=1)
    stick, hit = result.q.reshape(32, 11, 2, 2)[20, 1:, 0].mean(0)
    assert stick > 0.2 > -0.5 > hit


@pytest.mark.parametrize(
    ("env", "method"),
    [("FrozenLake-v1", "double_q_learning"), ("Blackjack-v1", "sarsa"), ("CartPole-v1", "dqn")],
)
def test_one_seed_gives_one_result(env, method):
    generator = torch.get_rng_state()
    first, again, other = (
        tdref.train(env, method=method, steps=200, runs=2, seed=seed) for seed in (1, 1, 2)
    )
    assert first.run_lengths.tolist() == again.run_lengths.tolist() != other.run_lengths.tolist()
    assert first.run_lengths[0].tolist() != first.run_lengths[1].tolist()
    assert torch.equal(generator, torch.get_rng_state())


def test_divergence_is_reported():
    with pytest.raises(Diverged, match=r"sarsa_lambda diverged.*smaller alpha or lam"):
        tdref.train("CliffWalking-v1", method="sarsa_lambda", alpha=1, lam=1, gamma=1)
    torch.manual_seed(0)
    network = torch.nn.Sequential(*map(torch.nn.Linear, (4, 64, 64, 64), (64, 64, 64, 2)))
    with pytest.raises(Diverged, match="neural_sarsa diverged"):
        tdref.train("CartPole-v1", method="neural_sarsa", alpha=1, steps=2000, network=network)


def test_large_observations_are_not_divergence():
    cart = gym.make("CartPole-v1")
    env = gym.wrappers.TransformObservation(cart, lambda seen: seen * 1e7, cart.observation_space)
    assert len(tdref.train(env, method="dqn", episodes=2).returns) == 2


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Nowhere-v0", {}, "cannot make the environment 'Nowhere-v0'"),
        ("CartPole-v1", {}, "use the method dqn"),
        ("Pendulum-v1", {"method": "dqn"}, "need a Discrete one"),
        (gym.make_vec("FrozenLake-v1"), {}, "expected one Gymnasium Env"),
        (Table([[to(7)]]), {}, "observation 7, not in Discrete"),
        (Table([[end(np.nan)]]), {}, "reward nan"),
        ("FrozenLake-v1", {"method": "ppo"}, "expected one of sarsa"),
        ("FrozenLake-v1", {"alpha": (1, 2)}, "alpha is 2"),
        ("FrozenLake-v1", {"epsilon": (1, 1, 1)}, "a first and a last"),
        ("FrozenLake-v1", {"episodes": 0}, "episodes is 0"),
        ("FrozenLake-v1", {"seed": -1}, "seed is -1"),
        ("FrozenLake-v1", {"episodes": 10**20}, "past the limit"),
        ("FrozenLake-v1", {"max_steps": 10**20}, "past the limit"),
        ("CartPole-v1", {"method": "dqn", "replay": 10**10}, "past the limit"),
        ("CartPole-v1", {"method": "dqn", "network": torch.nn.Linear(4, 3)}, r"expected \(1, 2\)"),
    ],
)
def test_what_cannot_run_is_refused_by_name(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tdref.train(env, **{"method": "sarsa"} | options)


def test_an_option_that_the_method_lacks_is_pointed_out():
    with pytest.warns(UserWarning, match="lam has no effect on sarsa; it is for sarsa_lambda"):
        assert "lam" not in tdref.train("FrozenLake-v1", method="sarsa", lam=1, episodes=1).settings


def test_the_random_walk_is_a_proper_environment():
    check_env(environments.make(environments.RANDOM_WALK).unwrapped, skip_render_check=True)
