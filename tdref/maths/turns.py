"""GAE in which one step is a whole turn of a conversation, and not a token.

It takes two scans. The first runs backwards, sums each turn's rewards, and makes one step of GAE at
the turn's first token. The second runs forwards, and copies that result to the turn's other tokens.
"""

from tdref.arrays import Array, has_axes, shape_of
from tdref.engines.array_ops import repeat_along_time
from tdref.engines.estimator import Backward, Estimator, Forward
from tdref.engines.jit import step
from tdref.engines.turn_starts import find_turn_starts
from tdref.maths.steps import Number, Numbers, masked, token_step


@step
def turn_row(
    rewards: Number,
    values: Number,
    gamma: Number,
    lam: Number,
    mask: bool,
    turn_starts: bool,
    later_rewards: Number,
    next_value: Number,
    next_advantage: Number,
) -> Numbers:
    """`later_rewards` is the sum over the rest of this turn. The other carries are the next turn's.

    The outputs are the advantage and the return of the nearest turn that starts here or later.
    """
    reward = masked(rewards, mask) + later_rewards
    value, advantage = token_step(
        reward, values, next_value, next_advantage, gamma, lam, turn_starts
    )
    return advantage, advantage + value, 0 if turn_starts else reward, value, advantage


@step
def spread_row(
    advantages: Number,
    returns: Number,
    mask: bool,
    turn_starts: bool,
    turn_advantage: Number,
    turn_return: Number,
) -> Numbers:
    """A kept token gets what the first token of its turn holds."""
    if turn_starts:
        turn_advantage, turn_return = advantages, returns
    return masked(turn_advantage, mask), masked(turn_return, mask), turn_advantage, turn_return


TURN_GAE = Estimator(turn_row, over=Backward(carries=3), outputs=("advantages", "returns"))
SPREAD = Estimator(spread_row, over=Forward(carries=2), outputs=("advantages", "returns"))


def turn_gae(
    rewards: Array,
    *,
    values: Array,
    mask: Array,
    gamma: float | Array,
    lam: float | Array,
    turn_ids: Array | None = None,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> tuple[Array, Array]:
    """GAE over the turns of each sequence. Every kept token gets its turn's advantage and return.

    A turn's reward is the sum of its kept tokens' rewards, and its value is that of its first kept
    token. Its return is its advantage plus that value. The last turn is terminal. To bootstrap a
    sequence that was cut off, add γ times the value after it to its last kept reward.

    Args:
        rewards: The reward at each token.
        values: The value before each token. Only that of a turn's first kept token is read.
        mask: True for the tokens that the policy wrote. The others are not read, and their results
            are 0.
        gamma: The discount from one turn to the next. An array is read where `values` is.
        lam: The λ from one turn to the next: one number, one for each sequence, or such an array.
        turn_ids: A whole number for each token. A kept token starts a turn if its id differs from
            that of the kept token before it. By default, each unbroken run of kept tokens is a
            turn.
        time_axis: The axis of tokens. Needed for two or more axes.
    """
    if has_axes(lam) and shape_of("lam", lam) != shape_of("rewards", rewards):
        lam = repeat_along_time("lam", lam, rewards, time_axis)
    starts = find_turn_starts(shape_of("rewards", rewards), mask, turn_ids, time_axis)
    at_starts = TURN_GAE(
        rewards,
        values,
        gamma,
        lam,
        mask,
        starts,
        time_axis=time_axis,
        differentiable=differentiable,
    )
    return SPREAD(*at_starts, mask, starts, time_axis=time_axis, differentiable=differentiable)
