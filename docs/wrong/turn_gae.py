import numpy as np

import tdref


def turn_gae(rewards, values, mask, turn_ids, gamma, lam):
    advantages, returns = np.zeros_like(rewards), np.zeros_like(rewards)
    running = next_value = 0.0
    turns = turn_ids
    # tokens-as-turns: turns = np.arange(len(mask))
    # turn-ids-ignored: turns = np.cumsum(~mask)
    for turn in np.unique(turns[mask])[::-1]:
        tokens = np.flatnonzero(mask & (turns == turn))
        reward = rewards[tokens].sum()
        # turn-rewards-not-summed: reward = rewards[tokens[-1]]
        value = values[tokens[0]]
        # turn-value-after-start: value = values[tokens[-1]]
        running = reward + gamma * next_value - value + gamma * lam * running
        advantages[tokens] = running
        # turn-advantage-on-one-token: advantages[tokens[-1]] = running
        returns[tokens] = advantages[tokens] + value
        # turn-return-adds-token-value: returns[tokens] = advantages[tokens] + values[tokens]
        next_value = value
    return advantages, returns


tdref.check(turn_gae, against=tdref.turn_gae, max_steps=130)
