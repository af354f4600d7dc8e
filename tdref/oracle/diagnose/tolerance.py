"""Decides whether two outputs differ by more than floating-point rounding can explain."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.diagnose.regression import Floats

# To first order, one timestep's rounding errors add up to 2.5 machine epsilons times the size of
# its terms. The rest is a safety margin.
EPSILONS_PER_STEP = 8


class Discrepancy(NamedTuple):
    """One entry of an output that is wrong."""

    output: str
    position: tuple[int, ...]
    expected: float
    got: float
    allowance: float  # The largest difference that rounding could explain.


def magnitude(case: Case) -> float:
    """The most that the rewards and values of one timestep can add up to."""
    return sum(float(np.abs(case.raw(name)).max()) for name in case.terms())


def allowance(epsilon: float, growth: float, inputs: float, expected: Floats) -> float:
    """A bound on the rounding error of any entry of a result.

    Args:
        epsilon: The machine epsilon of the dtype that the result was computed in.
        growth: How many timesteps' rounding errors can add up in one entry.
        inputs: The size of the inputs, as `magnitude` gives it.
        expected: The right result. Entries that are not finite are ignored.
    """
    largest = np.abs(expected).max()
    if not np.isfinite(largest):
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return EPSILONS_PER_STEP * epsilon * growth * (inputs + float(largest))


def wrong_entries(
    expected: Floats, got: Floats, allowed: float, counted: NDArray[np.bool_] | None
) -> NDArray[np.bool_]:
    """Where `got` is off by more than `allowed`, among the `counted` entries (None for all).

    NaN or infinity is wrong where a finite number is expected, and right where none is.
    """
    wrong = ~(np.abs(got - expected) <= allowed)
    if wrong.any():
        wrong &= np.isfinite(expected) | np.isfinite(got)
        if counted is not None:
            wrong &= counted
    return wrong


def worst_discrepancy(
    output: str, expected: Floats, got: Floats, allowed: float, counted: NDArray[np.bool_] | None
) -> Discrepancy | None:
    """The wrong entry that is furthest from `expected`, or None if no entry is wrong."""
    wrong = wrong_entries(expected, got, allowed, counted)
    if not wrong.any():
        return None
    worst = np.where(wrong, np.abs(got - expected), 0).argmax()
    index = tuple(map(int, np.unravel_index(worst, wrong.shape)))
    return Discrepancy(output, index, float(expected[index]), float(got[index]), allowed)
