"""Targets for continuous actions, from one or more critics.

Each is the n-step return, and takes the other arguments of `sarsa_targets`. `next_critics` has the
shape of `rewards` and one more axis, for critics, at the end.
"""

from types import ModuleType

from tdref.arrays import Array
from tdref.engines.array_ops import max_of_last_axis
from tdref.engines.estimator import Estimator, Window
from tdref.engines.jit import step, widened
from tdref.engines.rows import Rule
from tdref.maths.control_steps import beats
from tdref.maths.next_states import Valued
from tdref.maths.returns import return_row
from tdref.maths.steps import Number


@step
def least(next_critics: Array) -> Valued:
    value = next_critics[0]
    for critic in range(1, len(next_critics)):
        candidate = next_critics[critic]
        value = candidate if beats(-candidate, -value) else value
    return value, True


def _least_on_arrays(xp: ModuleType, next_critics: Array) -> Valued:
    return -max_of_last_axis(-next_critics), True


@step
def soft_value(value: Number, log_prob: Number, temperature: Number) -> Number:
    """A value, plus what one sampled action shows of the policy's entropy."""
    return value - temperature * log_prob


@step
def soft(next_critics: Array, next_log_probs: Number, temperature: Number) -> Valued:
    return soft_value(widened(least(next_critics)[0]), next_log_probs, temperature), True


def _soft_on_arrays(
    xp: ModuleType, next_critics: Array, next_log_probs: Array, temperature: float | Array
) -> Valued:
    return soft_value(_least_on_arrays(xp, next_critics)[0], next_log_probs, temperature), True


LEAST, SOFT = Rule(least, _least_on_arrays), Rule(soft, _soft_on_arrays)
TD3 = Estimator(return_row, over=Window(), outputs=("targets",), next_values=LEAST)
SAC = Estimator(return_row, over=Window(), outputs=("targets",), next_values=SOFT)


def td3_targets(
    rewards: Array,
    *,
    next_critics: Array,
    gamma: float | Array,
    n: int | Array = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Targets that bootstrap from the smallest critic. With one critic, they are DDPG's.

    Args:
        next_critics: Each target critic's value of the true successor and the action chosen there.
    """
    given = rewards, next_critics, gamma, terminated, truncated
    return TD3(*given, n=n, time_axis=time_axis, differentiable=differentiable)


def sac_targets(
    rewards: Array,
    *,
    next_critics: Array,
    next_log_probs: Array,
    temperature: float | Array,
    gamma: float | Array,
    n: int | Array = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """`td3_targets` with a bonus for entropy, which is part of the bootstrap.

    A terminated row therefore has none, and a window has it at its far end alone.

    Args:
        next_log_probs: log π of the action sampled in the true successor.
        temperature: The weight of entropy, which libraries call `alpha` or `ent_coef`.
    """
    given = rewards, next_critics, next_log_probs, temperature, gamma, terminated, truncated
    return SAC(*given, n=n, time_axis=time_axis, differentiable=differentiable)
