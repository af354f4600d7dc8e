"""Right scripts whose parts can be replaced one at a time, by a bug or by a harmless rewrite."""

import copy
import random
from collections import deque
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical, Normal

from tests.watch.off_policy import cart_pole, descend, follow, replay
from tests.watch.on_policy import mlp, tensor

GAMMA, LAM, CLIP = 0.98, 0.9, 0.2


def gae(b):
    """`b` is a rollout. Its `ends` are terminations, and its `stops` are ends of either kind."""
    errors = b.rewards + GAMMA * (1 - b.ends) * b.next_values - b.values
    advantages, running = torch.zeros_like(errors), 0
    for t in reversed(range(len(errors))):
        advantages[t] = running = errors[t] + GAMMA * LAM * (1 - b.stops[t]) * running
    return advantages


def clipped(ratio, advantage):
    return torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)


def categorical(logits):
    return Categorical(logits=logits)


def gaussian(mean):
    return torch.distributions.Independent(Normal(mean, 0.5), 1)


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=60)


def standardised(values):
    return (values - values.mean()) / (values.std() + 1e-8)


class RunningStatistics:
    """Of all the numbers so far."""

    def __init__(self):
        self.seen, self.mean, self.std = [], 0.0, 1.0

    def update(self, numbers):
        self.seen += np.ravel(numbers).tolist()
        self.mean = float(np.mean(self.seen))
        self.std = float(np.std(self.seen)) if len(self.seen) > 1 else 1.0


def scaled_by_running_deviation():
    statistics = RunningStatistics()

    def scale(reward, state):
        statistics.update(reward)
        return reward / (statistics.std + 1e-8)

    return scale


def ppo_with(
    *,
    env=cart_pole,
    horizon=64,
    policy=categorical,
    log_prob=None,
    stored=lambda action: action,
    reward_of=lambda reward, state: reward,
    estimate=gae,
    normalised=None,
    ratio_of=lambda new, old: (new - old).exp(),
    objective=clipped,
    entropy_weight=0.01,
    value_loss=nn.functional.mse_loss,
    optimiser_of=lambda actor, critic: torch.optim.Adam(
        [*actor.parameters(), *critic.parameters()]
    ),
    update=descend,
    before_update=lambda env, act: None,
    network=mlp,
):
    env = env()
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    size = env.observation_space.shape[0]
    actor, critic = mlp(size, 2 if is_discrete else 1), network(size, 1)
    optimiser, statistics = optimiser_of(actor, critic), RunningStatistics()
    state, _ = env.reset(seed=0)

    def act(state):
        with torch.no_grad():
            distribution = policy(actor(tensor(state)))
            action = distribution.sample()
            return action, distribution.log_prob(action)

    for _ in range(40):
        rows = []
        for _ in range(horizon):
            action, old = act(state)
            following, reward, terminated, truncated, _ = env.step(action.numpy())
            done, reward = terminated or truncated, reward_of(reward, following)
            rows.append((state, stored(action), old, reward, following, terminated, done))
            state = env.reset()[0] if done else following
        if (restart := before_update(env, act)) is not None:
            state, rows[-1] = restart, (*rows[-1][:-1], True)
        states, actions, olds, rewards, nexts, ends, stops = map(tensor, zip(*rows, strict=True))
        with torch.no_grad():
            values, next_values = critic(states)[:, 0], critic(nexts)[:, 0]
        if normalised == "values":
            values, next_values = (
                x * statistics.std + statistics.mean for x in (values, next_values)
            )
        batch = {"rewards": rewards, "values": values, "next_values": next_values}
        advantages = estimate(SimpleNamespace(ends=ends, stops=stops, **batch))
        returns = advantages + values
        if normalised:
            statistics.update(returns.numpy())
            returns = (returns - statistics.mean) / statistics.std
        for rows in (*torch.randperm(horizon).chunk(2), *torch.randperm(horizon).chunk(2)):
            output = actor(states[rows])
            distribution = policy(output)
            played = actions[rows]
            new = log_prob(output, played) if log_prob else distribution.log_prob(played)
            gain = objective(ratio_of(new, olds[rows]), standardised(advantages[rows])).mean()
            loss = value_loss(critic(states[rows])[:, 0], returns[rows]) - gain
            update(optimiser, loss - entropy_weight * distribution.entropy().mean())


def greedy(b):
    return b.rewards + b.discounts * b.next_q.amax(1)


