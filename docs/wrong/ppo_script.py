import gymnasium as gym
import numpy as np
import torch
from torch.distributions import Normal

import tdref


def train(gamma=0.99, lam=0.95, clip=0.2):
    env = gym.make("Pendulum-v1")
    actor, critic = torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()])
    state, _ = env.reset(seed=0)
    for _ in range(100):
        rows = []
        for _ in range(128):
            policy = Normal(actor(torch.tensor(state)), 1)
            action = policy.sample().numpy()
            # clipped-action-stored: action = policy.sample().numpy().clip(-2, 2)
            after, reward, terminated, truncated, _ = env.step(action.clip(-2, 2))
            rows.append((state, action, reward, after, terminated, terminated or truncated))
            state = env.reset()[0] if terminated or truncated else after
        s, a, r, s2, end, stop = (
            torch.tensor(np.array(x)).float() for x in zip(*rows, strict=True)
        )
        with torch.no_grad():
            old, values = Normal(actor(s), 1).log_prob(a)[:, 0], critic(s)[:, 0]
            errors = r + gamma * (1 - end) * critic(s2)[:, 0] - values
        advantages, running = torch.zeros(128), 0
        for t in reversed(range(128)):
            # last-step-skipped: for t in reversed(range(127)):
            advantages[t] = running = errors[t] + gamma * lam * (1 - stop[t]) * running
        for _ in range(2):
            new = Normal(actor(s), 1).log_prob(a)[:, 0]
            ratio = (new - old).exp()
            # wrong-old-log-probs: ratio = (new - new.detach()).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
            optimiser.zero_grad()
            ((critic(s)[:, 0] - advantages - values).square() - gain).mean().backward()
            optimiser.step()


tdref.watch(train)
