"""The quantile loss, judged by its gradient in the quantiles."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from tdref.maths.control_steps import quantile_weight
from tdref.oracle.case import Case
from tdref.oracle.diagnose import tolerance
from tdref.oracle.diagnose.hypotheses import UNSCALED, Fault, Scale, by_name, replacing
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.losses import Loss, backward, ratio
from tdref.oracle.form import read_output
from tdref.oracle.plan import Plan

# Each is constant in a run, so a right loss may differ by any of them.
_FACTORS: dict[str, Callable[[Case], float]] = {
    "averaged over the quantiles": lambda case: 1 / case.sizes()["quantile"],
    "not divided by κ": lambda case: case.scalars["kappa"] or 1,
    "summed over the targets": lambda case: case.sizes()["target"],
    "summed over the batch": lambda case: case.shape[0],
}
_MOST_KAPPAS = 2**12
_QUANTILES, _TARGETS = -2, -1  # The axes of the errors.


def _errors(case: Case) -> np.ndarray:
    return case.rows["targets"][..., None, :] - case.rows["quantiles"][..., None]


def _levels(
    plan: Plan, errors: np.ndarray, axis: int = _QUANTILES, first: Any = Fraction(1, 2)
) -> np.ndarray:
    count = errors.shape[axis]
    levels = np.array([Fraction(i + first, count) for i in range(count)], errors.dtype)
    return levels[:, None] if axis == _QUANTILES else levels


def _is_below(plan: Plan, errors: np.ndarray) -> np.ndarray:
    return errors < 0


class QuantileLoss(Loss):
    def exact(self, case: Case) -> Outputs:
        return {"gradient": self.evaluate(self.plan(case))["loss"][:, 0]}

    def evaluate(self, plan: Plan) -> Outputs:
        errors, kappa = _errors(plan.case), plan.case.scalars["kappa"]
        slopes = errors.clip(-kappa, kappa) / kappa if kappa else np.sign(errors)
        weights = quantile_weight(plan.run(_levels, errors), 1 * plan.run(_is_below, errors))
        return {"loss": -(weights * slopes).sum(_TARGETS) / plan.case.rows["targets"].size}

    def read(self, result: Any, arguments: dict[str, Any], case: Case) -> np.ndarray:
        (slopes,) = backward(result, [arguments["quantiles"]])
        return 0 * case.rows["quantiles"] if slopes is None else read_output(slopes)[:, None]

    def compared(self, case: Case) -> np.ndarray | None:
        """The absolute error has no one slope at 0."""
        return None if case.scalars["kappa"] else abs(_errors(case)).min(_TARGETS) > 0

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        return f"∂loss/∂quantiles{[index[0], index[2]]}"

    def scales(self, expected: Callable[[], Outputs], got: Outputs, case: Case) -> list[Scale]:
        def scale(constant: float, way: tuple[str, ...]) -> Scale:
            text = ", ".join([f"{constant:.4g} × the reference's", *way])
            return Scale(lambda case: constant * math.prod(_FACTORS[k](case) for k in way), text)

        fitted = ratio(got, expected())
        if fitted is None:
            return [UNSCALED]
        ways = [way for size in range(len(_FACTORS) + 1) for way in combinations(_FACTORS, size)]
        constants = [(fitted / scale(1, way).of(case), way) for way in ways]
        plain = [scale(1, way) for constant, way in constants if abs(constant - 1) < 0.1 and way]
        return [UNSCALED, *plain, *(scale(*each) for each in constants)]

    def error_growth(self, case: Case, varied: bool) -> float:
        return 2

    def rounded_size(self, case: Case, magnitude: float) -> float:
        """Huber's two parts may cancel, at a slope of 1 or of the whole error over κ."""
        return (1 + magnitude / (case.scalars["kappa"] or np.inf)) / case.shape[0]

    def settled(self, case: Case) -> Case:
        """Errors stay so near κ that the room for that cannot hide a slope."""
        excess = tolerance.magnitude(case) / (_MOST_KAPPAS * case.scalars["kappa"] or np.inf)
        return case.with_terms(lambda terms: terms / 2 ** np.ceil(np.log2(max(excess, 1))))


_LEVELS = "weigh quantile i of N by `abs((i + 0.5) / N - (target < quantile))`"
_FAULTS = by_name(
    Fault(
        "tau-along-targets",
        "τ runs along the axis of the targets, so all quantiles learn the same number",
        _LEVELS,
        replacing(_levels, partial(_levels, axis=_TARGETS)),
    ),
    Fault(
        "tau-not-midpoint",
        "τ is i/N or (i + 1)/N, so one quantile is pushed one way only",
        _LEVELS,
        replacing(_levels, partial(_levels, first=0), partial(_levels, first=1)),
    ),
    Fault(
        "tau-reversed",
        "the weights follow the sign of quantile − target, so quantile i learns the level 1 − τ",
        _LEVELS,
        replacing(_is_below, lambda plan, errors: errors > 0),
    ),
)

REFERENCES = (QuantileLoss("quantile_loss", ("loss",), _FAULTS),)
