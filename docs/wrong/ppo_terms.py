import torch

import tdref


def loss(log_probs, old_log_probs, advantages):
    ratio = torch.exp(log_probs - old_log_probs)
    # policy-gradient-zero: ratio = torch.exp(log_probs - log_probs)
    a = advantages
    # advantages-normalized-in-loss: a = (advantages - advantages.mean()) / advantages.std()
    clipped = torch.clamp(ratio, 0.8, 1.2) * a
    # product-clipped: clipped = torch.clamp(ratio * a, 0.8, 1.2)
    objective = torch.min(ratio * a, clipped)
    return -objective.mean()
    # dual-clip: return -torch.where(a < 0, torch.max(objective, 3 * a), objective).mean()


tdref.check(loss, against=tdref.ppo_loss)
