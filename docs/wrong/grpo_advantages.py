import numpy as np

import tdref


def grpo_advantages(scores, groups):
    advantages, eps = np.zeros_like(scores), 1e-6
    # rounding-divided-by-eps: advantages, eps = np.zeros_like(scores), 1e-9
    ids = groups
    # groups-cut-by-position: ids = np.arange(len(groups)) // (len(groups) // len(set(groups)))
    # statistics-of-whole-batch: ids = np.zeros_like(groups)
    for group in set(ids):
        own = scores[ids == group]
        spread = own.std(ddof=1)
        # scaled-by-batch-deviation: spread = scores.std(ddof=1)
        # divided-by-variance: spread = own.var(ddof=1)
        result = (own - own.mean()) / (spread + eps)
        advantages[ids == group] = result if len(own) > 1 else 0
        # lone-sample-keeps-score: advantages[ids == group] = result if len(own) > 1 else own
        # lone-sample-nan: advantages[ids == group] = result
    return advantages


tdref.check(grpo_advantages, against=tdref.grpo_advantages)
