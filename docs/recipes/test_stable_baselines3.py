from unittest import mock

import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import NStepReplayBuffer, RolloutBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch.nn import functional

import tdref
from tdref import pipelines

GAE = {"against": tdref.gae, "returns": ("advantages", "returns"), "layout": "TB"}
SMALL = {"policy_kwargs": {"net_arch": []}, "device": "cpu"}


def rollout_buffer(case, bootstrapped_rewards, last_value, last_done, gamma, lam):
    env, (length, columns) = pipelines.ScriptedEnv(case), case.shape
    spaces = env.observation_space, env.action_space
    buffer = RolloutBuffer(length, *spaces, gamma=gamma, gae_lambda=lam, n_envs=columns)
    for step, reward in zip(case.steps, bootstrapped_rewards, strict=True):
        value, zeros = torch.tensor(step.value), torch.zeros(columns)
        buffer.add(step.observation, zeros.numpy(), reward, step.episode_start, value, zeros)
    buffer.compute_returns_and_advantage(torch.tensor(last_value), last_done)
    return buffer.advantages, buffer.returns


def ppo(case, env):
    length, columns = case.shape
    sizes = {"n_steps": length, "batch_size": length * columns, "n_epochs": 1}
    rates = {"gamma": case.gamma, "gae_lambda": case.lam}
    model = PPO("MlpPolicy", env, normalize_advantage=False, **sizes, **rates, **SMALL)
    model.policy.value_net = pipelines.LookupCritic(case)
    model.set_logger(Logger(None, []))
    buffer = model.learn(length * columns).rollout_buffer
    env.close()
    return pipelines.as_rows(case, buffer.observations, buffer.advantages, buffer.returns)


def ppo_in_one_process(case):
    return ppo(case, DummyVecEnv(pipelines.env_fns(case)))


def ppo_in_subprocesses(case):
    return ppo(case, SubprocVecEnv(pipelines.env_fns(case), start_method="fork"))


def n_step_buffer(case, gamma, n):
    env, (length, columns) = pipelines.ScriptedEnv(case), case.shape
    spaces, actions = (env.observation_space, env.action_space), np.zeros(columns)
    buffer = NStepReplayBuffer(length * columns, *spaces, n_envs=columns, n_steps=n, gamma=gamma)
    for step in pipelines.wrapping_steps(case):
        infos = [{"TimeLimit.truncated": flag} for flag in step.truncated & ~step.terminated]
        buffer.add(step.observation, step.next_observation, actions, step.reward, step.done, infos)
    batch = buffer.sample(pipelines.draws_to_cover(case))
    return pipelines.replay_targets(
        case,
        observations=batch.observations,
        rewards=batch.rewards,
        next_observations=batch.next_observations,
        terminated=batch.dones,
        discounts=batch.discounts,
    )


def dqn(case, gamma, n):
    env, steps = DummyVecEnv(pipelines.env_fns(case)), case.shape[0] * case.shape[1]
    sizes = {"buffer_size": steps, "learning_starts": steps, "train_freq": 1}
    model = DQN("MlpPolicy", env, gamma=gamma, n_steps=n, **sizes, **SMALL)
    model.set_logger(Logger(None, []))
    model.learn(steps)
    model.q_net_target = pipelines.LookupCritic(case)
    model.q_net = mock.Mock(wraps=model.q_net)  # Two spies see the observations and the targets.
    with mock.patch.object(functional, "smooth_l1_loss", wraps=functional.smooth_l1_loss) as loss:
        model.train(gradient_steps=1, batch_size=pipelines.draws_to_cover(case))
    return pipelines.as_rows(case, model.q_net.call_args.args[0], loss.call_args.args[1])


def test_rollout_buffer():
    """`RolloutBuffer`, given bootstrapped rewards"""
    tdref.check(rollout_buffer, **GAE)


def test_ppo_in_one_process():
    """`collect_rollouts` with `DummyVecEnv`"""
    tdref.check(ppo_in_one_process, **GAE, max_steps=130)


def test_ppo_in_subprocesses():
    """`collect_rollouts` with `SubprocVecEnv`"""
    tdref.check(ppo_in_subprocesses, **GAE, max_steps=130)


def test_n_step_buffer():
    """`NStepReplayBuffer`"""
    tdref.check(n_step_buffer, against=tdref.n_step_returns, layout="TB", max_steps=130)


def test_dqn():
    """`DQN`'s one-step and n-step target"""
    tdref.check(dqn, against=tdref.q_learning_targets, layout="TB", max_steps=130)
