"""How to test QR-DQN's quantile loss, and the known mistakes in it.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

The loss is compared by its gradient in the predicted quantiles, up to a positive factor. `evaluate`
computes that gradient by hand for a `Plan`, which holds a case and says which parts some code gets
wrong. Each `Fault` has a name, a cause and a fix. Its `replacing(f, g)` says that the wrong code
runs g wherever `plan.run(f)` is called. `error_growth` and `rounded_size` say how much rounding
error to allow.
"""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array
from tdref.maths.control_steps import quantile_weight
from tdref.oracle.case import Case
from tdref.oracle.diagnose import tolerance
from tdref.oracle.diagnose.hypotheses import Fault, by_name, replacing
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.families.gradients import Loss, backward
from tdref.oracle.form import read_output
from tdref.oracle.plan import Plan

# The allowed rounding error grows with inputs / κ. Above this, it could hide a wrong gradient.
_LARGEST_INPUT_IN_KAPPAS = 2**12
_QUANTILE_AXIS, _TARGET_AXIS = -2, -1  # Of `_errors`.


class QuantileLossCases(CaseGenerator):
    def constrain(self, case: Case) -> Case | None:
        """Divide large inputs by a power of two, which does not round them."""
        kappa = case.scalars["kappa"]
        if kappa == 0:
            return case
        excess = max(1, tolerance.magnitude(case) / (_LARGEST_INPUT_IN_KAPPAS * kappa))
        return case.with_terms(lambda terms: terms / 2 ** np.ceil(np.log2(excess)))

    def narrower_scopes(self) -> Iterator[tuple[str, Scope]]:
        """A function that fails may have its number of quantiles built in. A hint then says so."""
        return self.with_usual_sizes({"quantile": 32, "target": 32})


def _errors(case: Case) -> NDArray:
    """Each target minus each quantile."""
    return case.rows["targets"][..., None, :] - case.rows["quantiles"][..., None]


def _taus(
    plan: Plan, errors: NDArray, axis: int = _QUANTILE_AXIS, offset: Fraction | int = Fraction(1, 2)
) -> NDArray:
    """The quantile levels τ = (i + offset) / N, along one axis of the errors."""
    count = errors.shape[axis]
    taus = np.array([Fraction(i + offset, count) for i in range(count)], errors.dtype)
    return taus[:, None] if axis == _QUANTILE_AXIS else taus


def _is_target_below(plan: Plan, errors: NDArray) -> NDArray:
    return errors < 0


class QuantileLoss(Loss):
    generator_class = QuantileLossCases
    trained = ("quantiles",)
    scale_factors: ClassVar[Mapping[str, Callable[[Case], float]]] = {
        "averaged over the quantiles": lambda case: 1 / case.sizes()["quantile"],
        "not divided by κ": lambda case: case.scalars["kappa"] or 1,
        "summed over the targets": lambda case: case.sizes()["target"],
        "summed over the batch": lambda case: case.shape[0],
    }

    @property
    def has_exact_cases(self) -> bool:
        return False  # A level such as 1/6 is rounded in every dtype.

    def evaluate(self, plan: Plan) -> Outputs:
        errors, kappa = _errors(plan.case), plan.case.scalars["kappa"]
        huber_derivatives = errors.clip(-kappa, kappa) / kappa if kappa else np.sign(errors)
        is_below = plan.run(_is_target_below, errors).astype(int)
        weights = quantile_weight(plan.run(_taus, errors), is_below)
        summed = (weights * huber_derivatives).sum(_TARGET_AXIS)
        return {"loss": -summed / plan.case.rows["targets"].size}

    def exact(self, case: Case) -> Outputs:
        return {"gradient": self.evaluate(self.plan(case))["loss"][:, 0]}

    def read(self, result: Array, arguments: dict[str, Array], case: Case) -> NDArray:
        (gradient,) = backward(result, [arguments["quantiles"]])
        if gradient is None:
            return np.zeros_like(case.rows["quantiles"])
        return read_output(gradient)[:, None]

    def compared(self, case: Case) -> NDArray | None:
        """With κ = 0 the loss is the absolute error, which has no derivative at 0."""
        return None if case.scalars["kappa"] else abs(_errors(case)).min(_TARGET_AXIS) > 0

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        sample, _, quantile = index
        return f"∂loss/∂quantiles[{sample}, {quantile}]"

    def error_growth(self, case: Case, has_fault: bool) -> float:
        return 2

    def rounded_size(self, case: Case, magnitude: float) -> float:
        """Some code adds and subtracts terms as large as error / κ to get a derivative of 1."""
        kappa = case.scalars["kappa"]
        largest_term = 1 + magnitude / kappa if kappa else 1
        return largest_term / case.shape[0]


_FIX_THE_WEIGHTS = "weight quantile i of N by `abs((i + 0.5) / N - (target < quantile))`"
_FAULTS = by_name(
    Fault(
        "tau-along-targets",
        "τ varies along the axis of the targets instead of the predicted quantiles, so all "
        "quantiles learn the same number",
        _FIX_THE_WEIGHTS,
        replacing(_taus, partial(_taus, axis=_TARGET_AXIS)),
    ),
    Fault(
        "tau-not-midpoint",
        "τ is i/N or (i + 1)/N instead of (i + 0.5)/N, so the first or last quantile is only ever "
        "pushed in one direction",
        _FIX_THE_WEIGHTS,
        replacing(_taus, partial(_taus, offset=0), partial(_taus, offset=1)),
    ),
    Fault(
        "tau-reversed",
        "the weights use the sign of quantile − target instead of target − quantile, so each "
        "quantile learns the level 1 − τ",
        _FIX_THE_WEIGHTS,
        replacing(_is_target_below, lambda plan, errors: errors > 0),
    ),
)

REFERENCES = (QuantileLoss("quantile_loss", ("loss",), _FAULTS),)
