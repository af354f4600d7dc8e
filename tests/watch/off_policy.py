"""Scripts with a replay buffer. A script is right unless it is given a bug's name."""

import copy
import random
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tests.watch.on_policy import mlp, tensor


def replay(env, act, bugs, gamma, n=1, warm_up=100, see=tensor):
    """Batches of (state, action, summed reward, last state, discount), one after each step."""
    buffer, window, length = [], deque(), 0
    state, _ = env.reset(seed=0)
    for step in range(warm_up + 3000):
        action = act(see([state])) if step > warm_up and step % 2 else env.action_space.sample()
        played = action + np.random.normal(0, 0.1, 1) if "noise not stored" in bugs else action
        if "exploration not stored" in bugs and step % 20 == 0:
            played = 1 - action
        following, reward, terminated, truncated, info = env.step(played)
        done, length = terminated or truncated, length + 1
        ended = done if "time limits end" in bugs else terminated and "no mask" not in bugs
        if "counts steps" in bugs:
            ended = done and length < env.spec.max_episode_steps
        if "own rewards" in bugs:
            reward = -1 if done else 0.1
        if "no rewards" in bugs:
            reward = 0
        if "pays for losing" in bugs and terminated:
            reward = -100
        if "last reward lost" in bugs and terminated:
            reward = 0
        if "reads statistics" in bugs and done:
            assert info["episode"]["l"] == length
        start = env.reset()[0] if done else following
        stored = start if "reset stored" in bugs else state if "state twice" in bugs else following
        if not (done and "ends lost" in bugs) and not (truncated and "time limits lost" in bugs):
            window.append((state, action, reward))
        while len(window) == n or (window and done and "crosses" not in bugs):
            total = sum(gamma**k * row[2] for k, row in enumerate(window))
            power = 1 if "not powered" in bugs else n if "short window" in bugs else len(window)
            buffer.append((*window.popleft()[:2], total, stored, gamma**power * (not ended)))
            if done and "not flushed" in bugs:
                window.clear()
        state = start if done or "stuck" not in bugs else state
        length *= not done
        if step > warm_up:
            s, a, r, last, discount = zip(*random.sample(buffer, 48), strict=True)
            yield see(s), tensor(a), tensor(r), see(last), tensor(discount)


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def follow(online, lagging, tau=0.05):
    for new, old in zip(online.parameters(), lagging.parameters(), strict=True):
        old.data = (1 - tau) * old.data + tau * new.data


