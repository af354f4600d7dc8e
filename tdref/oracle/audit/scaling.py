"""Handles advantages that were normalised before they were saved.

If the saved advantages have a mean near 0 or a standard deviation near 1, the audit fits
`saved = gain * true + offset`. Any gain would hide a wrong scale, so the fitted numbers must then
be those that the true advantages' own mean and standard deviation give.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tdref.oracle.audit import excerpts, residuals
from tdref.oracle.audit.context import AuditContext
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.diagnose.normalization import largest_divisor
from tdref.oracle.diagnose.regression import least_squares
from tdref.oracle.diagnose.tolerance import EPSILONS_PER_STEP

NOT_SCALED = "as computed"
BY_VARIANCE = "divided-by-variance"  # The name of a fault. The other methods are correct.

# Advantages look normalised if their mean (in deviations) or their deviation is within the first
# distance of its goal, or both are within the second.
_EXACTLY, _NEARLY = 2e-4, 2e-2
_FEWEST_ROWS = 4  # Fewer rows could look normalised by chance.
# A fitted gain may be off by this share, plus this many roundings of the mean.
_GAIN_TOLERANCE, _ROUNDINGS = 1e-4, 4

# For the fit of each column. A row's weight is _FULL_WEIGHT / (its error + _SMALL_ERROR).
_REWEIGHTING_ROUNDS, _FULL_WEIGHT, _SMALL_ERROR = 12, 1e3, 1e-4


class _Statistics(NamedTuple):
    """Of the saved advantages: over the batch, or with one entry for each column."""

    rows: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray  # With ddof=0.

    @property
    def sample_deviation(self) -> np.ndarray:
        """The standard deviation with ddof=1."""
        return self.deviation * np.sqrt(self.rows / (self.rows - 1))


def possible_scalings(rollout: ParsedRollout) -> Iterator[ParsedRollout]:
    """The rollout under each way in which its advantages may have been scaled, likeliest first."""
    with_fit = replace(rollout, fitted_scaling=("gain", "offset"))
    if "normalized_advantages" in rollout.outputs:
        saved = rollout.outputs["normalized_advantages"][rollout.kept]
        # A gain of 0 would explain any constant, so a constant gets only an offset.
        is_constant = np.ptp(saved) <= EPSILONS_PER_STEP * rollout.epsilon * np.abs(saved).max()
        yield replace(rollout, fitted_scaling=("offset",)) if is_constant else with_fit
    elif "advantages" in rollout.outputs and _looks_normalized(rollout, axis=None):
        has_environments = not rollout.is_tokens and rollout.shape[1] > 1
        if has_environments and _looks_normalized(rollout, axis=0):
            yield from _with_columns_scaled_back(with_fit)
        yield with_fit
    else:
        yield rollout


def scaling_method(
    rollout: ParsedRollout,
    gain: np.ndarray | float,
    offset: np.ndarray | float,
    axis: int | None = None,
) -> str | None:
    """The normalisation that gives this gain and offset, or None if there is none.

    With `axis=0`, each column has its own gain and offset.
    """
    saved = _statistics(rollout, axis)
    true = _Statistics(saved.rows, (saved.mean - offset) / gain, saved.deviation / gain)
    relative_size = 1 + (abs(true.mean) + rollout.magnitude) / true.deviation
    tolerance = _GAIN_TOLERANCE + _ROUNDINGS * rollout.epsilon * relative_size

    def divides_by_deviation(power: int) -> np.ndarray:
        by_ddof = [
            (gain * deviation**power <= 1 + tolerance)
            & (gain * largest_divisor(deviation) ** power >= 1 - tolerance)
            for deviation in (true.deviation, true.sample_deviation)
        ]
        return by_ddof[0] | by_ddof[1]

    is_centred = abs(saved.mean) <= tolerance * saved.deviation
    keeps_mean = abs(saved.mean - true.mean) <= tolerance * saved.deviation
    is_unshifted = abs(offset) <= tolerance * saved.deviation
    is_unscaled = abs(gain - 1) <= tolerance
    methods = {
        NOT_SCALED: is_unscaled & is_unshifted,
        "normalised": is_centred & divides_by_deviation(power=1),
        "centred": is_centred & is_unscaled,
        "divided by their deviation": (is_unshifted | keeps_mean) & divides_by_deviation(power=1),
        BY_VARIANCE: is_centred & divides_by_deviation(power=2),
    }
    return next((name for name, fits in methods.items() if np.all(fits)), None)


def _statistics(rollout: ParsedRollout, axis: int | None) -> _Statistics:
    saved, kept = rollout.outputs[rollout.scaled_output], rollout.kept
    where = True if kept.all() else kept  # A mask makes NumPy several times slower.
    mean, deviation = saved.mean(axis, float, where=where), saved.std(axis, float, where=where)
    return _Statistics(kept.sum(axis), mean, deviation)


def _looks_normalized(rollout: ParsedRollout, axis: int | None) -> bool:
    saved = _statistics(rollout, axis)
    from_zero = abs(saved.mean) / saved.deviation
    from_one = np.minimum(abs(saved.deviation - 1), abs(saved.sample_deviation - 1))
    one_is_exact = (from_zero < _EXACTLY) | (from_one < _EXACTLY)
    both_are_near = (from_zero < _NEARLY) & (from_one < _NEARLY)
    return bool(np.all((one_is_exact | both_are_near) & (saved.rows >= _FEWEST_ROWS)))


def _with_columns_scaled_back(rollout: ParsedRollout) -> Iterator[ParsedRollout]:
    """The rollout with each environment's own normalisation undone, if that is a correct one."""
    gain, offset = _fit_each_column(rollout)
    method = scaling_method(rollout, gain, offset, axis=0)
    if (gain > 0).all() and method not in (None, BY_VARIANCE):
        outputs = rollout.outputs | {"advantages": (rollout.outputs["advantages"] - offset) / gain}
        note = f"The advantages are {method} for each environment. The audit undid that."
        yield replace(rollout, outputs=outputs, fitted_scaling=(), notes=(note,))


