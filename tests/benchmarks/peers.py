"""What tdref is timed against: other libraries, and the few lines that people write themselves.

Each peer takes the arrays that tdref takes, so it pays for turning flags into discounts. None of
them validates anything.
"""

import jax
import jax.numpy as jnp
import numpy as np
import rlax
import scipy.signal
import torch
from tianshou.algorithm.algorithm_base import _gae
from torchrl.objectives.value import functional as torchrl

from tests.benchmarks.inputs import BETA, GAMMA, GROUP_SIZE, LAM, POINTS, N

LONGEST_PYTHON_LOOP = 200  # Beyond this, a loop over time in Python is far behind the others.


class OneSequence:
    """JAX functions of one sequence, which are timed under `jit` and `vmap`."""

    def gae(rewards, values, next_values, terminated, truncated):
        errors = rewards + jnp.where(terminated, 0, GAMMA * next_values) - values
        return OneSequence.gae_from_td_errors(errors, terminated, truncated)

    def gae_from_td_errors(td_errors, terminated, truncated):
        decays = jnp.where(terminated | truncated, 0, GAMMA * LAM).astype(td_errors.dtype)
        return rlax.discounted_returns(td_errors, decays, jnp.zeros((), td_errors.dtype))

    def discounted_returns(rewards, next_values, **flags):
        return rlax.discounted_returns(*_for_rlax(rewards, next_values, **flags), next_values)

    def lambda_returns(rewards, next_values, **flags):
        return rlax.lambda_returns(*_for_rlax(rewards, next_values, **flags), next_values, LAM)

    def q_lambda_returns(rewards, next_q, **flags):
        return OneSequence.lambda_returns(rewards, next_q.max(-1), **flags)

    def n_step_returns(rewards, next_values, **flags):
        rewards, discounts = _for_rlax(rewards, next_values, **flags)
        return rlax.n_step_bootstrapped_returns(rewards, discounts, next_values, N)

    def n_step_advantages(values, **others):
        return OneSequence.n_step_returns(**others) - values

    def vtrace(rewards, values, next_values, ratios, **flags):
        rewards, discounts = _for_rlax(rewards, next_values, **flags)
        both = rlax.vtrace_td_error_and_advantage(values, next_values, rewards, discounts, ratios)
        return both.errors + values, both.pg_advantage

    def retrace(rewards, action_values, next_values, ratios, **flags):
        rewards, discounts = _for_rlax(rewards, next_values, **flags)
        traces = LAM * jnp.minimum(ratios[1:], 1)
        return rlax.general_off_policy_returns_from_q_and_v(
            action_values[1:], next_values, rewards, discounts, traces
        )

    def ewma(samples):
        def step(average, sample):
            average = LAM * average + (1 - LAM) * sample
            return average, average

        return jax.lax.scan(step, jnp.zeros((), samples.dtype), samples)[1]

    def token_gae(rewards, values, mask):
        def step(carry, token):
            (next_value, running), (reward, value, kept) = carry, token
            advantage = reward + GAMMA * next_value - value + GAMMA * LAM * running
            carry = jnp.where(kept, value, next_value), jnp.where(kept, advantage, running)
            return carry, advantage * kept

        zero = jnp.zeros((), rewards.dtype)
        return jax.lax.scan(step, (zero, zero), (rewards, values, mask), reverse=True)[1]

    def turn_gae(rewards, values, mask):
        def step(carry, token):
            (later_rewards, next_value, running), (reward, value, starts) = carry, token
            reward += later_rewards
            advantage = reward + GAMMA * next_value - value + GAMMA * LAM * running
            at_start, inside = (0, value, advantage), (reward, next_value, running)
            return _choose(starts, at_start, inside), advantage

        def spread(held, token):
            *results, starts = token
            held = _choose(starts, results, held)
            return held, held

        zero = jnp.zeros((), rewards.dtype)
        starts = mask & ~jnp.pad(mask[:-1], (1, 0))
        tokens = rewards * mask, values, starts
        advantages = jax.lax.scan(step, (zero, zero, zero), tokens, reverse=True)[1]
        both = jax.lax.scan(spread, (zero, zero), (advantages, advantages + values, starts))[1]
        return both[0] * mask, both[1] * mask


