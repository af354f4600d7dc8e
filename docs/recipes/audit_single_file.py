"""One rollout of a single-file PPO script. The audit is the last statement."""

import gymnasium as gym
import torch

import tdref

GAMMA, GAE_LAMBDA, STEPS, ENVS = 0.99, 0.95, 128, 4
torch.manual_seed(0)
envs = gym.make_vec("CartPole-v1", ENVS, "sync", {"autoreset_mode": "SameStep"})
actor, critic = torch.nn.Linear(4, 2), torch.nn.Linear(4, 1)

rewards, values, dones, advantages = torch.zeros(4, STEPS, ENVS)
obs, next_done = torch.tensor(envs.reset(seed=0)[0]), torch.zeros(ENVS)
with torch.no_grad():
    for t in range(STEPS):
        values[t], dones[t] = critic(obs).flatten(), next_done  # The flag of the step before.
        action = torch.distributions.Categorical(logits=actor(obs)).sample()
        obs, rewards[t], terminated, truncated = map(torch.tensor, envs.step(action.numpy())[:4])
        next_done = (terminated | truncated).float()

    next_value = critic(obs).flatten()
    following, goes_on, running = next_value, 1 - next_done, 0
    for t in reversed(range(STEPS)):
        delta = rewards[t] + GAMMA * following * goes_on - values[t]
        advantages[t] = running = delta + GAMMA * GAE_LAMBDA * goes_on * running
        following, goes_on = values[t], 1 - dones[t]

report = tdref.audit(
    advantages=advantages,
    rewards=rewards,
    values=values,
    last_value=next_value,
    episode_starts=dones,  # Stored before the step, so it marks an episode's first row.
    last_done=next_done,
    gamma=GAMMA,
    lam=GAE_LAMBDA,
    time_axis=0,
)
print(report)
