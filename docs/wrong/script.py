import gymnasium as gym
import numpy as np
import torch

import tdref


def train(gamma=0.99):
    torch.manual_seed(0)
    env = gym.make("CartPole-v1")
    actor, critic = torch.nn.Linear(4, 2), torch.nn.Linear(4, 1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()])
    state, _ = env.reset(seed=0)
    for _ in range(100):
        rows = []
        for _ in range(128):
            action = torch.distributions.Categorical(logits=actor(torch.tensor(state))).sample()
            after, reward, terminated, truncated, _ = env.step(action.item())
            rows.append((state, action, reward, after, terminated))
            # wrong-successor: rows.append((state, action, reward, state, terminated))
            state = env.reset()[0] if terminated or truncated else after
        s, a, r, s2, end = (torch.tensor(np.array(x)).float() for x in zip(*rows, strict=True))
        values, order = critic(s)[:, 0], torch.randperm(128)
        targets = r + gamma * (1 - end) * critic(s2)[:, 0].detach()
        # reward-off-by-one: targets = r.roll(1) + gamma * (1 - end) * critic(s2)[:, 0].detach()
        errors = targets - values.detach()
        # advantage-not-detached: errors = targets - values
        weights = (errors - errors.mean()) / errors.std()
        logits = actor(s[order])
        # softmax-applied-twice: logits = actor(s[order]).softmax(-1)
        # softmax-over-batch: logits = actor(s[order]).log_softmax(0)
        policy = torch.distributions.Categorical(logits=logits)
        gain = weights[order] * policy.log_prob(a[order])
        # advantages-misaligned: gain = weights * policy.log_prob(a[order])
        # actions-misaligned: gain = weights[order] * policy.log_prob(a)
        # actor-gradient-reversed: gain = -weights[order] * policy.log_prob(a[order])
        loss = (values[order] - targets[order]).square()
        # targets-misaligned: loss = (values[order] - targets).square()
        # returns-from-normalized-advantages: loss = (values - (values + weights).detach()).square()
        optimiser.zero_grad()
        # gradient-not-cleared:
        (loss - gain - 0.01 * policy.entropy()).mean().backward()
        # entropy-penalized: (loss - gain + 0.01 * policy.entropy()).mean().backward()
        optimiser.step()


tdref.watch(train)