def _choose(flag, if_true, if_false):
    return tuple(jnp.where(flag, *pair) for pair in zip(if_true, if_false, strict=True))


def _for_rlax(rewards, next_values, terminated, truncated):
    """rlax has one discount for both ends, so a truncated step's reward takes its bootstrap."""
    rewards = rewards + jnp.where(truncated & ~terminated, GAMMA * next_values, 0)
    return rewards, jnp.where(terminated | truncated, 0, GAMMA).astype(rewards.dtype)


class Lines:
    """Whole-array formulas. `xp` is NumPy, torch or `jax.numpy`, and the last runs under `jit`."""

    def td_errors(xp, rewards, values, next_values, terminated):
        return _target(rewards, next_values, terminated) - values

    def sarsa_targets(xp, rewards, next_q, next_actions, terminated):
        return _target(rewards, _pick(xp, next_q, next_actions), terminated)

    def q_learning_targets(xp, rewards, next_q, terminated):
        return _target(rewards, xp.amax(next_q, -1), terminated)

    def expected_sarsa_targets(xp, rewards, next_q, next_policy, terminated):
        return _target(rewards, (next_q * next_policy).sum(-1), terminated)

    def double_q_targets(xp, rewards, next_q, next_target_q, terminated):
        return _target(rewards, _pick(xp, next_target_q, next_q.argmax(-1)), terminated)

    def td3_targets(xp, rewards, next_critics, terminated):
        return _target(rewards, xp.minimum(next_critics[:, 0], next_critics[:, 1]), terminated)

    def sac_targets(xp, rewards, next_critics, next_log_probs, terminated):
        least = xp.minimum(next_critics[:, 0], next_critics[:, 1])
        return _target(rewards, least - BETA * next_log_probs, terminated)

    def quantile_targets(xp, rewards, next_quantiles, terminated):
        best = next_quantiles[xp.arange(len(rewards)), next_quantiles.sum(-1).argmax(-1)]
        return _target(rewards[:, None], best, terminated[:, None])

    def categorical_targets(xp, rewards, next_probs, atoms, terminated):
        """It assumes evenly spaced atoms."""
        rows = xp.arange(len(rewards))
        masses = next_probs[rows, (next_probs @ atoms).argmax(-1)]
        moved = _target(rewards[:, None], atoms, terminated[:, None]).clip(-10, 10)
        places = (moved + 10) * ((POINTS - 1) / 20)
        below = xp.floor(places).clip(0, POINTS - 2)
        upper_masses = masses * (places - below)
        indices = below.long() if xp is torch else below.astype("int32")
        indices = (indices + POINTS * rows[:, None]).ravel()
        lower = _sum_by(xp, indices, (masses - upper_masses).ravel(), len(indices))
        upper = _sum_by(xp, indices + 1, upper_masses.ravel(), len(indices))
        return (lower + upper).reshape(masses.shape)

    def grpo_advantages(xp, scores, groups):
        counts, totals = _counts_and_totals(xp, scores, groups)
        centred = scores - (totals / counts)[groups]
        variances = _sum_by(xp, groups, centred**2, len(counts)) / (counts - 1)
        return centred / (xp.sqrt(variances) + 1e-6)[groups]

    def rloo_advantages(xp, scores, groups):
        counts, totals = _counts_and_totals(xp, scores, groups)
        return scores - (totals[groups] - scores) / (counts - 1)[groups]

    def whiten(xp, values, mask):
        count = mask.sum(dtype=values.dtype)
        centred = (values - (values * mask).sum() / count) * mask
        return centred / xp.sqrt((centred**2).sum() / (count - 1) + 1e-8)

    def token_returns(xp, rewards, mask):
        """It assumes γ = 1 and padding on the right."""
        return xp.flip(xp.flip(rewards * mask, (1,)).cumsum(1), (1,))

    def token_rewards(xp, scores, kl, mask):
        """It assumes padding on the right."""
        rewards, last = -BETA * kl * mask, (xp.arange(len(scores)), mask.sum(1) - 1)
        if xp is jnp:
            return rewards.at[last].add(scores)
        rewards[last] += scores
        return rewards


