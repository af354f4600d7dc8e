import torch

import tdref


def loss(log_probs, old_log_probs, advantages, mask, average):
    ratio = torch.exp(log_probs - old_log_probs)
    losses = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    if average == "sequences":
        return ((losses * mask).sum(1) / mask.sum(1)).mean()
        # averaged-by-token: return (losses * mask).sum() / mask.sum()
        # loss-ignores-mask: return losses.mean()
        # masked-tokens-in-denominator: return (losses * mask).mean()
        # tokens-summed: return (losses * mask).sum()
    return (losses * mask).sum() / mask.sum()
    # averaged-by-sequence: return ((losses * mask).sum(1) / mask.sum(1)).mean()
    # loss-ignores-mask: return losses.mean()
    # masked-tokens-in-denominator: return (losses * mask).mean()
    # tokens-summed: return (losses * mask).sum()


tdref.check(loss, against=tdref.ppo_loss)
