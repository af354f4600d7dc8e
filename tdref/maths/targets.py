"""One-step and m-step targets for action values.

Each is the n-step return, with its own way to value the next state. `next_q` has the shape of
`rewards` and one more axis, for actions, at the end. `time_axis` counts the axes of `rewards`,
and is needed unless `n` is 1. Nothing about the next state is read at a terminated row.
"""

from tdref.arrays import Array
from tdref.engines.estimator import Backward, Estimator, Window
from tdref.maths.next_states import EXPECTED, GREEDY, SCORED, TAKEN
from tdref.maths.returns import lambda_return_row, return_row

SARSA = Estimator(return_row, over=Window(), outputs=("targets",), next_values=TAKEN)
Q_LEARNING = Estimator(return_row, over=Window(), outputs=("targets",), next_values=GREEDY)
EXPECTED_SARSA = Estimator(return_row, over=Window(), outputs=("targets",), next_values=EXPECTED)
DOUBLE_Q = Estimator(return_row, over=Window(), outputs=("targets",), next_values=SCORED)
Q_LAMBDA = Estimator(lambda_return_row, over=Backward(), outputs=("returns",), next_values=GREEDY)


def sarsa_targets(
    rewards: Array,
    *,
    next_q: Array,
    next_actions: Array,
    gamma: float | Array,
    n: int | Array = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Targets that bootstrap from the action really taken in the next state.

    Args:
        rewards: The reward of each step.
        next_q: The action values of the true successor of each step.
        next_actions: The action taken there, in the shape of `rewards`.
        gamma: The discount.
        n: The most rewards in a window: one number, or an array of integers with one for each row.
        terminated: True where the task ended: no bootstrap, and the sum stops.
        truncated: True where a time limit struck: a bootstrap, and the sum stops.
        time_axis: The axis of time.
    """
    given = rewards, next_q, next_actions, gamma, terminated, truncated
    return SARSA(*given, n=n, time_axis=time_axis, differentiable=differentiable)


def q_learning_targets(
    rewards: Array,
    *,
    next_q: Array,
    gamma: float | Array,
    n: int | Array = 1,
    legal: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Targets that bootstrap from the best action in the next state.

    The other arguments are those of `sarsa_targets`.

    Args:
        legal: True for the actions allowed in the next state, in the shape of `next_q`.
    """
    given = rewards, next_q, legal, gamma, terminated, truncated
    return Q_LEARNING(*given, n=n, time_axis=time_axis, differentiable=differentiable)


def expected_sarsa_targets(
    rewards: Array,
    *,
    next_q: Array,
    next_policy: Array,
    gamma: float | Array,
    n: int | Array = 1,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Targets that bootstrap from the mean action value under a policy.

    The other arguments are those of `sarsa_targets`.

    Args:
        next_policy: The probability of each action in the next state, in the shape of `next_q`.
            The value of an action of probability 0 is not read.
    """
    given = rewards, next_q, next_policy, gamma, terminated, truncated
    return EXPECTED_SARSA(*given, n=n, time_axis=time_axis, differentiable=differentiable)


def double_q_targets(
    rewards: Array,
    *,
    next_q: Array,
    next_target_q: Array,
    gamma: float | Array,
    n: int | Array = 1,
    legal: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Targets in which `next_q` picks the best action and `next_target_q` scores it.

    Of tied actions the first is picked. The other arguments are those of `q_learning_targets`.
    """
    given = rewards, next_q, next_target_q, legal, gamma, terminated, truncated
    return DOUBLE_Q(*given, n=n, time_axis=time_axis, differentiable=differentiable)


def q_lambda_returns(
    rewards: Array,
    *,
    next_q: Array,
    gamma: float | Array,
    lam: float | Array,
    legal: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Peng's Q(λ), as in PQN: the λ-return whose next value is that of the best action.

    An exploring action cuts nothing. The arguments are those of `q_learning_targets` and `gae`.
    """
    given = rewards, next_q, legal, gamma, lam, terminated, truncated
    return Q_LAMBDA(*given, time_axis=time_axis, differentiable=differentiable)
