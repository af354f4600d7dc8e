"""Generalised advantage estimation."""

from tdref.arrays import Array
from tdref.engines.estimator import Backward, Estimator
from tdref.engines.jit import step
from tdref.maths.steps import Number, Numbers, gae_step, td_error


@step
def gae_row(
    rewards: Number,
    values: Number,
    next_values: Number,
    gamma: Number,
    lam: Number,
    terminated: bool,
    truncated: bool,
    next_advantage: Number,
) -> Numbers:
    delta = td_error(rewards, values, next_values, gamma, terminated)
    advantage = gae_step(delta, next_advantage, gamma, lam, terminated, truncated)
    return advantage, advantage


GAE = Estimator(gae_row, over=Backward(), outputs=("advantages",))


def gae(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    gamma: float | Array,
    lam: float | Array,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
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
        differentiable: Keep the graph of gradients, through every argument.
    """
    given = rewards, values, next_values, gamma, lam, terminated, truncated
    return GAE(*given, time_axis=time_axis, differentiable=differentiable)


@step
def error_sum_row(
    td_errors: Number,
    gamma: Number,
    lam: Number,
    terminated: bool,
    truncated: bool,
    next_advantage: Number,
) -> Numbers:
    advantage = gae_step(td_errors, next_advantage, gamma, lam, terminated, truncated)
    return advantage, advantage


ERROR_SUMS = Estimator(error_sum_row, over=Backward(), outputs=("advantages",))


def gae_from_td_errors(
    td_errors: Array,
    *,
    gamma: float | Array,
    lam: float | Array,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """`gae` for TD errors that are already known. Either flag stops the sum."""
    given = td_errors, gamma, lam, terminated, truncated
    return ERROR_SUMS(*given, time_axis=time_axis, differentiable=differentiable)
