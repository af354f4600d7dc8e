"""Returns corrected for data that another policy collected."""

from tdref.arrays import Array
from tdref.engines.estimator import Backward, Estimator
from tdref.engines.jit import step
from tdref.engines.operations import clip
from tdref.maths.steps import Number, Numbers, error, retrace_step, vtrace_advantage, vtrace_step


@step
def vtrace_row(
    rewards: Number,
    values: Number,
    next_values: Number,
    ratios: Number,
    gamma: Number,
    lam: Number,
    rho_max: Number,
    c_max: Number,
    pg_rho_max: Number,
    terminated: bool,
    truncated: bool,
    next_return: Number,
) -> Numbers:
    rho, c, pg_rho = clip(ratios, rho_max), clip(ratios, c_max), clip(ratios, pg_rho_max)
    target = vtrace_step(
        rewards, values, next_values, next_return, rho, c, gamma, lam, terminated, truncated
    )
    advantage = vtrace_advantage(
        rewards, values, next_values, next_return, pg_rho, gamma, terminated, truncated
    )
    return target, advantage, target


VTRACE = Estimator(vtrace_row, over=Backward(), outputs=("returns", "advantages"))


def vtrace(
    rewards: Array,
    *,
    values: Array,
    next_values: Array,
    ratios: Array,
    gamma: float | Array,
    lam: float | Array,
    rho_max: float | Array = 1,
    c_max: float | Array = 1,
    pg_rho_max: float | Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> tuple[Array, Array]:
    """V-trace: the critic's targets, and the policy-gradient advantages that bootstrap from them.

    The other arguments are those of `gae`.

    Args:
        ratios: π/μ for the action of each step. Not its logarithm.
        rho_max: The clip on the ratio that scales a row's own error.
        c_max: The clip on the ratio that carries later errors back.
        pg_rho_max: The clip on the ratio that scales its advantage. Without it, `rho_max`.

    Returns:
        `(returns, advantages)`.
    """
    clips = rho_max, c_max, rho_max if pg_rho_max is None else pg_rho_max
    given = rewards, values, next_values, ratios, gamma, lam, *clips, terminated, truncated
    return VTRACE(*given, time_axis=time_axis, differentiable=differentiable)


@step
def retrace_row(
    rewards: Number,
    action_values: Number,
    next_values: Number,
    ratios: Number,
    gamma: Number,
    lam: Number,
    terminated: bool,
    truncated: bool,
    next_c: Number,
    next_error: Number,
) -> Numbers:
    target = retrace_step(
        rewards, next_values, next_error, next_c, gamma, lam, terminated, truncated
    )
    return target, clip(ratios, 1), error(target, action_values)


RETRACE = Estimator(retrace_row, over=Backward(carries=2), outputs=("returns",))


def retrace(
    rewards: Array,
    *,
    action_values: Array,
    next_values: Array,
    ratios: Array,
    gamma: float | Array,
    lam: float | Array,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """Retrace(λ) targets for the action values. The other arguments are those of `gae`.

    Args:
        action_values: Q(s_t, a_t), for the action that each step took.
        next_values: The mean of Q(s_{t+1}, ·) under the target policy π.
        ratios: π/μ for the action of each step. Not its logarithm.
    """
    given = rewards, action_values, next_values, ratios, gamma, lam, terminated, truncated
    return RETRACE(*given, time_axis=time_axis, differentiable=differentiable)
