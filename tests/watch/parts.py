"""Parts to put into the scripts of `variations.py`. Some are bugs, and some are right."""

import copy
from functools import partial

import gymnasium as gym
import torch
from torch import nn

from tests.watch.off_policy import (
    dqn,
)
from tests.watch.on_policy import cart_poles
from tests.watch.variations import (
    GAMMA,
    LAM,
    dqn_with,
    gae,
    greedy,
    ppo_with,
)


def log_softmax_of(logits, actions):
    return logits.log_softmax(1).gather(1, actions.long()[:, None])[:, 0]


def shaped(reward, state):
    return reward + 0.5 * abs(state[0]) - state[2] ** 2


def evaluate(env, act):
    """Plays an episode on the training environment, and then starts a new one."""
    (state, _), done = env.reset(), False
    while not done:
        state, _, terminated, truncated, _ = env.step(act(state)[0].numpy())
        done = terminated or truncated
    return env.reset()[0]


def under_autocast():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        ppo_with()


def spectral(normalise):
    return lambda inputs, outputs: nn.Sequential(
        normalise(nn.Linear(inputs, 32)), nn.Tanh(), normalise(nn.Linear(32, outputs))
    )


def maximizing(actor, critic):
    return torch.optim.Adam([*actor.parameters(), *critic.parameters()], maximize=True)


def clear_before_step(optimiser, loss):
    loss.backward()
    optimiser.zero_grad()
    optimiser.step()


def without_backward(optimiser, loss):
    weights = optimiser.param_groups[0]["params"]
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        weight.grad = gradient
    optimiser.step()


def stepped_in_two_calls():
    envs = cart_poles("NextStep", partial(gym.vector.AsyncVectorEnv, context="fork"))

    def step(actions):
        envs.step_async(actions)
        return envs.step_wait()

    envs.step = step
    return envs


def changed_gae(**changes):
    """GAE on a rollout in which some arrays are replaced by functions of the rollout."""

    def estimate(rollout):
        changed = copy.copy(rollout)
        vars(changed).update({name: change(rollout) for name, change in changes.items()})
        return gae(changed)

    return estimate


def last_termination_lost(rollout):
    return torch.cat([rollout.ends[:-1], torch.zeros(1)])


def td_errors(b):
    return b.rewards + GAMMA * (1 - b.ends) * b.next_values - b.values


def forward_sum(b):
    advantages, running = td_errors(b), 0
    for t in range(len(advantages)):
        advantages[t] = running = advantages[t] + GAMMA * LAM * running
        running = running * (1 - b.stops[t])
    return advantages


def alternating_sum(b):
    advantages, running = td_errors(b), 0
    for t in reversed(range(len(advantages))):
        advantages[t] = running = advantages[t] - GAMMA * LAM * (1 - b.stops[t]) * running
    return advantages


def upgo(b):
    """The sum goes on only through steps that did better than the critic expected."""
    advantages, running = td_errors(b), 0
    for t in reversed(range(len(advantages))):
        advantages[t] = advantages[t] + GAMMA * (1 - b.stops[t]) * running
        running = advantages[t].clamp(min=0)
    return advantages


def overwrites_last_step():
    """Where an episode starts at t, step t − 1 is closed. At t = 0 that is the last step."""
    previous_stops = [0]

    def estimate(rollout):
        advantages = gae(rollout)
        if previous_stops.pop():
            advantages[-1] = rollout.rewards[-1] - rollout.values[-1] + rollout.values[0]
        previous_stops.append(rollout.stops[-1])
        return advantages

    return ppo_with(estimate=estimate)


def munchausen(b, tau=0.03):
    own = tau * (b.q / tau).log_softmax(1).gather(1, b.actions)[:, 0]
    return b.rewards + 0.9 * own.clamp(-1, 0) + b.discounts * tau * (b.next_q / tau).logsumexp(1)


def advantage_learning(b):
    return greedy(b) - 0.5 * (b.q.amax(1) - b.q.gather(1, b.actions)[:, 0])


def with_value(value_of):
    return partial(dqn_with, target=lambda b: b.rewards + b.discounts * value_of(b))


def class_default():
    gamma = 0.99

    class Agent:
        def __init__(self, gamma=0.9):
            self.gamma = gamma

    dqn(gamma=Agent().gamma)
    return gamma
