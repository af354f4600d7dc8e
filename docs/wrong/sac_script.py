import random

import gymnasium as gym
import numpy as np
import torch

import tdref


def train(gamma=0.99, alpha=0.2):
    env, actor = gym.make("Pendulum-v1", max_episode_steps=60), torch.nn.Linear(3, 1)
    critics = torch.nn.ModuleList([torch.nn.Linear(4, 1), torch.nn.Linear(4, 1)])
    optimisers = {each: torch.optim.Adam(each.parameters()) for each in (actor, critics)}

    def sample(states):
        policy = torch.distributions.Normal(actor(states), 1)
        u = policy.rsample()
        log_probs = policy.log_prob(u) - torch.log(1 - u.tanh() ** 2)
        # tanh-correction-wrong: log_probs = policy.log_prob(u)
        return 2 * u.tanh(), log_probs[:, 0]

    def values(states, actions):
        return torch.cat([critic(torch.cat([states, actions], 1)) for critic in critics], 1)

    def descend(network, loss):
        optimisers[network].zero_grad()
        loss.mean().backward()
        optimisers[network].step()

    buffer, (state, _) = [], env.reset(seed=0)
    for step in range(1000):
        action = env.action_space.sample()
        after, reward, terminated, truncated, _ = env.step(action)
        buffer.append((state, action, reward, after, terminated))
        state = env.reset()[0] if terminated or truncated else after
        if step < 200:
            continue
        batch = random.sample(buffer, 64)
        s, a, r, s2, end = (torch.tensor(np.array(x)).float() for x in zip(*batch, strict=True))
        with torch.no_grad():
            a2, log_probs = sample(s2)
            targets = r + gamma * (1 - end) * (values(s2, a2).amin(1) - alpha * log_probs)
        descend(critics, (values(s, a) - targets[:, None]).square())
        actions, log_probs = sample(s)
        q = values(s, actions).amin(1)
        # actor-follows-larger-critic: q = values(s, actions).amax(1)
        descend(actor, alpha * log_probs - q)


tdref.watch(train)
