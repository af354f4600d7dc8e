import copy
import random

import gymnasium as gym
import numpy as np
import torch

import tdref


def train(gamma=0.99, tau=0.005):
    env, online = gym.make("CartPole-v1", max_episode_steps=60), torch.nn.Linear(4, 2)
    lagging, optimiser = copy.deepcopy(online), torch.optim.Adam(online.parameters())
    buffer, (state, _) = [], env.reset(seed=0)
    for _ in range(400):
        action = env.action_space.sample()
        after, reward, terminated, truncated, _ = env.step(action)
        buffer.append((state, action, reward, after, terminated))
        state = env.reset()[0] if terminated or truncated else after
        batch = random.choices(buffer, k=64)
        s, a, r, s2, end = (torch.tensor(np.array(x)).float() for x in zip(*batch, strict=True))
        later = lagging(s2).amax(1)
        # min-in-place-of-max: later = lagging(s2).amin(1)
        # mean-in-place-of-max: later = lagging(s2).mean(1)
        # wrong-next-action: later = lagging(s2)[range(64), online(s).argmax(1)]
        errors = online(s)[range(64), a.long()] - (r + gamma * (1 - end) * later.detach())
        optimiser.zero_grad()
        errors.square().mean().backward()
        optimiser.step()
        for old, new in zip(lagging.parameters(), online.parameters(), strict=True):
            old.data = (1 - tau) * old.data + tau * new.data
            # polyak-weights-swapped: old.data = tau * old.data + (1 - tau) * new.data
            # target-network-not-updated: new.data = (1 - tau) * new.data + tau * old.data


tdref.watch(train)
