"""PPO's clipped loss for a policy (Schulman et al., 2017)."""

from typing import Literal

from tdref.arrays import Array
from tdref.engines.jit import step
from tdref.engines.operations import clip as minimum
from tdref.engines.policy_batch import PolicyBatch
from tdref.maths.steps import Number

AVERAGES = ("tokens", "sequences")


@step
def clipped_ratio(ratio: Number, clip: Number, clip_high: Number) -> Number:
    """The number from 1 − `clip` to 1 + `clip_high` that is nearest to `ratio`."""
    return -minimum(-minimum(ratio, 1 + clip_high), clip - 1)  # max(a, b) is −min(−a, −b).


@step
def ppo_objective(ratio: Number, advantage: Number, clip: Number, clip_high: Number) -> Number:
    """What PPO maximises for one sample. Each argument may also be an array."""
    return minimum(ratio * advantage, clipped_ratio(ratio, clip, clip_high) * advantage)


def ppo_loss(
    log_probs: Array,
    *,
    old_log_probs: Array,
    advantages: Array,
    clip: float | Array = 0.2,
    clip_high: float | Array | None = None,
    mask: Array | None = None,
    average: Literal["tokens", "sequences"] = "tokens",
) -> Array:
    """Minus the mean of min(ρ·A, clip(ρ, 1 − `clip`, 1 + `clip_high`)·A), where ρ = π / π_old.

    The result is one number, in the library of `log_probs` and in at least float32. Its gradient
    reaches `log_probs` alone. If no sample is kept, it is 0.

    Args:
        log_probs: log π(a | s) under the policy that is being trained, for each sample or token.
            Sum over the dimensions of a continuous action first.
        old_log_probs: The same under the policy that chose the actions. It is held constant.
        advantages: One for each sample, or one for each sequence along the last axis. They are
            held constant, and are not normalised.
        clip: How far ρ may fall below 1 before the objective stops rewarding the change.
        clip_high: How far ρ may rise above 1. The default is `clip`.
        mask: True for the samples that count. The others may hold anything, even NaN.
        average: "tokens" gives every kept sample the same weight. "sequences" takes the mean of
            each sequence along the last axis, and then the mean of the sequences that keep a token.
    """
    if not (isinstance(average, str) and average in AVERAGES):
        raise ValueError(f'average is {average!r}; expected "tokens" or "sequences"')
    batch = PolicyBatch(log_probs, old_log_probs, advantages, mask)
    low = batch.setting("clip", clip)
    high = low if clip_high is None else batch.setting("clip_high", clip_high)

    objectives = ppo_objective(batch.ratios(flat_above=1 + high), batch.advantages, low, high)
    if average == "sequences":
        return batch.mean_of_sequences(-objectives)
    return batch.mean_of_tokens(-objectives)
