"""Returns corrected for data that another policy collected."""

from typing import Any

import numpy as np

from tdref.maths import rows
from tdref.maths.arrays import Array, non_negative
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.sweeps import Sweep

_VTRACE = Sweep(rows.vtrace_row, results=2)
_RETRACE = Sweep(rows.retrace_row)


def vtrace(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    ratios: Array,
    gamma: Any,
    lam: Any,
    rho_max: Any = 1,
    c_max: Any = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> tuple[Array, Array]:
    """V-trace: the critic's targets, and the policy-gradient advantages that bootstrap from them.

    The other arguments are those of `gae`.

    Args:
        ratios: π/μ for the action of each step. Not its logarithm.
        rho_max: The clip on the ratio that scales a row's own error and its advantage.
        c_max: The clip on the ratio that carries later errors back.

    Returns:
        `(returns, advantages)`.
    """
    rollout = Rollout(
        {"rewards": rewards, "values": values, "next_values": next_values, "ratios": ratios},
        {"gamma": gamma, "lam": lam},
        {"terminated": terminated, "truncated": truncated},
        constants=(non_negative("rho_max", rho_max), non_negative("c_max", c_max)),
    )
    _refuse_negative_ratios(rollout)
    return _VTRACE.run(rollout, *rollout.extents(time_axis))


def retrace(
    rewards: Array,
    *,
    action_values: Array,
    next_values: Array,
    ratios: Array,
    gamma: Any,
    lam: Any,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """Retrace(λ) targets for the action values. The other arguments are those of `gae`.

    Args:
        action_values: Q(s_t, a_t), for the action that each step took.
        next_values: The mean of Q(s_{t+1}, ·) under the target policy π.
        ratios: π/μ for the action of each step. Not its logarithm.
    """
    rollout = Rollout(
        {
            "rewards": rewards,
            "action_values": action_values,
            "next_values": next_values,
            "ratios": ratios,
        },
        {"gamma": gamma, "lam": lam},
        {"terminated": terminated, "truncated": truncated},
    )
    _refuse_negative_ratios(rollout)
    return _RETRACE.run(rollout, *rollout.extents(time_axis))


def _refuse_negative_ratios(rollout: Rollout) -> None:
    ratios = rollout.numbers[3]
    for ratio in ratios if rollout.dtype is EXACT else [np.fmin.reduce(ratios, initial=0)]:
        if not getattr(ratio, "free_symbols", None) and ratio < 0:
            raise ValueError(
                f"ratios holds {ratio}; expected π/μ, which is never negative, not its log"
            )
