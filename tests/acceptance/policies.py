"""PPO's loss as torch code, with a switch for each of its faults."""

import torch


def _ratio(faults, log_probs, old_log_probs):
    if "ratio-not-exponentiated" in faults:
        return log_probs - old_log_probs
    if "ratio-of-log-probs" in faults:
        return log_probs / old_log_probs
    if "ratio-inverted" in faults:
        return torch.exp(old_log_probs - log_probs)
    if "policy-gradient-zero" in faults:
        return torch.exp(log_probs - log_probs)
    return torch.exp(log_probs - old_log_probs)


def _clipped(faults, ratio, clip, clip_high):
    if "clip-high-ignored" in faults:
        clip_high = clip
    if "clip-bounds-swapped" in faults:
        clip, clip_high = clip_high, clip
    if "clip-around-zero" in faults:
        return ratio.clamp(-clip, clip_high)
    if "log-ratio-clipped" in faults:
        return ratio.log().clamp(-clip, clip_high).exp()
    return ratio if "ratio-not-clipped" in faults else ratio.clamp(1 - clip, 1 + clip_high)


def _objective(faults, ratio, advantages, clip, clip_high):
    clipped = _clipped(faults, ratio, clip, clip_high)
    if "max-instead-of-min" in faults:
        return torch.max(ratio * advantages, clipped * advantages)
    if "clip-without-min" in faults:
        return clipped * advantages
    if "min-before-advantage" in faults:
        return torch.min(ratio, clipped) * advantages
    if "product-clipped" in faults:
        return torch.min(ratio * advantages, _clipped(faults, ratio * advantages, clip, clip_high))
    objective = torch.min(ratio * advantages, clipped * advantages)
    if "dual-clip" in faults:
        return torch.where(advantages < 0, torch.max(objective, 3 * advantages), objective)
    return objective


def _mean(faults, terms, mask, average):
    if "loss-ignores-mask" in faults:
        return terms.mean()
    if "masked-tokens-in-denominator" in faults:
        return (terms * mask).mean()
    if "tokens-summed" in faults:
        return (terms * mask).sum()
    by_sequence = average == "sequences" or "averaged-by-sequence" in faults
    if by_sequence and "averaged-by-token" not in faults:
        return ((terms * mask).sum(-1) / mask.sum(-1)).mean()
    return (terms * mask).sum() / mask.sum()


def ppo_loss(faults, log_probs, old_log_probs, advantages, clip, clip_high, mask, average):
    ratio = _ratio(faults, log_probs, old_log_probs)
    if "advantages-normalized-in-loss" in faults:
        kept = advantages[mask != 0]
        advantages = (advantages - kept.mean()) / (kept.std() + 1e-8)
    if "shape-broadcast" in faults:
        # All pairs of a large batch do not fit in memory, so each sign is averaged first.
        signs = [advantages.clamp(min=0).mean(), advantages.clamp(max=0).mean()]
        terms = _objective(faults, ratio[..., None], torch.stack(signs), clip, clip_high).sum(-1)
    else:
        terms = _objective(faults, ratio, advantages, clip, clip_high)
    mean = _mean(faults, terms, mask, average)
    return mean if "policy-loss-wrong-sign" in faults else -mean
