"""TD errors, returns and advantages.

Row t is the step (s_t, a_t, r_t, s_{t+1}). All arrays of a call have one shape, and so has the
result. `gamma` and `lam` are numbers from 0 to 1, or arrays whose entry t weighs what follows
row t.
"""

from typing import Any

import numpy as np

from tdref.maths import rows
from tdref.maths.arrays import Array, positive_integer, unit_interval
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.sweeps import Sweep
from tdref.maths.windows import Windows

RETURNS = Windows(rows.return_row)
_ADVANTAGES = Windows(rows.advantage_row)
_TD_ERRORS = Windows(rows.td_error_row)
_LAMBDA_RETURNS = Sweep(rows.lambda_return_row)
_GAE = Sweep(rows.gae_row)
_ERROR_SUMS = Sweep(rows.error_sum_row)
_TOKEN_GAE = Sweep(rows.token_row, carries=2)
_EWMA = Sweep(rows.ewma_row, forward=True)
_DEBIASED_EWMA = Sweep(rows.debiased_ewma_row, carries=2, forward=True)


def td_errors(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    gamma: Any,
    terminated: Array | None = None,
) -> Array:
    """The one-step target minus the value, at each row. No axis is special.

    Args:
        rewards: The reward of each step.
        values: The value of the state that each step starts from.
        next_values: The value of the true successor. At an episode's end that is the final
            observation, not the next episode's first.
        gamma: The discount.
        terminated: True where the task ended. `next_values` is not read there.
    """
    rollout = Rollout(
        {"rewards": rewards, "values": values, "next_values": next_values},
        {"gamma": gamma},
        {"terminated": terminated, "truncated": None},
    )
    return _TD_ERRORS.run(rollout, 1, None)


