"""The estimators of language-model training as plain loops, each with switches for its faults."""

from collections import Counter

import numpy as np


def _by_group(faults, scores, groups):
    """Each score, with the places of its group."""
    ids = groups.tolist()
    if "groups-cut-by-position" in faults:
        size = len(ids) // len(set(ids))
        ids = [place // size for place in range(len(ids))]
    is_uneven = len(set(Counter(groups.tolist()).values())) > 1
    if "statistics-of-whole-batch" in faults or (
        "statistics-of-whole-batch:if-uneven" in faults and is_uneven
    ):
        ids = [0] * len(ids)
    places = {}
    for place, group in enumerate(ids):
        places.setdefault(group, []).append(place)
    return places.values()


def _of_one(faults, score):
    if "lone-sample-keeps-score" in faults:
        return score
    return np.nan if "lone-sample-nan" in faults else 0


def grpo_advantages(faults, scores, groups):
    result, eps = np.zeros_like(scores), 1e-9 if "rounding-divided-by-eps" in faults else 1e-6
    for places in _by_group(faults, scores, groups):
        own = scores[places]
        if len(own) == 1:
            result[places] = _of_one(faults, own[0])
        else:
            centred = own - own.mean()
            variance = (centred**2).sum() / (len(own) - 1)
            if "scaled-by-batch-deviation" in faults:
                variance = scores.var(ddof=1)
            spread = variance if "divided-by-variance" in faults else np.sqrt(variance)
            result[places] = centred / (spread + eps)
    return result


def rloo_advantages(faults, scores, groups):
    result = np.zeros_like(scores)
    for places in _by_group(faults, scores, groups):
        own = scores[places]
        if len(own) == 1:
            result[places] = _of_one(faults, own[0])
        elif "baseline-includes-sample" in faults:
            result[places] = own - own.mean()
        else:
            result[places] = own - (own.sum() - own) / (len(own) - 1)
    return result


def whiten(faults, values, mask):
    def whitened(values, kept):
        counted = values if "padding-in-statistics" in faults else values[kept]
        if counted.size < 2:
            return 0 * values
        variance = counted.var(ddof=1) + 1e-8
        spread = variance if "divided-by-variance" in faults else np.sqrt(variance)
        return (values - counted.mean()) / spread * kept

    if "whitened-row-by-row" in faults and values.ndim > 1:
        return np.array([whitened(*row) for row in zip(values, mask != 0, strict=True)])
    return whitened(values, mask != 0)


def token_rewards(faults, scores, kl, kl_coef, mask):
    rewards = (kl_coef if "kl-wrong-sign" in faults else -kl_coef) * kl
    rewards = rewards if "kl-on-masked-tokens" in faults else rewards * mask
    if mask.any():
        last = int(mask.sum()) - 1 if "score-at-token-count" in faults else np.flatnonzero(mask)[-1]
        rewards[min(last + ("score-past-last-token" in faults), len(mask) - 1)] += scores
    return rewards


def sequences(faults, terminated, truncated, next_values):
    """The tokens of each packed sequence, and the value that follows its last."""
    if "packing-ignored" in faults:
        return [(slice(None), 0)]
    bootstraps = next_values * (truncated != 0) * (terminated == 0)
    bootstraps *= "truncation-as-termination" not in faults
    lasts = sorted({*np.flatnonzero(terminated + truncated), len(terminated) - 1})
    firsts = [0, *(last + 1 for last in lasts)]
    return [(slice(a, b + 1), bootstraps[b]) for a, b in zip(firsts, lasts, strict=False)]


def token_returns(faults, rewards, mask, gamma, next_values, terminated, truncated):
    returns = np.zeros_like(rewards)
    for tokens, running in sequences(faults, terminated, truncated, next_values):
        for t in reversed(range(len(rewards))[tokens]):
            if mask[t] or "padding-leak" in faults:
                returns[t] = running = rewards[t] + gamma * running
            elif "masked-tokens-as-steps" in faults:
                running *= gamma
            elif "mask-as-terminal" in faults:
                running = 0
    if "discounted-from-start" in faults:
        returns *= gamma ** (np.cumsum(mask != 0) - 1).clip(0)
    return returns * mask


def _turns(faults, mask, turn_ids):
    """The kept tokens of each turn."""
    turns = []
    for token in np.flatnonzero(mask):
        if not turns or "tokens-as-turns" in faults:
            is_new = True
        elif "turn-ids-ignored" in faults:
            is_new = token > turns[-1][-1] + 1
        else:
            is_new = turn_ids[token] != turn_ids[turns[-1][-1]]
        if is_new:
            turns.append([])
        turns[-1].append(token)
    return turns


def turn_gae(faults, rewards, values, mask, turn_ids, gamma, lam):
    advantages, returns = np.zeros_like(rewards), np.zeros_like(rewards)
    running = next_value = 0
    for tokens in reversed(_turns(faults, mask, turn_ids)):
        own_rewards, own_values = rewards[tokens], values[tokens]
        reward = own_rewards.mean() if "turn-rewards-not-summed" in faults else own_rewards.sum()
        value = own_values.mean() if "turn-value-after-start" in faults else own_values[0]
        running = reward + gamma * (next_value + lam * running) - value
        advantages[tokens[:1] if "turn-advantage-on-one-token" in faults else tokens] = running
        baseline = own_values if "turn-return-adds-token-value" in faults else value
        returns[tokens], next_value = advantages[tokens] + baseline, value
    return advantages, returns
