"""The correct ways to normalise advantages: subtract their mean, and divide by their deviation.

Correct code differs in the details. Its standard deviation divides by n or by n − 1, and it adds
a small ε to the deviation or to the variance. So a divisor is accepted anywhere in a range.
"""

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.regression import Floats, fit_scale

# The largest ε that is accepted in each place.
_EPS_ADDED_TO_DEVIATION = 1e-4
_EPS_ADDED_TO_VARIANCE = 1e-5
# Dividing by a deviation below this many rounding allowances mostly amplifies the rounding.
_LEAST_SPREAD = 16


def largest_divisor(deviation: Floats | float) -> Floats:
    """The most that correct code divides by. The least is `deviation` itself."""
    with_eps_inside = np.sqrt(np.square(deviation) + _EPS_ADDED_TO_VARIANCE)
    return np.maximum(deviation + _EPS_ADDED_TO_DEVIATION, with_eps_inside)


def has_spread(advantages: Floats, allowed: float) -> bool:
    """Whether the advantages differ enough to be normalised, given their rounding allowance."""
    return advantages.size > 1 and bool(advantages.std() > _LEAST_SPREAD * allowed)


def nearest_normalized(
    advantages: Floats, got: Floats, allowed: float, counted: NDArray[np.bool_] | None
) -> tuple[Floats, float]:
    """The correct normalisation of `advantages` that is nearest to `got`.

    Args:
        advantages: The true advantages.
        got: What the tested code returned.
        allowed: The rounding allowance of `advantages`.
        counted: Which entries count in the statistics, or None for all.

    Returns:
        The normalised advantages, and their rounding allowance.
    """
    entries = ... if counted is None else counted
    centred = advantages - advantages[entries].mean()
    sample = centred[entries].ravel()
    fitted = np.nan_to_num(fit_scale(sample, got[entries]))
    deviations = [sample.std(ddof=ddof) for ddof in (0, 1)]
    scales = [np.clip(fitted, 1 / largest_divisor(each), 1 / each) for each in deviations]
    scale = min(scales, key=lambda each: abs(each - fitted))
    # An entry and the mean may each be off by `allowed`. So may the deviation, and that moves an
    # entry in proportion to its distance from the mean.
    furthest = np.abs(sample).max() / sample.std()
    return centred * scale, float(2 * allowed * scale * (1 + furthest))