def dqn_with(
    *,
    target=greedy,
    network=mlp,
    q_of=lambda network, states: network(states),
    refresh=follow,
    steps=3000,
    n=1,
    bugs=(),
):
    online = network(4, 2)
    lagging, optimiser = copy.deepcopy(online), torch.optim.Adam(online.parameters())

    def act(state):
        return int(q_of(online, state).argmax())

    batches = replay(cart_pole(), act, bugs, GAMMA, n=n)
    for _, (s, a, r, last, discounts) in zip(range(steps), batches, strict=False):
        with torch.no_grad():
            batch = {
                "states": s,
                "actions": a.long()[:, None],
                "rewards": r,
                "discounts": discounts,
            }
            tables = {"q": q_of(lagging, s), "next_q": q_of(lagging, last)}
            targets = target(SimpleNamespace(**batch, **tables))
        descend(
            optimiser,
            (q_of(online, s).gather(1, a.long()[:, None])[:, 0] - targets).square().mean(),
        )
        lagging = refresh(online, lagging) or lagging


class Streams(nn.Module):
    """A dueling network whose streams are added outside any `forward`."""

    def __init__(self, inputs, actions, atoms=1):
        super().__init__()
        self.trunk, self.actions = nn.Linear(inputs, 32), actions
        self.v, self.a = mlp(32, atoms), mlp(32, actions * atoms)

    def outputs(self, states):
        features = self.trunk(states).relu()
        advantages = self.a(features).view(len(states), self.actions, -1)
        return self.v(features)[:, None] + advantages - advantages.mean(1, keepdim=True)


def windows(env, act, n, bugs):
    """Batches with a one-step and an n-step transition for each state."""
    buffer, window, (state, _) = [], deque(), env.reset(seed=0)
    for step in range(3000):
        action = act(tensor([state])) if step % 2 else env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        window.append((state, action, reward, following, GAMMA * (not terminated)))
        done = terminated or truncated
        while len(window) == n or (window and done):
            total = sum(GAMMA**k * row[2] for k, row in enumerate(window))
            power = n if "short window" in bugs else len(window)
            buffer.append((*window.popleft(), total, following, GAMMA**power * (not terminated)))
        state = env.reset()[0] if done else following
        if step > 100:
            yield map(tensor, zip(*random.sample(buffer, 48), strict=True))


def rainbow(*bugs, n_step=3, size=11):
    """Dueling, double C51 with weighted samples, and the sum of a one-step and an n-step loss."""
    online, atoms, rows = Streams(4, 2, size), torch.linspace(-2, 3, size), torch.arange(48)
    lagging, optimiser = copy.deepcopy(online), torch.optim.Adam(online.parameters())

    def best_actions(states):
        return (online.outputs(states).softmax(2) @ atoms).argmax(1)

    def losses(states, actions, rewards, last, discounts):
        with torch.no_grad():
            later = lagging.outputs(last).softmax(2)[rows, best_actions(last)]
            places = ((rewards[:, None] + discounts[:, None] * atoms).clamp(-2, 3) + 2) / 0.5
            shares = (1 - (places[:, :, None] - torch.arange(size)).abs()).clamp(min=0)
            target = (later[:, :, None] * shares).sum(1)
        return -(target * online.outputs(states).log_softmax(2)[rows, actions.long()]).sum(1)

    for s, a, *both in windows(cart_pole(), lambda x: int(best_actions(x)), n_step, bugs):
        weights = torch.rand(48) + 0.5
        descend(optimiser, (weights * (losses(s, a, *both[:3]) + losses(s, a, *both[3:]))).mean())
        follow(online, lagging)


def two_targets_for_one_output(n_step=3):
    online = mlp(4, 2)
    lagging, optimiser = copy.deepcopy(online), torch.optim.Adam(online.parameters())
    for s, a, *both in windows(cart_pole(), lambda x: int(online(x).argmax()), n_step, ()):
        q = online(s).gather(1, a.long()[:, None])[:, 0]
        targets = [r + d * lagging(last).amax(1).detach() for r, last, d in (both[:3], both[3:])]
        descend(optimiser, sum(nn.functional.mse_loss(q, target) for target in targets))
        follow(online, lagging)


def discrete_sac(*, in_target=torch.amin, in_actor=torch.amin, alpha=0.3):
    actor, online = mlp(4, 2), nn.ModuleList([mlp(4, 2), mlp(4, 2)])
    lagging = copy.deepcopy(online)
    optimisers = [torch.optim.Adam(each.parameters()) for each in (actor, online)]

    def soft_values(critics, states, combine):
        log_probs = actor(states).log_softmax(1)
        q = combine(torch.stack([critic(states) for critic in critics]), 0).detach()
        return (log_probs.exp() * (q - alpha * log_probs)).sum(1)

    def act(state):
        return int(Categorical(logits=actor(state)).sample())

    for s, a, r, last, discounts in replay(cart_pole(), act, (), GAMMA):
        targets = (r + discounts * soft_values(lagging, last, in_target)).detach()
        errors = [critic(s).gather(1, a.long()[:, None])[:, 0] - targets for critic in online]
        descend(optimisers[1], sum(error.square().mean() for error in errors))
        descend(optimisers[0], -soft_values(online, s, in_actor).mean())
        follow(online, lagging)


