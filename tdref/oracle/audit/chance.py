"""Estimates whether a suspicious bootstrap could be a coincidence.

Suppose the bootstrap at a time limit is exactly 0, or exactly the row's own value. A fault gives
such numbers, but a correct critic might too, if it often returns 0 or hardly varies. The critic's
other values in the rollout show how likely that is.
"""

import numpy as np

from tdref.oracle.audit.excerpts import Excerpt

MOST_CHANCE = 1e-3  # What could happen by chance more often than this is no evidence.

_MOST_ROWS = 32  # More rows could only make a tiny chance tinier.
_COMMON = 0.1  # A critic that gives a number this often may well give it every time.
_NEARLY_CONSTANT = 0.9  # The share of steps on which such a critic's value does not change.


def chance_of_bootstraps(
    sample: Excerpt, rows: np.ndarray, bootstraps: np.ndarray, tolerance: np.ndarray
) -> float:
    """The probability that a correct critic gives these values to the states after these rows.

    Args:
        sample: Some rows of the rollout.
        rows: Which of them to consider. This and the next two are [time, column].
        bootstraps: The value of each row's next state.
        tolerance: How precisely each bootstrap is known.
    """
    if not rows.any():
        return 1.0
    values, counted = sample.inputs["values"], sample.counted
    seen = values[counted]
    changes = np.abs(np.diff(values, axis=0))[counted[:-1]]
    value_range = max(np.ptp(seen), np.abs(seen).max())
    # Identical rows, as from environments with the same seed, count once.
    distinct = np.unique(np.column_stack([bootstraps[rows], tolerance[rows], values[rows]]), axis=0)

    chance = 1.0
    for bootstrap, within, own_value in distinct[:_MOST_ROWS]:
        # How often the critic gives this number. One occurrence may be the fault's own source.
        share = ((np.abs(seen - bootstrap) <= within).sum() - 1) / seen.size
        unchanged_share = np.mean(changes <= within) if changes.size else 0
        if abs(bootstrap - own_value) <= within or unchanged_share > _NEARLY_CONSTANT:
            share = max(share, unchanged_share)
        if share <= _COMMON:
            uniform_chance = within / max(value_range, within)
            chance *= max(share, uniform_chance)
    return chance
