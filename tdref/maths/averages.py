"""Moving averages."""

from tdref.arrays import Array, checked, has_axes
from tdref.engines.estimator import Estimator, Forward
from tdref.engines.jit import step
from tdref.engines.tracing import any_known_true
from tdref.maths.steps import Number, Numbers, debiased, ewma_step


@step
def ewma_row(samples: Number, lam: Number, average: Number) -> Numbers:
    average = ewma_step(samples, average, lam)
    return average, average


@step
def debiased_ewma_row(
    samples: Number, lam: Number, average: Number, total_weight: Number
) -> Numbers:
    average, total_weight = ewma_step(samples, average, lam), ewma_step(1, total_weight, lam)
    return debiased(average, total_weight), average, total_weight


EWMA = Estimator(ewma_row, over=Forward(), outputs=("averages",))
DEBIASED_EWMA = Estimator(debiased_ewma_row, over=Forward(carries=2), outputs=("averages",))


def ewma(
    samples: Array,
    *,
    lam: float | Array,
    debias: bool = False,
    time_axis: int | None = None,
    differentiable: bool = False,
) -> Array:
    """The exponentially weighted moving average after each sample, starting from 0.

    Args:
        samples: The numbers to average, oldest first.
        lam: The share of the old average that each step keeps: one number.
        debias: Divide by the sum of the weights so far. Needs `lam` below 1.
        time_axis: The axis of time. Needed for two or more axes.
    """
    if has_axes(lam):
        checked("lam", lam)  # It must be one number.
    if debias and any_known_true(lam == 1):
        raise ValueError("lam is 1, so no sample has any weight; debias needs lam below 1")
    estimator = DEBIASED_EWMA if debias else EWMA
    return estimator(samples, lam, time_axis=time_axis, differentiable=differentiable)
