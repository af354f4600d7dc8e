"""Other libraries' estimators, each on input already in the form and layout that suits it.

A peer is a generator of (name, call, convert): `call()` is timed, and `convert` turns its result
into [time, batch] to be compared with tdref's.
"""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import rlax
import scipy.signal
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from tianshou.algorithm.algorithm_base import _gae
from torchrl.objectives.value import functional as torchrl

GAMMA, LAM, N = 0.99, 0.95, 3
LONGEST_PYTHON_LOOP = 10_000  # Beyond this, a loop over time in Python takes seconds.
LARGEST_CONVOLUTION = 250_000  # On a million steps in float64 it ran out of 24 GiB.


def jitted(name, function, *arrays, rowwise=False):
    """A function of one sequence, or of one row, under jit and vmap."""
    if rowwise:
        flat = [jnp.asarray(array.reshape(-1, *array.shape[2:])) for array in arrays]
        mapped = jax.jit(jax.vmap(function))
        yield (
            name,
            lambda: jax.block_until_ready(mapped(*flat)),
            lambda x: x.reshape(arrays[0].shape),
        )
        return
    for axis in (1, 0):
        laid_out = [jnp.asarray(array if axis else array.swapaxes(0, 1)) for array in arrays]
        mapped = jax.jit(jax.vmap(function, in_axes=axis, out_axes=axis))
        yield (
            name,
            lambda mapped=mapped, laid_out=laid_out: jax.block_until_ready(mapped(*laid_out)),
            lambda x, axis=axis: np.asarray(x) if axis else np.swapaxes(x, -1, -2),
        )


def in_torchrl(function, weights, d, *names, loops=False):
    if loops and len(d.rewards) > LONGEST_PYTHON_LOOP:
        return
    tensors = [torch.from_numpy(getattr(d, name).T.copy()[..., None]) for name in names]

    def convert(result):
        return (result[0] if isinstance(result, tuple) else result)[..., 0].T

    yield "TorchRL", lambda: function(*weights, *tensors), convert


def gae(d):
    def estimate(rewards, discounts, values):
        return rlax.truncated_generalized_advantage_estimation(rewards, discounts, LAM, values)

    yield from jitted("rlax", estimate, d.bootstrapped_rewards, d.discounts, d.values_with_last)

    ends = d.dones.copy()
    ends[-1] = True
    flat = [x.T.ravel() for x in (d.values, d.next_values * ~d.terminated, d.rewards, ends)]
    yield "Tianshou", lambda: _gae(*flat, GAMMA, LAM), lambda x: x.reshape(ends.T.shape).T

    names = ("values", "next_values", "rewards", "dones", "terminated")
    yield from in_torchrl(
        torchrl.generalized_advantage_estimate, (GAMMA, LAM), d, *names, loops=True
    )
    if d.rewards.size <= LARGEST_CONVOLUTION:
        yield from in_torchrl(torchrl.vec_generalized_advantage_estimate, (GAMMA, LAM), d, *names)

    steps, columns = d.rewards.shape
    if steps <= LONGEST_PYTHON_LOOP and d.rewards.dtype == np.float32:
        space = gymnasium.spaces.Discrete(1)
        buffer = RolloutBuffer(steps, space, space, "cpu", LAM, GAMMA, columns)
        buffer.rewards[:], buffer.values[:] = d.bootstrapped_rewards, d.values
        buffer.episode_starts[1:] = d.dones[:-1]
        last = torch.from_numpy(d.next_values[-1])
        yield (
            "Stable-Baselines3",
            lambda: buffer.compute_returns_and_advantage(last, d.dones[-1]),
            lambda _: buffer.advantages,
        )


def td_errors(d):
    arrays = (d.values, d.rewards, d.bootstrap_discounts, d.next_values)
    yield from jitted("rlax", rlax.td_learning, *arrays, rowwise=True)
    names = ("values", "next_values", "rewards", "dones", "terminated")
    yield from in_torchrl(torchrl.td0_advantage_estimate, (GAMMA,), d, *names)


