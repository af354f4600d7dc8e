"""One-step and m-step targets for action values.

Each is the n-step return, with its own way to value the next state. `next_q` has the shape of
`rewards` and one more axis, for actions, at the end. `time_axis` counts the axes of `rewards`,
and is needed only when `n` is above 1. Nothing about the next state is read at a terminated row.
"""

from typing import Any

import numpy as np

from tdref.maths import arrays, next_states
from tdref.maths.arrays import Array
from tdref.maths.returns import RETURNS
from tdref.maths.rollout import EXACT, Rollout


def sarsa_targets(
    rewards: Array,
    *,
    next_q: Array,
    next_actions: Array,
    gamma: Any,
    n: int = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """Targets that bootstrap from the action really taken in the next state.

    Args:
        rewards: The reward of each step.
        next_q: The action values of the true successor of each step.
        next_actions: The action taken there, in the shape of `rewards`.
        gamma: The discount.
        n: The most rewards in a window.
        terminated: True where the task ended: no bootstrap, and the sum stops.
        truncated: True where a time limit struck: a bootstrap, and the sum stops.
        time_axis: The axis of time.
    """
    rollout = _rollout(rewards, gamma, n, terminated, truncated, next_q=next_q)
    actions = arrays.to_numpy("next_actions", next_actions)
    arrays.same_shape("next_actions", actions.shape, "rewards", rollout.shape)
    if actions.dtype.kind not in "iu" or not actions.dtype.isnative:
        actions = actions.astype(np.float64)  # Buffers often store actions as floats.
    values, bad_row = next_states.TAKEN.run(rollout, n, actions.ravel())
    if bad_row < rollout.size:
        raise ValueError(
            f"next_actions holds {actions.flat[bad_row]} at {_index(rollout, bad_row)}; "
            f"expected a whole number from 0 to {rollout.tables[0].shape[1] - 1}"
        )
    return _targets(rollout, values, n, time_axis)


def q_learning_targets(
    rewards: Array,
    *,
    next_q: Array,
    gamma: Any,
    n: int = 1,
    legal: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """Targets that bootstrap from the best action in the next state.

    The other arguments are those of `sarsa_targets`.

    Args:
        legal: True for the actions allowed in the next state, in the shape of `next_q`.
    """
    rollout = _rollout(rewards, gamma, n, terminated, truncated, next_q=next_q)
    return _targets(rollout, _greedy(rollout, n, legal), n, time_axis)


def expected_sarsa_targets(
    rewards: Array,
    *,
    next_q: Array,
    next_policy: Array,
    gamma: Any,
    n: int = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """Targets that bootstrap from the mean action value under a policy.

    The other arguments are those of `sarsa_targets`.

    Args:
        next_policy: The probability of each action in the next state, in the shape of `next_q`.
            The value of an action of probability 0 is not read.
    """
    rollout = _rollout(
        rewards, gamma, n, terminated, truncated, next_q=next_q, next_policy=next_policy
    )
    policy = rollout.tables[1]
    has_symbols = rollout.dtype is EXACT and any(map(arrays.is_symbolic, policy.flat))
    values, bad_row = next_states.EXPECTED.run(rollout, n, not has_symbols)
    if bad_row < rollout.size:
        raise ValueError(
            f"next_policy holds {policy[bad_row]} at {_index(rollout, bad_row)}; "
            "expected probabilities that sum to 1"
        )
    return _targets(rollout, values, n, time_axis)


def double_q_targets(
    rewards: Array,
    *,
    next_q: Array,
    next_target_q: Array,
    gamma: Any,
    n: int = 1,
    legal: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
) -> Array:
    """Targets in which `next_q` picks the best action and `next_target_q` scores it.

    Of tied actions the first is picked. The other arguments are those of `q_learning_targets`.
    """
    rollout = _rollout(
        rewards, gamma, n, terminated, truncated, next_q=next_q, next_target_q=next_target_q
    )
    return _targets(rollout, _greedy(rollout, n, legal), n, time_axis)


def _rollout(
    rewards: Array, gamma: Any, n: int, terminated: Array, truncated: Array, **tables: Array
) -> Rollout:
    arrays.positive_integer("n", n)
    flags = {"terminated": terminated, "truncated": truncated}
    rollout = Rollout({"rewards": rewards}, {"gamma": gamma}, flags, tables=tables)
    shapes = [(*rollout.shape, table.shape[1]) for table in rollout.tables]
    arrays.same_shape(list(tables)[-1], shapes[-1], "next_q", shapes[0])
    if rollout.size and not shapes[0][-1]:
        raise ValueError(f"next_q has shape {shapes[0]}; expected at least one action")
    return rollout


def _targets(rollout: Rollout, next_values: np.ndarray, n: int, time_axis: int | None) -> Array:
    if n == 1:  # They are the targets already.
        if time_axis is not None:
            rollout.extents(time_axis)
        return rollout.restore(next_values)
    rewards, gamma = rollout.numbers
    rollout.numbers = (rewards, next_values, gamma)
    return RETURNS.run(rollout, int(n), time_axis, output=next_values)


def _greedy(rollout: Rollout, n: int, legal: Array | None) -> np.ndarray:
    if legal is not None:
        legal = arrays.as_flags("legal", arrays.to_numpy("legal", legal))
        arrays.same_shape(
            "legal", legal.shape, "next_q", (*rollout.shape, rollout.tables[0].shape[1])
        )
        legal = legal.ravel()
    try:
        values, bad_row = next_states.GREEDY.run(rollout, n, legal)
    except TypeError as error:
        raise TypeError(
            f"next_q holds symbols, of which none is known to be greatest ({error}); "
            "pass the greedy actions to sarsa_targets"
        ) from None
    if bad_row < rollout.size:
        raise ValueError(
            f"legal allows no action at {_index(rollout, bad_row)}, which is not terminated"
        )
    return values


def _index(rollout: Rollout, row: int) -> list[int]:
    return [int(i) for i in np.unravel_index(row, rollout.shape)]
