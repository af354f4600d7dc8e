"""`gae` inside a whole jitted update with its gradient, beside the scan that JAX users write.

The critic is one linear layer, so that GAE is most of the work and a difference shows.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import tdref
from tests.benchmarks.inputs import END_RATE, GAMMA, LAM
from tests.benchmarks.timing import least_seconds, table

SHAPES = ((4, 128, 16), (1, 32, 1024), (1, 1024, 16))  # Seeds, time, environments.
UPDATES, FEATURES = 20, 4


def by_hand(rewards, values, next_values, terminated, truncated, differentiable):
    def step(running, row):
        reward, value, next_value, terminated, truncated = row
        delta = reward + GAMMA * next_value * (1 - terminated) - value
        running = delta + GAMMA * LAM * (1 - (terminated | truncated)) * running
        return running, running

    rows = rewards, values, next_values, terminated, truncated
    rows = rows if differentiable else jax.lax.stop_gradient(rows)
    return jax.lax.scan(step, jnp.zeros_like(rewards[0]), rows, reverse=True)[1]


def by_tdref(rewards, values, next_values, terminated, truncated, differentiable):
    given = {"values": values, "next_values": next_values, "gamma": GAMMA, "lam": LAM}
    flags = {"terminated": terminated, "truncated": truncated}
    return tdref.gae(rewards, **given, **flags, time_axis=0, differentiable=differentiable)


def train(gae, differentiable, weights, states, next_states, rewards, terminated, truncated):
    def loss(weights):
        values, next_values = states @ weights, next_states @ weights
        advantages = gae(rewards, values, next_values, terminated, truncated, differentiable)
        if differentiable:
            return jnp.mean(advantages**2)
        return jnp.mean((jax.lax.stop_gradient(advantages + values) - values) ** 2)

    def update(weights, _):
        return weights - 1e-3 * jax.grad(loss)(weights), None

    return jax.lax.scan(update, weights, length=UPDATES)[0]


def measure(shape, differentiable):
    rng = np.random.default_rng(0)
    weights = rng.random((shape[0], FEATURES), np.float32)
    states = rng.random((2, *shape, FEATURES), np.float32)
    flags = rng.random((2, *shape)) < END_RATE / 2
    given = jax.device_put((weights, *states, rng.random(shape, np.float32), *flags))
    calls = {}
    for gae in (by_tdref, by_hand):
        jitted = jax.jit(jax.vmap(functools.partial(train, gae, differentiable)))
        calls[gae] = lambda jitted=jitted: jitted(*given).block_until_ready()
    np.testing.assert_allclose(calls[by_tdref](), calls[by_hand](), rtol=1e-3, atol=1e-5)
    seconds = least_seconds(calls, rounds=7, budget=0.03)
    return seconds[by_tdref], seconds[by_hand]


def report():
    lines = []
    for differentiable in (False, True):
        for shape in SHAPES:
            ours, theirs = measure(shape, differentiable)
            size = " × ".join(f"{length:,}" for length in shape)
            times = [f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.2f}"]
            lines.append([f"`differentiable={differentiable}`", size, *times])
    headings = ["Advantages", "Seeds × time × batch", "tdref, ms", "By hand, ms", "Ratio"]
    return table(headings, lines, left=2)


if __name__ == "__main__":
    print(report())