def discounted_returns(d):
    arrays = (d.bootstrapped_rewards, d.discounts, d.next_values)
    yield from jitted("rlax", rlax.discounted_returns, *arrays)


def n_step_returns(d):
    def returns(rewards, discounts, next_values):
        return rlax.n_step_bootstrapped_returns(rewards, discounts, next_values, N)

    yield from jitted("rlax", returns, d.bootstrapped_rewards, d.discounts, d.next_values)


def n_step_advantages(d):
    def advantages(rewards, discounts, values):
        return rlax.n_step_bootstrapped_returns(rewards, discounts, values[1:], N) - values[:-1]

    yield from jitted("rlax", advantages, d.bootstrapped_rewards, d.discounts, d.values_with_last)


def lambda_returns(d):
    def returns(rewards, discounts, next_values):
        return rlax.lambda_returns(rewards, discounts, next_values, LAM)

    yield from jitted("rlax", returns, d.bootstrapped_rewards, d.discounts, d.next_values)
    names = ("next_values", "rewards", "dones", "terminated")
    yield from in_torchrl(torchrl.td_lambda_return_estimate, (GAMMA, LAM), d, *names, loops=True)


def gae_from_td_errors(d):
    def sums(errors, discounts):
        return rlax.discounted_returns(errors, LAM * discounts, jnp.zeros((), errors.dtype))

    yield from jitted("rlax", sums, d.td_errors, d.discounts)


def ewma(d):
    samples = d.samples.T.copy()
    weights = np.array([[1 - LAM, 0], [1, -LAM]], samples.dtype)
    yield "SciPy", lambda: scipy.signal.lfilter(*weights, samples), np.transpose


def token_gae(d):
    """None of the four libraries has it, so this is the plain scan that a JAX user would write."""

    def step(carry, row):
        (next_value, running), (reward, value, kept) = carry, row
        advantage = reward + GAMMA * next_value - value + GAMMA * LAM * running
        carry = jnp.where(kept, value, next_value), jnp.where(kept, advantage, running)
        return carry, advantage * kept

    def scan(*rows):
        zero = jnp.zeros((), rows[0].dtype)
        return jax.lax.scan(step, (zero, zero), rows, reverse=True)[1]

    yield from jitted("a JAX scan", scan, d.rewards, d.values, d.mask)


def vtrace(d):
    def both(values, rewards, discounts, ratios):
        result = rlax.vtrace_td_error_and_advantage(
            values[:-1], values[1:], rewards, discounts, ratios
        )
        return result.errors + values[:-1], result.pg_advantage

    arrays = (d.values_with_last, d.bootstrapped_rewards, d.discounts, d.ratios)
    yield from jitted("rlax", both, *arrays)


def retrace(d):
    def returns(q, next_values, rewards, discounts, ratios):
        traces = LAM * jnp.minimum(ratios[1:], 1)
        return rlax.general_off_policy_returns_from_q_and_v(
            q[1:], next_values, rewards, discounts, traces
        )

    arrays = (d.action_values, d.next_values, d.bootstrapped_rewards, d.discounts, d.ratios)
    yield from jitted("rlax", returns, *arrays)


def targets(function, *names):
    """rlax returns the error, which against an estimate of zero is the target."""

    def peer(d):
        def target(reward, discount, *rest):
            return function(jnp.zeros_like(rest[0]), 0, reward, discount, *rest)

        arrays = (d.rewards, d.bootstrap_discounts, *(getattr(d, name) for name in names))
        yield from jitted("rlax", target, *arrays, rowwise=True)

    return peer


PEERS = {
    peer.__name__: peer
    for peer in (
        gae, td_errors, discounted_returns, n_step_returns, n_step_advantages, lambda_returns,
        gae_from_td_errors, ewma, token_gae, vtrace, retrace,
    )
} | {
    "sarsa_targets": targets(rlax.sarsa, "next_q", "next_actions"),
    "q_learning_targets": targets(rlax.q_learning, "next_q"),
    "expected_sarsa_targets": targets(rlax.expected_sarsa, "next_q", "next_policy"),
    "double_q_targets": targets(rlax.double_q_learning, "next_target_q", "next_q"),
}  # fmt: skip
