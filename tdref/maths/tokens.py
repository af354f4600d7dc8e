"""Estimators over the kept tokens of sequences."""

from tdref.arrays import Array, has_axes, shape_of
from tdref.engines.array_ops import repeat_along_time
from tdref.engines.call import Everywhere
from tdref.engines.estimator import Backward, Estimator
from tdref.engines.jit import step
from tdref.maths.steps import Number, Numbers, masked, token_step


@step
def token_row(
    rewards: Number,
    values: Number,
    gamma: Number,
    lam: Number,
    mask: bool,
    next_value: Number,
    next_advantage: Number,
) -> Numbers:
    value, advantage = token_step(rewards, values, next_value, next_advantage, gamma, lam, mask)
    return masked(advantage, mask), value, advantage


@step
def packed_row(
    rewards: Number,
    values: Number,
    next_values: Number,
    gamma: Number,
    lam: Number,
    mask: bool,
    terminated: bool,
    truncated: bool,
    next_value: Number,
    next_advantage: Number,
) -> Numbers:
    """An end, even on a masked token, hides the tokens after it."""
    if terminated | truncated:
        next_value, next_advantage = 0 if terminated else next_values, 0
    return token_row(rewards, values, gamma, lam, mask, next_value, next_advantage)


TOKEN_GAE = Estimator(token_row, over=Backward(carries=2), outputs=("advantages",))
PACKED_GAE = Estimator(packed_row, over=Backward(carries=2, last=None), outputs=("advantages",))


def token_gae(
    rewards: Array,
    *,
    values: Array,
    mask: Array,
    gamma: float | Array,
    lam: float | Array,
    next_values: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """GAE over the kept tokens of each sequence, the last of which is terminal unless `truncated`.

    Args:
        rewards: The reward at each token.
        values: The value before each token.
        mask: True for the tokens that the policy wrote. Padding on either side and gaps, such as
            tool output, are skipped: their rewards and values are not read, and their result is 0.
        gamma: The discount from one kept token to the next.
        lam: As in `gae`, or one number for each sequence.
        next_values: The value after each token. It is read where `truncated` is set, alone.
        terminated: True where a sequence ends, so that another may be packed after it. The flag
            may lie on its last kept token, or on a masked one that follows.
        truncated: Likewise for a response that was cut off, which bootstraps.
        time_axis: The axis of tokens. Needed for two or more axes.
    """
    if has_axes(lam) and shape_of("lam", lam) != shape_of("rewards", rewards):
        lam = repeat_along_time("lam", lam, rewards, time_axis)
    if (next_values is None) != (truncated is None):
        raise ValueError(
            "next_values and truncated go together: a response bootstraps from next_values where "
            "truncated says that it was cut off"
        )
    given = [rewards, values, gamma, lam, _required(mask)]
    if terminated is None and truncated is None:
        return TOKEN_GAE(*given, time_axis=time_axis, differentiable=differentiable)
    given.insert(2, Everywhere(0) if next_values is None else next_values)
    return PACKED_GAE(
        *given, terminated, truncated, time_axis=time_axis, differentiable=differentiable
    )


def token_returns(
    rewards: Array,
    *,
    mask: Array,
    gamma: float | Array,
    next_values: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """The discounted sum of the kept rewards from each kept token on, as in REINFORCE++.

    It is `token_gae` with no critic and λ = 1, and takes the same arguments.
    """
    return token_gae(
        rewards,
        values=Everywhere(0),
        mask=mask,
        gamma=gamma,
        lam=1,
        next_values=next_values,
        terminated=terminated,
        truncated=truncated,
        time_axis=time_axis,
        differentiable=differentiable,
    )


@step
def token_reward_row(
    kl: Number, scores: Number, kl_coef: Number, mask: bool, paid: Number
) -> Numbers:
    """`paid` is 1 once a later token has had the score."""
    if not mask:
        return 0, paid
    return (1 - paid) * scores - kl_coef * kl, 1


TOKEN_REWARDS = Estimator(
    token_reward_row, over=Backward(), outputs=("rewards",), per_sequence=("scores",)
)


def token_rewards(
    scores: Array,
    *,
    kl: Array,
    kl_coef: float | Array,
    mask: Array,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """A penalty for KL at each kept token, plus the sequence's score at the last of them.

    Args:
        scores: One number for each sequence: the shape of `kl` without its time axis.
        kl: The estimate of KL at each token, such as log π − log π_ref.
        kl_coef: Its weight, β.
        mask: As in `token_gae`. A sequence with no kept token gets nothing.
        time_axis: The axis of tokens. Needed for two or more axes.
    """
    given = kl, scores, kl_coef, _required(mask)
    return TOKEN_REWARDS(*given, time_axis=time_axis, differentiable=differentiable)


def _required(mask: Array) -> Array:
    if mask is None:
        raise TypeError("mask is None; expected an array that is true for the kept tokens")
    return mask