def sac_with_state_values(alpha=0.3):
    """The first version of SAC: both Q functions bootstrap from one target network of V."""
    actor, value, critics = mlp(3, 1), mlp(3, 1), nn.ModuleList([mlp(4, 1), mlp(4, 1)])
    lagging = copy.deepcopy(value)
    optimisers = [torch.optim.Adam(each.parameters()) for each in (critics, actor, value)]

    def q_values(state, action):
        return torch.cat([critic(torch.cat([state, action], 1)) for critic in critics], 1)

    def act(state):
        return gaussian(actor(state)).sample()[0].numpy()

    for s, a, r, last, discount in replay(pendulum(), act, (), GAMMA):
        target = r + discount * lagging(last)[:, 0].detach()
        descend(optimisers[0], (q_values(s, a) - target[:, None]).square().mean())
        policy = gaussian(actor(s))
        action = policy.rsample()
        soft_value = q_values(s, action).amin(1) - alpha * policy.log_prob(action).reshape(-1)
        descend(optimisers[1], -soft_value.mean())
        descend(optimisers[2], (value(s)[:, 0] - soft_value.detach()).square().mean())
        follow(value, lagging)


def vector_a2c(*bugs, horizon=32):
    """With all three bugs, this has the form of the vector A2C in Gymnasium's tutorials."""
    envs = gym.make_vec("CartPole-v1", 4, max_episode_steps=60)
    actor, critic = mlp(4, 2), mlp(4, 1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()])
    (state, _), done = envs.reset(seed=0), np.zeros(4, bool)
    for _ in range(100):
        rows = []
        for _ in range(horizon):
            policy, value = Categorical(logits=actor(tensor(state))), critic(tensor(state))[:, 0]
            action = policy.sample()
            state, reward, terminated, truncated, _ = envs.step(action.numpy())
            real, done = ~done | ("fillers" in bugs), terminated | truncated
            rows.append(
                (value, policy.log_prob(action), *map(tensor, (reward, terminated, done, real)))
            )
        values, log_probs, rewards, ends, stops, real = map(torch.stack, zip(*rows, strict=True))
        stops = ends if "time limits ignored" in bugs else stops
        following = torch.cat([values[1:], critic(tensor(state)).T])
        following = following if "attached" in bugs else following.detach()
        advantages, running = [0 * values[-1]] * horizon, 0
        for t in reversed(range(horizon - ("last step skipped" in bugs))):
            error = rewards[t] + GAMMA * (1 - ends[t]) * following[t] - values[t]
            advantages[t] = error + GAMMA * LAM * (1 - stops[t]) * running
            running = advantages[t] if "attached" in bugs else advantages[t].detach()
        advantages = torch.stack(advantages)
        descend(optimiser, (real * (advantages**2 - advantages.detach() * log_probs)).mean())


def episodic_actor_critic(*bugs, length=None, by_time=False, env=cart_pole, policy=categorical):
    """One update for each episode. With a `length`, it never looks at the flags."""
    env = env()
    size, outputs = env.observation_space.shape[0], 2 if policy is categorical else 1
    actor, critic = mlp(size, outputs), mlp(size, 1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()])
    for _ in range(300):
        (state, _), rows, done = env.reset(), [], False
        while not done:
            action = policy(actor(tensor(state))).sample()
            following, reward, terminated, truncated, _ = env.step(action.numpy())
            done = len(rows) + 1 == length if length else terminated or truncated
            ends = done if "time limits end" in bugs else terminated and not length
            rows.append((state, action, reward, following, ends, done))
            state = following
        states, actions, rewards, nexts, ends, stops = map(tensor, zip(*rows, strict=True))
        values = critic(states)[:, 0]
        batch = {"values": values.detach(), "next_values": critic(nexts)[:, 0].detach()}
        advantages = gae(SimpleNamespace(rewards=rewards, ends=ends, stops=stops, **batch))
        returns = advantages + values.detach()
        if "monte carlo critic" in bugs:
            powers = torch.arange(len(rows))
            returns = (GAMMA ** (powers - powers[:, None]).float()).triu() @ rewards
        weights = advantages * GAMMA ** torch.arange(len(rows)) if by_time else advantages
        gain = weights * policy(actor(states)).log_prob(actions)
        errors = (values - returns).square()
        if "harmless broadcast" in bugs:
            errors = (values - 0.5 * (returns + values.detach())).square()[:, None]
        descend(optimiser, (errors - gain).mean())
