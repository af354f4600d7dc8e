"""TD errors, returns and advantages.

Row t is the step (s_t, a_t, r_t, s_{t+1}). All arrays of a call have one shape, and so has the
result. `gamma` and `lam` are numbers from 0 to 1, or arrays whose entry t weighs what follows
row t. Results are detached from the graph of gradients, unless `differentiable`.
"""

from math import nan

import numpy as np

from tdref import arrays
from tdref.arrays import Array
from tdref.engines.call import Everywhere
from tdref.engines.estimator import Backward, EachRow, Estimator, Window
from tdref.engines.jit import step
from tdref.engines.tracing import any_known_true, forbid_gradient
from tdref.maths.steps import Number, Numbers, error, lambda_return_step, return_step, td_error


@step
def td_error_row(
    rewards: Number, values: Number, next_values: Number, gamma: Number, terminated: bool
) -> Numbers:
    return (td_error(rewards, values, next_values, gamma, terminated),)


TD_ERRORS = Estimator(td_error_row, over=EachRow(), outputs=("td_errors",))


def td_errors(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    gamma: float | Array,
    terminated: Array | None = None,
    differentiable: bool | None = None,
) -> Array:
    """The one-step target minus the value, at each row. No axis is special.

    Args:
        rewards: The reward of each step.
        values: The value of the state that each step starts from.
        next_values: The value of the true successor. At an episode's end that is the final
            observation, not the next episode's first.
        gamma: The discount.
        terminated: True where the task ended. `next_values` is not read there.
        differentiable: True for a loss, and False for advantages. It must be given if `values`
            needs a gradient. In a loss, detach `next_values` yourself.
    """
    if differentiable is None:
        values, differentiable = forbid_gradient(values, _LOSS_OR_ADVANTAGE), False
    return TD_ERRORS(rewards, values, next_values, gamma, terminated, differentiable=differentiable)


_LOSS_OR_ADVANTAGE = (
    "values needs a gradient, so td_errors must be told what it is for: "
    "pass differentiable=True for a loss, or differentiable=False for detached advantages"
)


@step
def return_row(
    rewards: Number,
    next_values: Number,
    gamma: Number,
    terminated: bool,
    truncated: bool,
    next_return: Number,
) -> Numbers:
    result = return_step(rewards, next_values, next_return, gamma, terminated, truncated)
    return result, result


RETURNS = Estimator(return_row, over=Backward(), outputs=("returns",))
N_STEP_RETURNS = Estimator(return_row, over=Window(), outputs=("returns",))


def discounted_returns(
    rewards: Array,
    *,
    gamma: float | Array,
    next_values: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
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
    must_be_whole = next_values is None and not (terminated is None and truncated is None)
    if next_values is None:  # Whole episodes never read it.
        next_values = Everywhere(nan if must_be_whole else 0)
    given = rewards, next_values, gamma, terminated, truncated
    returns = RETURNS(*given, time_axis=time_axis, differentiable=differentiable)
    if must_be_whole and (isinstance(returns, np.ndarray) or any_known_true(returns != returns)):
        _require_whole_episodes(
            terminated, truncated, arrays.checked_axis(time_axis, returns.shape)
        )
    return returns


def _require_whole_episodes(terminated: Array, truncated: Array, time_axis: int) -> None:
    given = [x if x is None else arrays.to_numpy("a flag", x) != 0 for x in (terminated, truncated)]
    terminated, truncated = np.broadcast_arrays(*(x is not None and x for x in given))
    if terminated.size and not terminated.take(-1, time_axis).all():
        problem = "the last row is not terminated"
    elif (truncated & ~terminated).any():
        problem = "an episode is truncated"
    else:
        return
    raise ValueError(f"next_values is needed, because {problem} and its return must bootstrap")


def n_step_returns(
    rewards: Array,
    *,
    next_values: Array,
    gamma: float | Array,
    n: int | Array,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Up to `n` discounted rewards from each row, then the critic's estimate of the rest.

    Args:
        rewards: The reward of each step.
        next_values: The value of the true successor of each step.
        gamma: The discount.
        n: The most rewards in a window. An episode's or the rollout's end shortens it. It is one
            number, or an array of integers with one for the window that starts at each row.
        terminated: True where the task ended: no bootstrap, and the sum stops.
        truncated: True where a time limit struck: a bootstrap, and the sum stops.
        time_axis: The axis of time. Needed for two or more axes, unless `n` is 1.
    """
    given = rewards, next_values, gamma, terminated, truncated
    return N_STEP_RETURNS(*given, n=n, time_axis=time_axis, differentiable=differentiable)


@step
def advantage_row(
    rewards: Number,
    values: Number,
    next_values: Number,
    gamma: Number,
    terminated: bool,
    truncated: bool,
    next_return: Number,
) -> Numbers:
    result = return_step(rewards, next_values, next_return, gamma, terminated, truncated)
    return error(result, values), result


N_STEP_ADVANTAGES = Estimator(advantage_row, over=Window(), outputs=("advantages",))


def n_step_advantages(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    gamma: float | Array,
    n: int | Array,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """The n-step return minus `values`. The other arguments are those of `n_step_returns`."""
    given = rewards, values, next_values, gamma, terminated, truncated
    return N_STEP_ADVANTAGES(*given, n=n, time_axis=time_axis, differentiable=differentiable)


@step
def lambda_return_row(
    rewards: Number,
    next_values: Number,
    gamma: Number,
    lam: Number,
    terminated: bool,
    truncated: bool,
    next_return: Number,
) -> Numbers:
    mixed = lambda_return_step(rewards, next_values, next_return, gamma, lam, terminated, truncated)
    return mixed, mixed


LAMBDA_RETURNS = Estimator(lambda_return_row, over=Backward(), outputs=("returns",))


def lambda_returns(
    rewards: Array,
    *,
    next_values: Array,
    gamma: float | Array,
    lam: float | Array,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """The λ-weighted mixture of all n-step returns: the critic's target that goes with GAE.

    The arguments are those of `gae`, without `values`.
    """
    given = rewards, next_values, gamma, lam, terminated, truncated
    return LAMBDA_RETURNS(*given, time_axis=time_axis, differentiable=differentiable)
