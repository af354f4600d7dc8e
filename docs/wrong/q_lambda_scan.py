import numpy as np

import tdref


def returns(rewards, next_q, terminated, truncated, gamma, lam):
    best = next_q.max(1)
    result = rewards + gamma * best * ~terminated
    next_value = best[max(len(best) - 2, 0)]
    # last-value-used-twice: next_value = best[-1]
    for t in np.arange(len(rewards) - 1)[::-1]:
        if not (terminated[t] or truncated[t]):
            result[t] = rewards[t] + gamma * ((1 - lam) * next_value + lam * result[t + 1])
        next_value = best[t - 1]
    return result


tdref.check(returns, against=tdref.q_lambda_returns)