def _fit_each_column(rollout: ParsedRollout) -> tuple[np.ndarray, np.ndarray]:
    """Each column's gain and offset, by iteratively reweighted least squares."""
    # The first column alone gives γ and λ.
    unscaled = AuditContext(_first_column(rollout)).baseline.with_parameters(gain=1.0, offset=0.0)
    every_row = excerpts.whole(rollout)
    base = residuals.residuals(every_row, unscaled)
    # The errors are linear in the gain and the offset, so adding 1 to each gives its slope.
    moved = unscaled.with_parameters(gain=2.0), unscaled.with_parameters(offset=1.0)
    slopes = np.stack([(residuals.errors(every_row, m) - base.errors)[0].T for m in moved], -1)
    usable = base.checked.T & np.isfinite(slopes).all(-1)
    slopes = np.where(usable[..., None], slopes, 0)  # [column, time, 2]
    errors = np.where(usable, base.errors[0].T, 0)  # [column, time]

    # Most faults act near an episode's end, so those rows start with little weight.
    near_ends = rollout.ends | np.roll(rollout.ends, 1, 0) | np.roll(rollout.ends, -1, 0)
    near_ends[-1] = True
    weights = np.where(near_ends.T, 1.0, _FULL_WEIGHT)
    for _ in range(_REWEIGHTING_ROUNDS):
        steps = least_squares(slopes * weights[..., None], -errors * weights)
        remaining = errors + (slopes @ steps[..., None])[..., 0]
        weights = _FULL_WEIGHT / (np.abs(remaining) + _SMALL_ERROR)
    return 1 + steps[:, 0], steps[:, 1]


def _first_column(rollout: ParsedRollout) -> ParsedRollout:
    return replace(
        rollout,
        inputs={name: array[:, :1] for name, array in rollout.inputs.items()},
        outputs={name: array[:, :1] for name, array in rollout.outputs.items()},
        kept=rollout.kept[:, :1],
        missing_bootstrap=rollout.missing_bootstrap[:, :1],
        unknown_end=rollout.unknown_end[:, :1],
    )
