"""Small right and faulty collectors, under the real oracle."""

from functools import partial

import numpy as np
import pytest

import tdref
from tdref import pipelines


def advantages(case, rewards, values, next_values, terminated, stops):
    running, result = 0.0, []
    for t in reversed(range(len(rewards))):
        delta = rewards[t] + case.gamma * next_values[t] * ~terminated[t] - values[t]
        running = delta + case.gamma * case.lam * ~stops[t] * running
        result.insert(0, running)
    return np.array(result)


def vector_collector(case, *, mode, fault=None):
    envs = pipelines.vector_env(case, mode)
    observation, filler, rollout = envs.reset(seed=0)[0], np.zeros(envs.num_envs, bool), []
    for _ in range(pipelines.steps_to_play(case, mode)):
        following, reward, terminated, truncated, info = envs.step(np.zeros(envs.num_envs, int))
        done, successor = terminated | truncated, following.copy()
        if mode == "SameStep" and done.any() and fault != "no final observation":
            successor[done] = np.stack(info["final_obs"][done])
        if mode == "Disabled" and done.any():
            following, _ = envs.reset(options={"reset_mask": done})
        rollout.append((observation, successor, reward, terminated, done, filler))
        observation, filler = following, done & (mode == "NextStep")
    seen, successors, rewards, terminated, dones, fillers = map(
        np.array, zip(*rollout, strict=True)
    )
    terminated = dones if fault == "done for terminated" else terminated
    result = advantages(
        case, rewards, case.critic(seen), case.critic(successors), terminated, dones
    )
    kept = np.ones_like(fillers) if fault == "keeps fillers" else ~fillers
    return pipelines.as_rows(case, seen[kept], result[kept])


def episode_collector(case, *, fault=None):
    """Whole episodes, each from a new seed, with the bootstrap added to the last reward."""
    env, seen, result = pipelines.ScriptedEnv(case), [], []
    while len(seen) < case.shape[0]:
        episode, rewards, done = [env.reset(seed=len(seen))[0]], [], False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(0)
            episode.append(observation)
            rewards.append(reward)
            done = terminated or truncated
        values, rewards = (
            case.critic(np.array(episode)),
            np.array(rewards, None if fault else float),
        )
        rewards[-1] += 0 if terminated else case.gamma * values[-1]
        last = np.arange(len(rewards)) == len(rewards) - 1
        seen += episode[:-1]
        result += list(advantages(case, rewards, values, values[1:], last, last))
    return pipelines.as_rows(case, seen, result)


def check(collector, layout="TB", **options):
    play = partial(collector, **options)
    return tdref.check(lambda case: play(case), against=tdref.gae, layout=layout, max_steps=8)


@pytest.mark.first_by_default
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_right_collector_passes_in_each_mode(mode):
    assert not check(vector_collector, mode=mode).unsampled


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("mode", "fault", "name"),
    [
        ("NextStep", "keeps fillers", "autoreset-filler-row"),
        ("NextStep", "done for terminated", "truncation-as-termination"),
        ("SameStep", "no final observation", "truncation-bootstraps-reset-value"),
    ],
)
def test_a_faulty_collector_is_named(mode, fault, name):
    with pytest.raises(tdref.Mismatch) as mismatch:
        check(vector_collector, mode=mode, fault=fault)
    assert mismatch.value.report.faults == [name]


def test_a_fault_is_shown_as_a_formula_though_some_rewards_are_integers():
    with pytest.raises(tdref.Mismatch) as mismatch:
        check(vector_collector, mode="SameStep", fault="done for terminated")
    assert str(mismatch.value.report.counterexample.formulas.got) == "r₀ − V₀"


def test_the_environment_keeps_float64_exact():
    report = tdref.check(
        lambda case: episode_collector(case), against=tdref.gae, dtype="float64", max_steps=8
    )
    assert not report.notes


def test_a_collector_of_whole_episodes_may_run_past_the_case():
    assert not check(episode_collector, "T").unsampled


def test_integer_rewards_from_the_environment_expose_truncation():
    with pytest.raises(tdref.Mismatch) as mismatch:
        check(episode_collector, "T", fault="keeps the reward's type")
    assert mismatch.value.report.faults == ["integer-reward-truncation"]


def stepper(case, steps=None, rollout=None, seed=lambda t: None, new_envs=False):
    """A right collector, with the habits that keep one from playing the case as it is written."""
    env, rows = pipelines.ScriptedEnv(case), []
    observation = env.reset(seed=0)[0]
    for t in range(steps or case.shape[0]):
        successor, reward, terminated, truncated, _ = env.step(0)
        done, is_last = terminated or truncated, rollout is not None and (t + 1) % rollout == 0
        rows.append((observation, successor, reward, terminated, done or is_last))
        env = pipelines.ScriptedEnv(case) if done and new_envs else env
        observation = env.reset(seed=seed(t))[0] if done else successor
    seen, successors, rewards, terminated, stops = map(np.array, zip(*rows, strict=True))
    values = case.critic(seen), case.critic(successors)
    return pipelines.as_rows(case, seen, advantages(case, rewards, *values, terminated, stops))


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("habit", "cause"),
    [
        ({"steps": 4}, "stopped after 4 of a case's 8 steps"),
        ({"rollout": 4}, "rollouts of 4 steps"),
        ({"seed": lambda t: 7}, r"reset\(seed=7\) is called for every episode"),
        ({"seed": lambda t: t}, "no seed used twice"),
        ({"new_envs": True}, "make the environment once"),
    ],
)
def test_a_collector_that_does_not_play_the_case_gets_a_usage_error(habit, cause):
    with pytest.raises(ValueError, match=cause):
        check(stepper, "T", **habit)


def test_a_collector_that_forgets_the_steps_spent_on_resets_gets_a_usage_error(monkeypatch):
    monkeypatch.setattr(pipelines, "steps_to_play", lambda case, mode: case.shape[0])
    with pytest.raises(ValueError, match="stopped after"):
        check(vector_collector, mode="NextStep")


@pytest.mark.slow
def test_a_sum_that_never_runs_is_a_fault_and_no_short_rollout():
    with pytest.raises(tdref.Mismatch):
        check(stepper, "T", rollout=1)