def _target(rewards, next_values, terminated):
    return rewards + GAMMA * next_values * ~terminated


def _pick(xp, table, actions):
    if xp is torch:
        return table.gather(1, actions[:, None])[:, 0]
    return table[xp.arange(len(table)), actions]


def _sum_by(xp, ids, terms, count):
    if xp is torch:
        return torch.zeros(count).scatter_add_(0, ids, terms)
    return jax.ops.segment_sum(terms, ids, count) if xp is jnp else np.bincount(ids, terms, count)


def _counts_and_totals(xp, scores, groups):
    """Peers are told the number of groups, and that the ids count from 0."""
    count = -(-len(scores) // GROUP_SIZE)
    return _sum_by(xp, groups, xp.ones_like(scores), count), _sum_by(xp, groups, scores, count)


def in_jax(name, time_axis):
    """The label of the JAX peer, and its function of the arrays by keyword."""
    if hasattr(Lines, name):
        return "JAX", lambda **arrays: getattr(Lines, name)(jnp, **arrays)
    one = getattr(OneSequence, name)
    mapped = jax.vmap(lambda arrays: one(**arrays), 1 - time_axis, 1 - time_axis)
    return "JAX" if name in ("ewma", "token_gae", "turn_gae") else "rlax", lambda **x: mapped(x)


def eager(name, xp, steps, time_axis):
    """(label, function of the arrays by keyword) for each peer that takes `xp`'s arrays."""
    if hasattr(Lines, name):
        label = "torch" if xp is torch else "NumPy"
        yield label, lambda **arrays: getattr(Lines, name)(xp, **arrays)
    if name == "gae":
        yield "Tianshou", _on_arrays_of(xp, lambda **arrays: _tianshou_gae(time_axis, **arrays))
    if name == "gae" and xp is torch and steps <= LONGEST_PYTHON_LOOP:
        yield "TorchRL", lambda **arrays: _torchrl_gae(time_axis, **arrays)
    if name == "ewma":
        weights = np.array([[1 - LAM, 0], [1, -LAM]], np.float32)
        lfilter = scipy.signal.lfilter
        yield "SciPy", _on_arrays_of(xp, lambda samples: lfilter(*weights, samples, time_axis))


def _on_arrays_of(xp, numpy_function):
    def on_tensors(**tensors):
        return torch.from_numpy(numpy_function(**{k: x.numpy() for k, x in tensors.items()}))

    return on_tensors if xp is torch else numpy_function


def _tianshou_gae(time_axis, rewards, values, next_values, terminated, truncated):
    """Its bare Numba kernel, which takes one episode after another in a flat array."""
    ends = terminated | truncated
    ends.swapaxes(0, time_axis)[-1] = True
    order = "C" if time_axis else "F"
    flat = [array.ravel(order) for array in (values, next_values * ~terminated, rewards, ends)]
    return _gae(*flat, GAMMA, LAM).reshape(rewards.shape, order=order)


def _torchrl_gae(time_axis, rewards, values, next_values, terminated, truncated):
    given = [
        x[..., None] for x in (values, next_values, rewards, terminated | truncated, terminated)
    ]
    estimate = torchrl.generalized_advantage_estimate(GAMMA, LAM, *given, time_dim=time_axis)
    return estimate[0][..., 0]
