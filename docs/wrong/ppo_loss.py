import torch

import tdref


def loss(log_probs, old_log_probs, advantages, clip, clip_high):
    ratio = torch.exp(log_probs - old_log_probs)
    # ratio-not-exponentiated: ratio = log_probs - old_log_probs
    # ratio-of-log-probs: ratio = log_probs / old_log_probs
    # ratio-inverted: ratio = torch.exp(old_log_probs - log_probs)
    clipped = ratio.clamp(1 - clip, 1 + clip_high)
    # clip-around-zero: clipped = ratio.clamp(-clip, clip_high)
    # log-ratio-clipped: clipped = ratio.log().clamp(-clip, clip_high).exp()
    # clip-high-ignored: clipped = ratio.clamp(1 - clip, 1 + clip)
    # clip-bounds-swapped: clipped = ratio.clamp(1 - clip_high, 1 + clip)
    objective = torch.min(ratio * advantages, clipped * advantages)
    # max-instead-of-min: objective = torch.max(ratio * advantages, clipped * advantages)
    # ratio-not-clipped: objective = ratio * advantages
    # clip-without-min: objective = clipped * advantages
    # min-before-advantage: objective = torch.min(ratio, clipped) * advantages
    return -objective.mean()
    # policy-loss-wrong-sign: return objective.mean()


tdref.check(loss, against=tdref.ppo_loss)
