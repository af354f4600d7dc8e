import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from tdref import pipelines
from tdref.oracle.case import Case
from tests.pipelines.cases import scripted

CASE = scripted(".t.T.B.", "T.....t", ".......")


def play(env, steps):
    observation, played = env.reset(seed=0)[0], []
    for _ in range(steps):
        successor, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        played.append((observation, successor, reward, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else successor
    return [np.array(field) for field in zip(*played, strict=True)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("integer_rewards", [False, True])
@pytest.mark.parametrize("ends", [".", "T", ".T", ".t.", "..B", "TT.t"])
def test_it_passes_gymnasiums_checker(ends, integer_rewards):
    env = pipelines.ScriptedEnv(scripted(ends, integer_rewards=integer_rewards))
    check_env(env, skip_render_check=True)


@pytest.mark.parametrize("column", range(3))
def test_it_plays_its_column_after_pickling(column):
    make = pickle.loads(pickle.dumps(pipelines.env_fns(CASE)[column]))
    played = play(pickle.loads(pickle.dumps(make())), 7)
    names = ("observations", "next_observations", "rewards", "terminated", "truncated")
    for name, field in zip(names, played, strict=True):
        np.testing.assert_array_equal(field, CASE.raw(name)[:, column], name)


@pytest.mark.parametrize(("integer_rewards", "kind"), [(False, float), (True, int)])
def test_rewards_are_python_numbers(integer_rewards, kind):
    env = pipelines.ScriptedEnv(scripted("..", integer_rewards=integer_rewards))
    env.reset()
    assert type(env.step(0)[1]) is kind


def test_steps_past_the_end_have_no_td_error():
    observations, _, rewards, terminated, _ = play(pipelines.ScriptedEnv(CASE, 2), 10)
    assert observations[7:, 0].tolist() == [7, 8, 9]
    assert terminated[7:].all()
    np.testing.assert_array_equal(rewards[7:], CASE.critic(observations[7:]))


def test_resets():
    env = pipelines.ScriptedEnv(scripted("T.T."))
    env.reset(seed=1)
    env.step(0)
    assert env.reset(seed=2)[0][0] == 1  # A new seed for each episode moves on.
    env.step(0)
    assert env.reset()[0][0] == 1  # An unfinished episode starts again.
    assert env.reset(seed=1)[0][0] == 0


def test_stepping_without_a_reset_is_refused():
    env = pipelines.ScriptedEnv(scripted("T."))
    env.reset()
    env.step(0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_any_action_space_can_be_declared():
    space = gymnasium.spaces.Box(-1, 1, (4,))
    assert pipelines.vector_env(CASE, action_space=space).single_action_space == space


@pytest.mark.parametrize("mode", AutoresetMode)
def test_steps_to_play_is_just_enough(mode):
    envs = pipelines.vector_env(CASE, mode)
    assert envs.metadata["autoreset_mode"] is mode
    observations, seen = envs.reset()[0], []
    for _ in range(pipelines.steps_to_play(CASE, mode)):
        seen.append(observations)
        observations, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            observations, _ = envs.reset(options={"reset_mask": terminated | truncated})
    wanted = set(map(tuple, CASE.observations.reshape(-1, 3)))
    assert wanted <= set(map(tuple, np.concatenate(seen)))
    assert not wanted <= set(map(tuple, np.concatenate(seen[:-1])))


@pytest.mark.slow
def test_it_runs_in_spawned_processes():
    envs = AsyncVectorEnv(pipelines.env_fns(CASE), context="spawn")
    envs.reset()
    np.testing.assert_array_equal(envs.step([0, 0, 0])[1], CASE.rewards[0])
    envs.close()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pipelines.ScriptedEnv(CASE, 3), "column is 3; expected a number from 0 to 2"),
        (lambda: pipelines.ScriptedEnv(Case({"samples": np.ones((2, 1))})), "no rewards"),
        (lambda: pipelines.vector_env(CASE, "next"), "autoreset_mode is 'next'"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.slow
def test_importing_needs_no_extra():
    code = "import sys, tdref.pipelines; assert not {'torch', 'gymnasium'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
