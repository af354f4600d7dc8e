"""Linear fits: ordinary ones, and ones that a minority of wrong rows does not disturb.

A fault usually changes only some rows, such as those at an episode's end. The other rows follow
the formula exactly, so the robust fits look for weights that are exact on most rows.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RANK_CUTOFF = 1e-9  # A singular value below this share of the largest is float64 rounding.
_RIDGE = 1e-6  # Keeps a weight near 0 if its column hardly changes any row.

_TRIMMING_ROUNDS = 5
_KEPT_SHARE = 0.7  # Trimming assumes that at least this share of the rows is exact.

_RANDOM_SUBSETS = 96  # Enough to draw a subset with no wrong row, even if half of them are wrong.
_MANY_ROWS = 16  # Above this, a subset gets one spare row, so that it cannot fit by construction.
_MOST_SCORED_ROWS = 256  # Candidates are scored on a sample, to bound the time.
_SHARPNESS = 16  # Errors below 1/16 of the tolerance all score about the same.
_LEAST_SHARE = 0.3  # If few rows fit exactly, this share of the closest ones is returned.


def least_squares(columns: Floats, targets: Floats) -> Floats:
    """The smallest weights that bring `columns @ weights` nearest to `targets`.

    `columns` is [..., row, weight] and `targets` is [..., row]. Leading axes are separate fits.
    Scale the columns so that an effect below 1e-3 does not matter: such weights are damped.
    """
    left, singular, right = np.linalg.svd(columns, full_matrices=False)
    singular = singular * (singular > RANK_CUTOFF * singular[..., :1])
    projected = np.einsum("...ij,...i->...j", left, targets)
    return np.einsum("...jk,...j->...k", right, projected * singular / (singular**2 + _RIDGE))


def fit_most_rows(columns: Floats, targets: Floats, tolerance: float) -> Floats | None:
    """Weights with which most rows are within `tolerance` of their targets, or else None.

    It fits, drops the rows that are furthest off, and fits again. That is fast for many columns.
    """
    kept = np.ones(len(targets), bool)
    for _ in range(_TRIMMING_ROUNDS):
        weights = np.linalg.lstsq(columns[kept], targets[kept], rcond=None)[0].astype(float)
        errors = np.abs(columns @ weights - targets)
        kept = errors <= np.quantile(errors, _KEPT_SHARE)
    return weights if errors[kept].max() <= tolerance else None


def consistent_rows(columns: Floats, targets: Floats) -> NDArray[np.bool_]:
    """The rows that one set of weights fits to within 1. Divide each row by its tolerance first.

    This is RANSAC: it fits small random subsets, and keeps the weights that suit most rows. It
    survives more wrong rows than `fit_most_rows`, but suits only a few columns.
    """
    informative = np.flatnonzero(np.abs(columns).max(1) > 1)
    if not informative.size:
        return np.ones(targets.size, bool)
    width = columns.shape[1]
    subset_size = width + 1 if informative.size > _MANY_ROWS else width
    subsets = np.random.default_rng(0).choice(informative, (_RANDOM_SUBSETS, subset_size))
    candidates = np.vstack([np.zeros(width), least_squares(columns[subsets], targets[subsets])])

    scored = informative[:: informative.size // _MOST_SCORED_ROWS + 1]
    scored_errors = np.abs(candidates @ columns[scored].T - targets[scored])
    # A logarithm rewards each exact row, and hardly depends on how wrong the others are.
    losses = np.log1p(_SHARPNESS * scored_errors).sum(1)
    errors = np.abs(columns @ candidates[np.nanargmin(losses)] - targets)
    return errors <= max(1, np.quantile(errors[informative], _LEAST_SHARE))


def fit_scale(expected: Floats, got: Floats) -> float:
    """The factor that brings `expected` nearest to `got`. NaN if `expected` is all 0."""
    expected, got = expected.ravel(), got.ravel()
    return float(expected @ got / (expected @ expected))


def fit_scale_and_shift(
    expected: Floats, got: Floats, groups: NDArray[np.int_], extra: Floats | None = None
) -> tuple[Floats, Floats]:
    """Fits `got = scale * expected + shift`, with one scale and shift for each group of rows.

    Args:
        expected: One number for each row.
        got: One number for each row.
        groups: Each row's group, numbered from 0.
        extra: A further term that `got` may include, with its own scale in each group.

    Returns:
        For each row, its group's scale, and the fitted value of `got`.
    """
    terms = [expected, np.ones(len(expected))]
    if extra is not None:
        terms.append(extra)
    columns = np.stack(terms, 1)
    # Groups differ in size, so each one's normal equations are summed row by row.
    products = np.zeros((groups.max() + 1, len(terms), len(terms)))
    sums = np.zeros((groups.max() + 1, len(terms), 1))
    np.add.at(products, groups, columns[:, :, None] * columns[:, None])
    np.add.at(sums, groups, (columns * got[:, None])[:, :, None])
    weights = (np.linalg.pinv(products, 1e-13) @ sums)[groups, :, 0]
    return weights[:, 0], (weights * columns).sum(1)
