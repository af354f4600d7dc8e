"""Whether two outputs differ by more than rounding can explain."""

from typing import NamedTuple

import numpy as np

from tdref.oracle.case import Case

# To first order a step's roundings add up to 2.5 epsilons of its terms. The rest is margin.
_EPSILONS_PER_STEP = 8


class Discrepancy(NamedTuple):
    output: str
    position: tuple[int, ...]
    expected: float
    got: float
    allowance: float


def magnitude(case: Case) -> float:
    """The most that one step's terms can add up to."""
    return sum(float(np.abs(case.raw(name)).max()) for name in case.terms())


def allowance(epsilon: float, growth: float, inputs: float, expected: np.ndarray) -> float:
    """A bound on the rounding error of any entry.

    Each step rounds numbers no larger than the inputs and the results, and `growth` is how many
    steps' errors reach one result.
    """
    results = np.abs(expected).max()
    if not results < np.inf:
        results = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return _EPSILONS_PER_STEP * epsilon * growth * (inputs + float(results))


def wrong_entries(
    expected: np.ndarray, got: np.ndarray, allowed: float, counted: np.ndarray | None
) -> np.ndarray:
    wrong = ~(np.abs(got - expected) <= allowed)
    if wrong.any():
        wrong &= (np.isfinite(expected) | np.isfinite(got)) & (True if counted is None else counted)
    return wrong


def worst_discrepancy(
    output: str, expected: np.ndarray, got: np.ndarray, allowed: float, counted: np.ndarray | None
) -> Discrepancy | None:
    """The entry that is furthest from `expected`, if that is further than allowed."""
    wrong = wrong_entries(expected, got, allowed, counted)
    if not wrong.any():
        return None
    worst = np.where(wrong, np.abs(got - expected), 0).argmax()
    index = tuple(map(int, np.unravel_index(worst, wrong.shape)))
    return Discrepancy(output, index, float(expected[index]), float(got[index]), allowed)


def has_spread(advantages: np.ndarray, allowed: float) -> bool:
    """Whether normalising leaves more than amplified rounding error."""
    return advantages.size > 1 and advantages.std() > 16 * allowed


def normalized(
    advantages: np.ndarray, got: np.ndarray, allowed: float, counted: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """The normalisation of `advantages` that is nearest to `got`, and its allowance.

    The deviation may use either ddof, with up to 1e-4 added to it or 1e-5 to the variance.
    """
    entries = ... if counted is None else counted
    centred = advantages - advantages[entries].mean()
    own, given = centred[entries].ravel(), got[entries].ravel()
    fitted = np.nan_to_num(own @ given / (own @ own))
    scales = []
    for ddof in (0, 1):
        deviation = own.std(ddof=ddof)
        widest = max(deviation + 1e-4, np.sqrt(deviation**2 + 1e-5))
        scales.append(np.clip(fitted, 1 / widest, 1 / deviation))
    scale = min(scales, key=lambda scale: abs(scale - fitted))
    return centred * scale, float(2 * allowed * scale * (1 + np.abs(own).max() / own.std()))