def discounted_returns(
    rewards: Array,
    *,
    gamma: Any,
    next_values: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """The discounted sum of rewards from each row to the end of its episode.

    Args:
        rewards: The reward of each step.
        gamma: The discount.
        next_values: The value of the true successor, read at truncated rows and the last row.
            Without it and without flags, the last row is terminal. Without it and with flags,
            every episode must terminate.
        terminated: True where the task ended: no bootstrap, and the sum stops.
        truncated: True where a time limit struck: a bootstrap, and the sum stops.
        time_axis: The axis of time. Needed for two or more axes.
    """
    data = {"rewards": rewards}
    if next_values is not None:
        data["next_values"] = next_values
    rollout = Rollout(data, {"gamma": gamma}, {"terminated": terminated, "truncated": truncated})
    extents = rollout.extents(time_axis)
    if next_values is None:
        _require_whole_episodes(rollout, extents)
        zero = 0 if rollout.dtype is EXACT else 0.0
        rollout.numbers = (rollout.numbers[0], zero, rollout.numbers[1])
    return RETURNS.whole.run(rollout, *extents)


def _require_whole_episodes(rollout: Rollout, extents: tuple[int, int, int]) -> None:
    terminated, truncated = rollout.flags
    if not rollout.size or (terminated is None and truncated is None):
        return
    if terminated is None or not terminated.reshape(extents)[:, -1].all():
        problem = "the last row is not terminated"
    elif truncated is not None and not terminated[np.flatnonzero(truncated)].all():
        problem = "an episode is truncated"
    else:
        return
    raise ValueError(f"next_values is needed, because {problem} and its return must bootstrap")


def n_step_returns(
    rewards: Array,
    *,
    next_values: Array,
    gamma: Any,
    n: int,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """Up to `n` discounted rewards from each row, then the critic's estimate of the rest.

    Args:
        rewards: The reward of each step.
        next_values: The value of the true successor of each step.
        gamma: The discount.
        n: The most rewards in a window. An episode's or the rollout's end shortens it.
        terminated: True where the task ended: no bootstrap, and the sum stops.
        truncated: True where a time limit struck: a bootstrap, and the sum stops.
        time_axis: The axis of time. Needed for two or more axes, unless `n` is 1.
    """
    rollout = Rollout(
        {"rewards": rewards, "next_values": next_values},
        {"gamma": gamma},
        {"terminated": terminated, "truncated": truncated},
    )
    return RETURNS.run(rollout, positive_integer("n", n), time_axis)


def n_step_advantages(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    gamma: Any,
    n: int,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """The n-step return minus `values`. The other arguments are those of `n_step_returns`."""
    rollout = Rollout(
        {"rewards": rewards, "next_values": next_values, "values": values},
        {"gamma": gamma},
        {"terminated": terminated, "truncated": truncated},
    )
    return _ADVANTAGES.run(rollout, positive_integer("n", n), time_axis)


def lambda_returns(
    rewards: Array,
    *,
    next_values: Array,
    gamma: Any,
    lam: Any,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """The λ-weighted mixture of all n-step returns: the critic's target that goes with GAE.

    The arguments are those of `gae`, without `values`.
    """
    rollout = Rollout(
        {"rewards": rewards, "next_values": next_values},
        {"gamma": gamma, "lam": lam},
        {"terminated": terminated, "truncated": truncated},
    )
    return _LAMBDA_RETURNS.run(rollout, *rollout.extents(time_axis))


def gae(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    gamma: Any,
    lam: Any,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """Generalised advantage estimates: the TD errors from each row on, decayed by γλ a step.

    Args:
        rewards: The reward of each step.
        values: The value of the state that each step starts from.
        next_values: The value of the true successor. At an episode's end that is the final
            observation, not the next episode's first.
        gamma: The discount.
        lam: From 0, for the TD error alone, to 1, for the whole return minus the value.
        terminated: True where the task ended: no bootstrap, and the sum stops.
        truncated: True where a time limit struck: a bootstrap, and the sum stops. The last row
            acts the same way. With both flags set, `terminated` wins.
        time_axis: The axis of time. Needed for two or more axes.
    """
    rollout = Rollout(
        {"rewards": rewards, "values": values, "next_values": next_values},
        {"gamma": gamma, "lam": lam},
        {"terminated": terminated, "truncated": truncated},
    )
    return _GAE.run(rollout, *rollout.extents(time_axis))


def gae_from_td_errors(
    td_errors: Array,
    *,
    gamma: Any,
    lam: Any,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """`gae` for TD errors that are already known. Either flag stops the sum."""
    rollout = Rollout(
        {"td_errors": td_errors},
        {"gamma": gamma, "lam": lam},
        {"terminated": terminated, "truncated": truncated},
    )
    return _ERROR_SUMS.run(rollout, *rollout.extents(time_axis))


def token_gae(
    rewards: Array,
    *,
    values: Array,
    mask: Array,
    gamma: Any,
    lam: Any,
    time_axis: int | None = None,
) -> Array:
    """GAE over the kept tokens of each sequence, the last of which is terminal.

    Args:
        rewards: The reward at each token.
        values: The value before each token.
        mask: True for the tokens that the policy wrote. Padding on either side and gaps, such as
            tool output, are skipped: their inputs are not read, and their result is 0.
        gamma: The discount from one kept token to the next.
        lam: As in `gae`.
        time_axis: The axis of tokens. Needed for two or more axes.
    """
    if mask is None:
        raise TypeError("mask is None; expected an array that is true for the kept tokens")
    rollout = Rollout(
        {"rewards": rewards, "values": values},
        {"gamma": gamma, "lam": lam},
        {"mask": mask, "truncated": None},
    )
    return _TOKEN_GAE.run(rollout, *rollout.extents(time_axis))


def ewma(samples: Array, *, lam: Any, debias: bool = False, time_axis: int | None = None) -> Array:
    """The exponentially weighted moving average after each sample, starting from 0.

    Args:
        samples: The numbers to average, oldest first.
        lam: The share of the old average that each step keeps: one number.
        debias: Divide by the sum of the weights so far. Needs `lam` below 1.
        time_axis: The axis of time. Needed for two or more axes.
    """
    lam = unit_interval("lam", lam)
    if debias and lam == 1:
        raise ValueError("lam is 1, so no sample has any weight; debias needs lam below 1")
    rollout = Rollout({"samples": samples}, {"lam": lam}, {"terminated": None, "truncated": None})
    return (_DEBIASED_EWMA if debias else _EWMA).run(rollout, *rollout.extents(time_axis))