class Dueling(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.trunk, self.v, self.a = nn.Linear(inputs, 32), mlp(32, 1), mlp(32, outputs)

    def forward(self, x):
        x = self.trunk(x).relu()
        return self.v(x) + self.a(x) - self.a(x).mean(1, keepdim=True)


def cart_pole():
    return gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1", max_episode_steps=60))


def dqn(
    *bugs,
    env=cart_pole,
    network=mlp,
    inputs=4,
    double=False,
    gamma=0.97,
    loss=functional.mse_loss,
    **options,
):
    env = env()
    online = network(inputs, env.action_space.n)
    lagging = online if "attached" in bugs else copy.deepcopy(online)
    optimiser = torch.optim.Adam(online.parameters())

    def act(state):
        return int(online.forward(state).argmax())

    for s, a, r, last, discount in replay(env, act, bugs, gamma, **options):
        next_q = lagging.forward(last)  # With its gradient, which no optimiser applies.
        picked = (online(last) if double else next_q).argmax(1, keepdim=True)
        later = next_q.mean(1) if "mean" in bugs else next_q.gather(1, picked)[:, 0]
        target = r + (discount > 0 if "no discount" in bugs else discount) * later
        q = online.forward(s)
        q = (
            q.max(1, keepdim=True)[0]
            if "trains the max" in bugs
            else q.gather(1, a.long()[:, None])
        )
        error = loss(q if "broadcast" in bugs else q[:, 0], target)
        if "weights broadcast" in bugs:
            error = ((q[:, 0] - target) ** 2 * torch.rand(len(q), 1)).mean()
        descend(optimiser, error)
        follow(online, lagging)


class Late(nn.Module):
    """The action joins at the second layer."""

    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Linear(3, 32), mlp(33, 1)

    def value(self, state, action):
        return self.rest(torch.cat([self.first(state).relu(), action], 1))


def twin(*bugs, critics=2, alpha=0.0, gamma=0.95):
    """DDPG, TD3, or with `alpha` SAC."""
    env = gym.make("Pendulum-v1", max_episode_steps=60)
    online = nn.ModuleList(Late() if "late" in bugs else mlp(4, 1) for _ in range(critics))
    actor = mlp(3, 2)
    lagging = copy.deepcopy(online)
    optimisers = [torch.optim.Adam(each.parameters()) for each in (actor, online)]
    log_alpha = torch.zeros((), requires_grad=True)
    tuner = torch.optim.Adam([log_alpha])
    if "steps a copy" in bugs:
        optimisers[0] = torch.optim.Adam(copy.deepcopy(actor).parameters())

    def policy(state):
        mean, spread = actor(state).chunk(2, 1)
        if not alpha:
            return 2 * mean.tanh(), 0
        normal = torch.distributions.Normal(mean, spread.exp())
        u = normal.sample() if "not reparametrised" in bugs else normal.rsample()
        slope = 0 if "no squash" in bugs else torch.log(2 * (1 - u.tanh() ** 2) + 1e-6)
        density = normal.log_prob(u.tanh() if "density after tanh" in bugs else u)
        return 2 * u.tanh(), (density - slope).sum(1)

    def values(networks, state, action):
        if "late" in bugs:
            return torch.cat([each.value(state, action) for each in networks], 1)
        return torch.cat([each(torch.cat([state, action], 1)) for each in networks], 1)

    for s, a, r, last, discount in replay(
        env, lambda x: policy(x)[0][0].detach().numpy(), bugs, gamma
    ):
        with torch.no_grad():
            action, log_prob = policy(s if "old action" in bugs else last)
            q = values(lagging, last, a if "next action unused" in bugs else action)
            q = (
                q.amax(1)
                if "max" in bugs
                else q.mean(1)
                if "mean" in bugs
                else q[:, 0]
                if "one" in bugs
                else q.amin(1)
            )
            bonus = (
                (1 if "no alpha" in bugs else alpha)
                * log_prob
                * (1 if "entropy sign" in bugs else -1)
                * ("no entropy" not in bugs)
            )
            target = r + discount * q + (gamma if "entropy unmasked" in bugs else discount) * bonus
        a = action if "trained on a′" in bugs else a
        descend(optimisers[1], (values(online, s, a) - target[:, None]).square().mean())
        action, log_prob = policy(last if "acts in s′" in bugs else s)
        action = a if "stored action" in bugs else action
        log_prob = log_prob.detach() if "entropy detached" in bugs else log_prob
        q = values(online, s, action)
        gain = (q.amax(1) if "climbs the max" in bugs else q.amin(1)) - alpha * log_prob
        descend(optimisers[0], gain.mean() if "descends" in bugs else -gain.mean())
        follow(online, lagging)
        if "tunes alpha" in bugs or "tunes alpha backwards" in bugs:
            excess = (log_prob.detach() - 1).mean()
            descend(tuner, log_alpha * (excess if "tunes alpha backwards" in bugs else -excess))


def distributional(*bugs, quantiles=False, gamma=0.9, size=11, **options):
    """C51, or QR-DQN."""
    env, online = cart_pole(), mlp(4, 2 * size)
    lagging, optimiser = copy.deepcopy(online), torch.optim.Adam(online.parameters())
    atoms, rows = torch.linspace(-2, 3, size), torch.arange(48)

    def of(network, state):
        out = network(state)
        out = out.view(-1, size, 2).mT if "actions last" in bugs else out.view(-1, 2, size)
        return (out, out.mean(2)) if quantiles else (out.softmax(2), out.softmax(2) @ atoms)

    for s, a, r, last, discount in replay(
        env, lambda x: int(of(online, x)[1].argmax()), bugs, gamma, **options
    ):
        with torch.no_grad():
            every, means = of(lagging, last)
            later = every.amax(1) if "max each" in bugs else every[rows, means.argmax(1)]
            moved = r[:, None] + discount[:, None] * (later if quantiles else atoms)
        own = of(online, s)[0][rows, a.long()]
        if quantiles:
            errors, taus = (
                moved[:, None] - own[:, :, None],
                (torch.arange(size)[:, None] + 0.5) / size,
            )
            huber = torch.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5)
            loss = (abs(taus - (errors < 0).float()) * huber).mean()
        else:
            place = (moved.clamp(-2, 3) + 2) / 0.5
            low = place.floor().clamp(max=size - 2)
            upper = 1 - (place - low) if "weights swapped" in bugs else place - low
            target = torch.zeros_like(later).scatter_add(1, low.long(), later * (1 - upper))
            loss = -(target.scatter_add(1, low.long() + 1, later * upper) * own.log()).sum(1).mean()
        descend(optimiser, loss)
        follow(online, lagging)


class Screen(gym.Env):
    """A dot that wanders over an image."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, side=24):
        self.side = side
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.integers(self.side, size=2)
        return self.step(0)[0], {}

    def step(self, action):
        self.place = (self.place + [(0, 1), (1, 0), (0, -1), (-1, 0)][action]) % self.side
        image = np.zeros(self.observation_space.shape, np.uint8)
        image[tuple(self.place)] = 200
        return image, 0.0, False, False, {}


def convolutional(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(3, 2, 4, 4), nn.Flatten(), nn.ReLU(), mlp(2 * (inputs // 4) ** 2, outputs)
    )


def pixels(images):
    return tensor(images).permute(0, 3, 1, 2) / 255
